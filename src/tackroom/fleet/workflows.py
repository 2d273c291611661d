"""The workflows. Temporal replays them, so they hold no I/O.

A change that would make other commands from a stored history needs `workflow.patched`. The histories of each release
are replayed by `tests/fleet/test_histories.py`.
"""

from contextlib import suppress
from datetime import timedelta
from typing import TypedDict

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.exceptions import TimeoutError as ActivityTimeout

SESSION = "tackroom-session"
ACTIVITY = "tackroom-drive"
WAKE = "wake"
# The memo with the seconds between two heartbeats. It is no argument, so a worker that does not know it passes over it.
HEARTBEAT = "heartbeat_seconds"
_DEFAULT_HEARTBEAT = 2.0
# A worker that has missed this many heartbeats is replaced.
MISSED_BEATS = 5
_ACTIVITIES_BEFORE_RESTART = 200
# A retry joins the back of its queue. That suits a failure, but a takeover must not wait behind new work.
_RETRY = RetryPolicy(
    initial_interval=timedelta(seconds=0.5),
    maximum_interval=timedelta(seconds=5),
    non_retryable_error_types=["TemporalTimeout:Heartbeat"],
)


class UnderWay(TypedDict):
    """The activity's result for a session that is in the middle of a run, which this worker cannot go on with."""

    take_over_after: float


# A number is after how many seconds to look at the session again. None: only when it is woken.
Outcome = UnderWay | float | None


def takeover_queue(queue: str) -> str:
    """The task queue for those sessions of a pool's queue that another worker has left."""
    return f"takeovers/{queue}"


@workflow.defn(name=SESSION)
class Session:
    """A session's workflow. It lasts while there is work or a time to wake at. A later signal starts it again."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, session: str, is_takeover: bool = False) -> None:
        for _ in range(_ACTIVITIES_BEFORE_RESTART):
            self._woken = False
            outcome = await _run_until_it_stops(session, is_takeover)
            is_takeover = isinstance(outcome, dict)
            pause = outcome["take_over_after"] if isinstance(outcome, dict) else outcome
            if pause is None and not self._woken:
                return
            if pause:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=pause)
        workflow.continue_as_new(args=[session, is_takeover])


async def _run_until_it_stops(session: str, is_takeover: bool) -> Outcome:
    queue = workflow.info().task_queue
    heartbeat_seconds = workflow.memo_value(HEARTBEAT, _DEFAULT_HEARTBEAT)
    try:
        outcome: Outcome = await workflow.execute_activity(
            ACTIVITY,
            session,
            task_queue=takeover_queue(queue) if is_takeover else queue,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=heartbeat_seconds * MISSED_BEATS),
            retry_policy=_RETRY,
        )
    except ActivityError as error:
        if not isinstance(error.cause, ActivityTimeout):
            raise
        return UnderWay(take_over_after=0)
    return outcome
