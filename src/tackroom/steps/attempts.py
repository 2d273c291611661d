"""The step picker of a session that makes several attempts at its task (best-of-N).

Each attempt is a child session, so it has the budget, the recovery and the record of any other. The root asks no model
and runs no tool. It drives the attempts concurrently until none can go on, chooses the best, and takes that one's
files, answer and verdict as its own. From there it seals and publishes as any session does.

An open call of the root stands for an attempt that runs, or that waits for a person or for more budget. Every attempt
gets the user's messages until one is chosen, and from then on only that one does.
"""

import asyncio
import json
from dataclasses import replace

from tackroom.core.attempts import AttemptResult, best_of
from tackroom.core.tool import Handoff
from tackroom.core.util.tasks import cancel_and_wait
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.attempts import attempts_of, open_call
from tackroom.journal.state.calls import Call
from tackroom.journal.state.session import State
from tackroom.steps.children import delegate
from tackroom.steps.driver import POLL_SECONDS
from tackroom.steps.plan import Abandon, Perform, Stop, Work, step_after_verdict, step_if_halted, stop_while_blocked
from tackroom.steps.run import Run

TOOL = "attempt"


class AttemptPicker:
    """Picks the root's steps for one run of the driver, in which each unfinished attempt gets one more turn."""

    def __init__(self) -> None:
        self._had_turn: set[int] = set()
        # By attempt: how many of the user's messages and updates it has been given.
        self._relayed: dict[int, int] = {}
        # How many messages there were when no attempt could go on any more.
        self._idle_at: int | None = None

    def __call__(self, state: State) -> Work | Stop:
        if step := step_if_halted(state):
            return step
        if state.verdict.checked:
            return step_after_verdict(state)
        candidates = _candidates(state)
        sessions = {attempt.session for attempt in candidates}
        if state.tree.winner and (losers := [call for call in state.open_calls if call.child not in sessions]):
            return Abandon(losers)
        if self._idle_at != len(state.conversation.user_messages) or any(
            call.report is None for call in state.open_calls
        ):
            # Each attempt has the time limit for itself. The root must outlast them, to choose among those that end.
            return Perform(self._drive_all, timed=False)
        best = best_of(candidates)
        if state.open_calls and not (best and _need_not_wait(state, best)):
            return stop_while_blocked(state)
        if best is None:
            return _none_finished(candidates)
        return Perform(self._adopt if state.tree.winner else _choose, timed=False)

    async def _drive_all(self, run: Run) -> None:
        """Drive the attempts until none runs. Cancelling this leaves them as a crash would."""
        running: dict[int, asyncio.Task[None]] = {}
        try:
            while True:
                messages = len(run.state.conversation.user_messages)
                for attempt in _candidates(run.state):
                    await self._relay(run, attempt)
                    if (
                        attempt.number not in running
                        and not run.is_shutting_down()
                        and await self._is_due(run, attempt)
                    ):
                        running[attempt.number] = asyncio.create_task(_take_turn(run, attempt))
                if not running:
                    # A process that shuts down has left attempts that could go on, so it must not conclude.
                    self._idle_at = None if run.is_shutting_down() else messages
                    return
                await asyncio.wait(running.values(), timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                for number in [number for number, task in running.items() if task.done()]:
                    # While the process shuts down, each attempt cancels itself where that loses nothing.
                    task = running.pop(number)
                    if not task.cancelled():
                        task.result()
        finally:
            await cancel_and_wait(*running.values())

    async def _relay(self, run: Run, attempt: AttemptResult) -> None:
        """Pass on updates and later messages. The attempt's own journal says which it has, so none comes twice."""
        messages = list(run.state.conversation.user_messages)
        updates = run.state.updates.events
        if self._relayed.get(attempt.number, 1) == len(messages) + len(updates):
            return
        if journal := await _journal_of(run, attempt):
            unsent: list[e.Event] = [*updates[len(journal.state.updates.events) :]]
            unsent += (replace(each, by=None, relayed=True) for each in messages[_messages_received(journal.state) :])
            if unsent:
                await journal.append(*unsent)
                self._had_turn.discard(attempt.number)
            self._relayed[attempt.number] = len(messages) + len(updates)

    async def _is_due(self, run: Run, attempt: AttemptResult) -> bool:
        assert run.children
        had_turn = attempt.number in self._had_turn
        self._had_turn.add(attempt.number)
        call = open_call(run.state, attempt.session)
        if call and not (call.report and call.report.holds):
            return True
        if had_turn:
            return attempt.status == "waiting" and await run.children.has_woken(attempt.session)
        journal = await _journal_of(run, attempt)
        if journal is None or attempt.verdict is None:
            return True
        return journal.state.status != "finished" or journal.state.config.contract != run.state.config.contract

    async def _adopt(self, run: Run) -> None:
        """Take the chosen attempt's files, answer and verdict. Its checks have judged these very files."""
        state = run.state
        (winner,) = _candidates(state)
        journal = await _journal_of(run, winner)
        assert journal
        winner_state = journal.state
        if winner_state.status != "finished":
            # Somebody has written to the attempt itself since it reported.
            self._had_turn.clear()
            self._idle_at = None
            return
        assert winner_state.conversation.answer is not None and winner_state.verdict.checked
        events: list[e.Event] = []
        if (
            run.workspace
            and winner_state.workspace.snapshot
            and winner_state.workspace.snapshot != state.workspace.snapshot
        ):
            paths = tuple(
                change.path
                for change in await run.workspace.changes(winner_state.workspace.snapshot, state.workspace.snapshot)
            )
            await run.workspace.restore(winner_state.workspace.snapshot)
            events.append(e.Saved(winner_state.workspace.snapshot, paths, _calls_of(state, winner)[-1]))
        # A message that came meanwhile is still to be answered.
        if self._idle_at == len(state.conversation.user_messages):
            await run.journal.append(
                *events,
                e.Returned(winner_state.conversation.answer),
                winner_state.verdict.checked,
                only_after=run.journal.head,
            )


def _candidates(state: State) -> list[AttemptResult]:
    """The attempts that may still be delivered. One that a person cancelled by itself is out, unless all are."""
    attempts = attempts_of(state)
    if state.tree.winner:
        return [attempts[state.tree.winner - 1]]
    return [attempt for attempt in attempts if not _was_dropped(state, attempt)] or attempts


def _was_dropped(state: State, attempt: AttemptResult) -> bool:
    """Whether a person cancelled this attempt alone.

    A cancel of the root ends its open calls as `cancelled`, and those attempts go on when the root resumes.
    """
    if attempt.status != "cancelled" or open_call(state, attempt.session):
        return False
    return state.call_history.past[_calls_of(state, attempt)[-1]].outcome != "cancelled"


def _calls_of(state: State, attempt: AttemptResult) -> list[str]:
    return [name for name, call in state.call_history.past.items() if call.child == attempt.session]


def _messages_received(state: State) -> int:
    """How many of the root's messages an attempt has. It begins with the first. Those sent to it alone do not count."""
    return 1 + sum(message.relayed for message in state.conversation.user_messages)


async def _journal_of(run: Run, attempt: AttemptResult) -> Journal | None:
    """An attempt's journal, or None if it has not begun."""
    store = run.journal.store
    return await Journal.open(store, attempt.session) if await store.index.sessions_named(attempt.session) else None


async def _take_turn(run: Run, attempt: AttemptResult) -> None:
    """Drive one attempt until it stops."""
    call = open_call(run.state, attempt.session) or await _new_call(run, attempt)
    if call.report is None or call.report.holds:
        await delegate(run, call, Handoff(run.state.config.name, ""))
    report = call.report
    assert report
    if not report.holds:
        ending = ", ".join(filter(None, (report.status, report.verdict or report.reason)))
        outcome: e.Outcome = "succeeded" if report.status == "finished" else "failed"
        await run.journal.append(e.CallEnded(call.id, outcome, ending))


async def _new_call(run: Run, attempt: AttemptResult) -> Call:
    """Start the call that stands for an attempt.

    The user asked for it and the agent did not, so no rule or hook decides it. They bind the attempt's own calls.
    """
    name = f"{TOOL}{attempt.number}-{len(_calls_of(run.state, attempt)) + 1}"
    arguments = {"number": attempt.number, "model": attempt.model, "guest": attempt.guest}
    await run.journal.append(
        e.CallMade(name, TOOL, json.dumps({key: value for key, value in arguments.items() if value}), for_code=True),
        e.CallDecided(name, "allow", "attempts", "built-in"),
        e.CallStarted(name, "rerun"),
        e.Delegated(name, attempt.session, run.state.config.name),
    )
    return run.state.calls[name]


def _need_not_wait(state: State, best: AttemptResult) -> bool:
    """Whether the best so far is worth delivering, although others could go on with an answer or with more budget."""
    if any(call.report and call.report.status == "waiting" for call in state.open_calls):
        return best.verdict == "accepted"
    return best.verdict != "rejected"


async def _choose(run: Run) -> None:
    best = best_of(_candidates(run.state))
    assert best
    await run.journal.append(e.Chosen(best.number))


def _none_finished(attempts: list[AttemptResult]) -> Stop:
    """How the root stops when no attempt has finished: as the one does that is easiest to go on with."""
    if paused := [attempt for attempt in attempts if attempt.status == "paused"]:
        return Stop("paused", paused[0].reason, paused[0].error)
    if failed := [attempt for attempt in attempts if attempt.status == "failed"]:
        return Stop("failed", failed[0].reason, f"Attempt {failed[0].number}: {failed[0].error}")
    return Stop("cancelled")
