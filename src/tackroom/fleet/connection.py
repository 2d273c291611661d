"""Connecting to Temporal, and checking that a pool has workers."""

import asyncio

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from tackroom.core.errors import UsageError
from tackroom.sessions.opening import TEMPORAL_ADDRESS, require_fleet_extra, temporal_address

_CONNECT_SECONDS = 10


def queue_of(pool: str) -> str:
    return f"tackroom/{pool}"


async def connect() -> Client:
    """Connect. The namespace, an API key and TLS come from Temporal's own environment variables."""
    address = temporal_address()
    try:
        settings = ClientConfig.load_client_connect_config(disable_file=True)
        settings["target_host"] = address or ""
        async with asyncio.timeout(_CONNECT_SECONDS):
            client = await Client.connect(**settings)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    except (RuntimeError, ValueError, OSError, RPCError) as error:
        cause = str(error).rpartition("error: ")[2][:300] or f"no answer in {_CONNECT_SECONDS} seconds"
        raise UsageError(
            f"Cannot use Temporal at {address}: {cause}. {TEMPORAL_ADDRESS} is HOST:PORT. Check it, and "
            "TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TEMPORAL_TLS."
        ) from None
    return client


class WorkerProbe:
    """Says whether a pool lacks workers. Each pool is looked at once."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    async def __call__(self, pool: str) -> str | None:
        if pool in self._seen:
            return None
        self._seen.add(pool)
        require_fleet_extra("temporalio")
        from temporalio.api.enums.v1 import TaskQueueType
        from temporalio.api.taskqueue.v1 import TaskQueue
        from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

        client = await connect()
        kind = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
        asked = DescribeTaskQueueRequest(
            namespace=client.namespace, task_queue=TaskQueue(name=queue_of(pool)), task_queue_type=kind
        )
        if (await client.workflow_service.describe_task_queue(asked)).pollers:
            return None
        return f"The pool {pool} has no worker, so the session waits. Start one with: tackroom worker --pool {pool}"
