"""The workflows. Temporal replays them, so they hold no I/O, and a change to one needs `workflow.patched`."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

SESSION, DRIVE, WAKE = "tackroom-session", "tackroom-drive", "wake"
# A worker that has not been heard from for this long is replaced.
SILENCE = timedelta(seconds=10)
_STRETCHES_IN_A_RUN = 200
_AGAIN = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=5))


@workflow.defn(name=SESSION)
class Session:
    """It lasts while its session has work or a time to wake at. A later signal starts it again."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, session: str) -> None:
        for _ in range(_STRETCHES_IN_A_RUN):
            self._woken = False
            # It drives until the session waits or ends, and says after how many seconds to look again.
            pause: float | None = await workflow.execute_activity(
                DRIVE,
                session,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=SILENCE,
                retry_policy=_AGAIN,
            )
            if pause is None and not self._woken:
                return
            if pause:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=pause)
        workflow.continue_as_new(session)
