"""The workflows. Temporal replays them, so they hold no I/O, and a change to one needs `workflow.patched`."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

SESSION = "tackroom-session"
ACTIVITY = "tackroom-drive"
WAKE = "wake"
# The memo with the seconds between two heartbeats. It is no argument, so a worker that does not know it passes over it.
HEARTBEAT = "heartbeat_seconds"
_DEFAULT_HEARTBEAT = 2.0
# A worker that has missed this many heartbeats is replaced.
MISSED_BEATS = 5
_ACTIVITIES_BEFORE_RESTART = 200
_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=5))


@workflow.defn(name=SESSION)
class Session:
    """A session's workflow. It lasts while there is work or a time to wake at. A later signal starts it again."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, session: str) -> None:
        heartbeat_seconds = workflow.memo_value(HEARTBEAT, _DEFAULT_HEARTBEAT)
        for _ in range(_ACTIVITIES_BEFORE_RESTART):
            self._woken = False
            # It runs until the session waits or ends, and says after how many seconds to look again.
            pause: float | None = await workflow.execute_activity(
                ACTIVITY,
                session,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=timedelta(seconds=heartbeat_seconds * MISSED_BEATS),
                retry_policy=_RETRY,
            )
            if pause is None and not self._woken:
                return
            if pause:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=pause)
        workflow.continue_as_new(session)
