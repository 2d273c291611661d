"""Where a change stands in its review, and the commands that lead on from there."""

import re
from typing import Any

from tackroom.cli.render.output import Piece, Printer
from tackroom.core.change_state import ChangeState
from tackroom.journal.state.session import State
from tackroom.sessions.result import Result
from tackroom.sessions.review.actions import explain, update_command

# Too many for an agent to make another commit that begins the same.
_COMMIT_DIGITS = 20
_TESTS_SUGGESTED = 2
_PLAIN_PATH = re.compile(r"\w[\w./-]*", re.ASCII)
_STYLES: dict[ChangeState, str] = {
    "ready": "green",
    "behind": "yellow",
    "edited": "yellow",
    "conflicting": "red",
    "diverged": "red",
    "failing": "red",
}
_WHY_UPDATE: dict[ChangeState, str] = {
    "edited": "take in the commits on its branch",
    "conflicting": "have the agent resolve the conflicts",
    "diverged": "put it on top of its target again",
    "failing": "have the agent fix it on the merged tree",
}


def styled_state(result: Result[Any]) -> tuple[str, str]:
    """The change's state in a word, with its style. A record from elsewhere knows only the review."""
    if result.change is None:
        return result.review or "", ""
    return result.change.state, _STYLES.get(result.change.state, "")


def print_standing(printer: Printer, result: Result[Any], *, in_full: bool) -> None:
    """Print the change's branch and its state. `in_full` adds its round and the commit that an action can name."""
    status = result.change
    is_open = result.review == "open"
    if is_open and result.branch:
        state: list[Piece] = ["  (", styled_state(result), ")"] if status else []
        printer.line("Branch ", (result.branch, "bold"), *state)
    if request := result.pull_request:
        printer.line(f"Pull request {request.url}", ("" if request.state == "open" else f"  ({request.state})", "dim"))
    if status and status.commit and in_full:
        printer.line(
            f"Round {status.round}, commit {status.commit}" + (f", for {status.target}" if status.target else "")
        )
    if status is None:
        if not is_open:
            printer.line(f"The change was {result.review}.")
    # The verdict has said all there is to say of the others.
    elif status.state not in ("ready", "unfinished", "failing") or status.failing:
        printer.line((f"The change {explain(status)}", _STYLES.get(status.state, "")))


def review_commands(result: Result[Any], state: State, commit: str | None) -> list[tuple[str, str]]:
    """What to do with a finished session's change. `commit` is the one that the user was just shown."""
    session = result.session
    status = result.change
    named = f" --commit {commit[:_COMMIT_DIGITS]}" if commit else ""
    if result.review == "rejected":
        return [(f"changes reopen {session}", "take the rejection back")]
    if result.review != "open" or state.base is None:
        return []
    commands = []
    if state.config.served and state.config.served.by_pull_request:
        # The server pushes and updates it by itself, and a person merges it on the forge.
        pass
    elif state.forge.open_request:
        if not state.forge.is_announced:
            commands.append((f"changes push {session}", "update its pull request"))
        commands.append((f"changes update {session}", "take in reviews, CI failures and its target"))
    elif status and status.state in _WHY_UPDATE and (status.state != "failing" or status.failing):
        commands.append((update_command(state, status), _WHY_UPDATE[status.state]))
    elif result.verdict == "needs_review":
        commands += _accept_commands(result, state, named)
    elif result.verdict != "rejected":
        commands += _take_commands(result, state, named)
    commands.append((f'changes revise {session} "what to change"', "send it back"))
    commands.append((f"changes reject {session}", "drop it"))
    return commands


def _take_commands(result: Result[Any], state: State, named: str) -> list[tuple[str, str]]:
    """The commands that take a change against which nothing is known."""
    session = result.session
    is_behind = result.change is not None and result.change.state == "behind"
    assert state.base
    if state.base.kind != "commit":
        return [(f"changes apply {session}", "put it in your files")]
    commands = []
    if is_behind:
        commands.append((f"changes check {session}", "run the checks on the merged tree"))
    # A server merges only a commit that was seen.
    if named or not state.config.served:
        purpose = "merge what you have read" if named else "merge the branch"
        commands.append((f"changes merge {session}{named}", f"{purpose}, if they pass" if is_behind else purpose))
    if not state.config.served:
        commands.append((f"changes push {session}", "send it for review"))
    return commands


def _accept_commands(result: Result[Any], state: State, named: str) -> list[tuple[str, str]]:
    """The commands that accept a change which needs review."""
    session = result.session
    base = state.base
    if base and base.kind == "commit":
        commands = [(f"changes merge {session}{named}", "see its edits to the tests, and decide")]
    else:
        commands = [(f"changes apply {session}", "put it in your files, with its edits to the tests")]
    if result.proof and result.proof.test_edits and not state.config.served and not state.config.needs_program:
        added = {file.path for file in state.workspace.files if file.status == "added"}
        edited = [path for path in result.proof.test_edits if path not in added] or result.proof.test_edits
        # The agent may have chosen these names, and one such as ** would excuse every test.
        are_plain = len(edited) <= _TESTS_SUGGESTED and all(map(_PLAIN_PATH.fullmatch, edited))
        flags = "".join(f" --may-change {path}" for path in (edited if are_plain else ["GLOB"]))
        commands.append((f"resume {session}{flags}", "if the task was to change those tests"))
    return commands
