"""Removing pods, also those whose driver is gone.

A pod's processes end with its pipe, however the driver dies, but its record stays in the cluster until it is deleted.
"""

import asyncio
import time
from datetime import datetime

from tackroom.runtime.kubernetes.cluster import PODS, Cluster
from tackroom.runtime.kubernetes.settings import DRIVER, SANDBOX, SESSION, Object, session_label
from tackroom.runtime.kubernetes.status import START_SECONDS, has_ended

# A node that is lost never confirms. Its pod has no way out but the pipe, so waiting longer would protect nothing.
_CONFIRMATION_SECONDS = 10
# Well past the time for which a driver waits, since the two clocks may differ.
_ABANDONED_SECONDS = 3 * START_SECONDS
# Each start takes its share, and none is held up by a long backlog.
_SWEPT_AT_ONCE = 20


async def remove(cluster: Cluster, name: str) -> None:
    """Return once its processes have ended."""
    await cluster.delete(PODS, name)
    deadline = time.monotonic() + _CONFIRMATION_SECONDS
    while (pod := await cluster.pod(name)) and not has_ended(pod) and time.monotonic() < deadline:
        await asyncio.sleep(0.2)


async def take_over(cluster: Cluster, session: str | None, driver: str) -> None:
    """Remove what other drivers made for this session, and what any session has left behind."""
    if session:
        for pod in await cluster.find(PODS, labelSelector=f"{SESSION}={session_label(session)},{DRIVER}!={driver}"):
            await remove(cluster, pod["metadata"]["name"])
    idle = await cluster.find(PODS, labelSelector=SANDBOX, fieldSelector="status.phase!=Running")
    for pod in [pod for pod in idle if is_abandoned(pod, time.time())][:_SWEPT_AT_ONCE]:
        await cluster.delete(PODS, pod["metadata"]["name"])


def is_abandoned(pod: Object, now: float) -> bool:
    """A young pod that has failed or not begun may have a driver that is about to read why."""
    metadata, phase = pod["metadata"], pod["status"].get("phase")
    if phase == "Running" or "deletionTimestamp" in metadata:
        return False
    age = now - datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
    return phase == "Succeeded" or age > _ABANDONED_SECONDS
