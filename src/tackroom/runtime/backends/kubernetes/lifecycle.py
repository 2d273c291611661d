"""A pod's lifecycle: waiting for it to run, saying why it does not, and removing it, also when its driver is gone.

A pod's processes end with its pipe, however the driver dies, but its record stays in the cluster until it is deleted.
"""

import asyncio
import time
from datetime import datetime

from tackroom.runtime.backends.container.backend import BackendError, python_error
from tackroom.runtime.backends.kubernetes.cluster import PODS, Cluster
from tackroom.runtime.backends.kubernetes.settings import DRIVER, EPOCH, SANDBOX, SESSION, Object, session_label

# Time for an autoscaler to add a node, and for the node to pull an image.
START_SECONDS = 300

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_SEE_EVENTS = "`kubectl get events` in its namespace may say more."

# A node that is lost never confirms. Its pod has no way out but the pipe, so waiting longer would protect nothing.
_CONFIRMATION_SECONDS = 10
# Well past the time for which a driver waits, since the two clocks may differ.
_ABANDONED_SECONDS = 3 * START_SECONDS
# Each start takes its share, and none is held up by a long backlog.
_SWEPT_AT_ONCE = 20


async def wait_until_running(cluster: Cluster, name: str) -> Object:
    deadline = time.monotonic() + START_SECONDS
    pause = 0.1
    while True:
        pod = await cluster.pod(name)
        if error := start_error(pod):
            raise error
        assert pod
        if "running" in _state(pod):
            return pod
        if time.monotonic() > deadline:
            raise _timeout_error(pod)
        pause = min(pause * 1.1, 2)
        await asyncio.sleep(pause)


def has_ended(pod: Object) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed") or "terminated" in _state(pod)


def start_error(pod: Object | None) -> BackendError | None:
    """The error for a pod that will never run a command, and None for one that still may."""
    if pod is None or "deletionTimestamp" in pod["metadata"]:
        return BackendError("The pod was deleted as it started.", _SEE_EVENTS)
    image = pod["spec"]["containers"][0]["image"]
    state = _state(pod)
    reason = _reason(state.get("waiting") or state.get("terminated") or pod["status"])
    if state.get("waiting", {}).get("reason") in _PULL_FAILURES:
        return BackendError(
            f"The cluster cannot pull the image '{image}'. ({reason})",
            "Check its name. For a private one, give the namespace's default service account `imagePullSecrets`.",
        )
    if has_ended(pod) or state.get("waiting", {}).get("reason", "").endswith("Error"):
        return python_error(image, reason) or BackendError(f"The pod cannot start. ({reason})", _SEE_EVENTS)
    return None


def _timeout_error(pod: Object) -> BackendError:
    for condition in pod["status"].get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return BackendError(
                f"No node took the pod in {START_SECONDS} seconds. ({_reason(condition)})",
                "Lower `memory` or `cpus`, or add a node that has room for it.",
            )
    reason = _reason(_state(pod).get("waiting", {}))
    return BackendError(f"The pod did not start in {START_SECONDS} seconds. ({reason})", _SEE_EVENTS)


def _state(pod: Object) -> Object:
    return next((status.get("state", {}) for status in pod["status"].get("containerStatuses", ())), {})


def _reason(part: Object) -> str:
    texts = (part.get("reason"), part.get("message", "").strip()[-1000:])
    return ": ".join(filter(None, texts)) or "no reason is given"


async def remove(cluster: Cluster, name: str) -> None:
    """Delete a pod, and return once its processes have ended."""
    await cluster.delete(PODS, name)
    deadline = time.monotonic() + _CONFIRMATION_SECONDS
    while True:
        pod = await cluster.pod(name)
        if not pod or has_ended(pod) or time.monotonic() >= deadline:
            return
        await asyncio.sleep(0.2)


async def take_over(cluster: Cluster, session: str | None, driver: str, epoch: int) -> None:
    """Remove what earlier drivers made for this session, and what any session has left behind."""
    if session:
        for pod in await cluster.find(PODS, labelSelector=f"{SESSION}={session_label(session)},{DRIVER}!={driver}"):
            if not is_successors(pod, epoch):
                await remove(cluster, pod["metadata"]["name"])
    idle = await cluster.find(PODS, labelSelector=SANDBOX, fieldSelector="status.phase!=Running")
    for pod in [pod for pod in idle if is_abandoned(pod, time.time())][:_SWEPT_AT_ONCE]:
        await cluster.delete(PODS, pod["metadata"]["name"])


def is_successors(pod: Object, epoch: int) -> bool:
    """Whether a pod is of a later owner of its session. A driver may have been replaced without knowing it yet."""
    label = pod["metadata"]["labels"].get(EPOCH, "")
    return bool(label.isdecimal() and int(label) > epoch)


def is_abandoned(pod: Object, now: float) -> bool:
    """Whether a pod is left over. A young one that has failed or not begun may have a driver about to read why."""
    metadata = pod["metadata"]
    phase = pod["status"].get("phase")
    if phase == "Running" or "deletionTimestamp" in metadata:
        return False
    age = now - datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
    return phase == "Succeeded" or age > _ABANDONED_SECONDS
