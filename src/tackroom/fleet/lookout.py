"""What a command checks before it hands a session over."""

from tackroom.sessions.opening import require_fleet_extra


class Lookout:
    """Each pool is looked at once. Temporal's SDK takes half a second to import, so only that does it."""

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

        from tackroom.fleet.connection import connect, queue_of

        client, kind = await connect(), TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
        asked = DescribeTaskQueueRequest(
            namespace=client.namespace, task_queue=TaskQueue(name=queue_of(pool)), task_queue_type=kind
        )
        if (await client.workflow_service.describe_task_queue(asked)).pollers:
            return None
        return f"The pool {pool} has no worker, so the session waits. Start one with: tackroom worker --pool {pool}"
