"""The summary of a session: its status, verdict, change and pending items, and the commands to run next."""

import json
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tackroom.cli.render.output import Piece, Printer, one_line
from tackroom.cli.render.review import print_standing, review_commands
from tackroom.core.attempts import AttemptResult
from tackroom.core.config.agent import NO_SANDBOX
from tackroom.core.proof import Proof
from tackroom.core.util.text import plural
from tackroom.core.util.units import format_duration
from tackroom.core.workspace import FileChange
from tackroom.journal.state.session import State
from tackroom.record.proof import NEEDS_REVIEW, proof_lines
from tackroom.sessions.phrases import (
    attempt_agent,
    attempt_diff,
    attempt_ending,
    attempt_proof,
    file_text,
    higher_limits,
    is_install,
    status_text,
    why_paused,
)
from tackroom.sessions.result import Pending, Result

if TYPE_CHECKING:
    from tackroom.sessions.service import Change

_HEADER = ("  attempt", "session", "result", "proof", "diff", "steps", "cost", "model")
_ERROR_WIDTH = 300
_PROOF_STYLES = {"good": "green", "bad": "red", "warn": "yellow", "info": "cyan", "quiet": "dim"}
_FILES_LISTED = 30
_REFUSALS_LISTED = 15
_EXIT_CODES = {"finished": 0, "failed": 1, "waiting": 4, "ready": 4, "paused": 5, "cancelled": 130}
_STYLES = {"accepted": "green", "unchecked": "green", "rejected": "red", "failed": "red", "running": "cyan"}


def print_attempts(printer: Printer, attempts: Sequence[AttemptResult]) -> None:
    if not attempts:
        return
    printer.line()
    printer.table(_HEADER, [_row(attempt) for attempt in attempts])
    for attempt in attempts:
        if attempt.error:
            printer.line((f"  Attempt {attempt.number}: {one_line(attempt.error, _ERROR_WIDTH)}", "dim"))
    printer.line()


def _row(attempt: AttemptResult) -> list[Piece]:
    cells = [
        f"  {attempt.number}{' chosen' if attempt.chosen else ''}",
        attempt.session,
        attempt_ending(attempt),
        attempt_proof(attempt),
        attempt_diff(attempt),
        str(attempt.steps),
        str(attempt.cost),
        attempt_agent(attempt),
    ]
    return [(cell, "bold" if attempt.chosen else "") for cell in cells]


def print_proof(printer: Printer, proof: Proof | None) -> None:
    for line in proof_lines(proof):
        printer.line((f"  {line.topic:<16} ", _PROOF_STYLES[line.tone]), line.statement)


def exit_code(result: Result[Any]) -> int:
    return 3 if result.verdict in ("rejected", "needs_review") else _EXIT_CODES.get(result.status, 1)


def styled_status(result: Result[Any]) -> tuple[str, str]:
    """Status and verdict in a few words, with their style."""
    return status_text(result), _STYLES.get(result.verdict or result.status, "yellow")


def print_summary(
    printer: Printer,
    result: Result[Any],
    state: State | None,
    *,
    elsewhere: bool = False,
    seen: "Change | None" = None,
) -> None:
    """Print a session's summary.

    A session that ran `elsewhere` can only be read. `seen` is its change, where the user was just shown the diff.
    """
    if state is None:
        _print_not_begun(printer, result)
        return
    text, style = styled_status(result)
    usage = result.usage
    facts = [
        plural(len(state.call_history.made) if state.config.workflow else result.steps, "step"),
        format_duration(state.turn.seconds),
    ]
    facts += [f"{usage.input_tokens + usage.output_tokens:,} tokens", str(usage.cost)]
    labels = ["scripted model"] if result.model.startswith("scripted:") else []
    if result.sandbox == NO_SANDBOX:
        labels.append("NO SANDBOX")
    printer.line()
    printer.line((text, f"bold {style}"), (f"  ({', '.join(facts + labels)})", "dim"))
    if explanation := _explanation(result, why_paused(result, state)):
        printer.line(explanation)
    print_attempts(printer, result.attempts)
    print_verdict(printer, result)
    print_diffstat(printer, seen.files if seen else state.workspace.files)
    if result.branch or result.review not in (None, "open"):
        print_standing(printer, result, in_full=seen is not None)
    elif result.status == "finished" and result.sandbox and not result.changed_files and not result.read_only:
        printer.line("No files changed.")
    for warning in result.warnings:
        printer.line((warning, "yellow"))
    _print_refusals(printer, result, served=state.config.served is not None)
    if elsewhere:
        return
    for item in result.pending:
        printer.line()
        print_pending(printer, item)
        printer.suggest(*answer_commands(item))
    if commands := _next_commands(result, state, seen):
        printer.line()
        printer.suggest(*commands)


def print_verdict(printer: Printer, result: Result[Any]) -> None:
    """Print the evidence for a verdict. An unfinished session has none, since its files may have changed since."""
    if result.verdict == "needs_review":
        printer.line(NEEDS_REVIEW)
    if result.verdict and result.proof:
        print_proof(printer, result.proof)
        printer.line()


def _print_not_begun(printer: Printer, result: Result[Any]) -> None:
    text, style = styled_status(result)
    printer.line()
    runner = "the server has not" if result.started_by else "no worker has"
    printer.line((text, f"bold {style}"), (f"  ({runner} begun session {result.session})", "dim"))
    printer.line(one_line(result.task, 200))
    if explanation := _explanation(result, None):
        printer.line(explanation)
    printer.line()
    if not result.started_by:
        following = [(f"resume {result.session}", "follow it")] if result.status == "ready" else []
        printer.suggest(*following, (f"cancel {result.session}", "drop it"))
        return
    printer.suggest((f"resume {result.session}", "follow it" if result.status == "ready" else "begin it"))


def _explanation(result: Result[Any], paused: str | None) -> str:
    if result.reason == "revoked":
        cause = f" {result.error}" if result.error else ""
        return f"The server holds it, since a right or a rule that it runs under has changed.{cause}"
    return result.error or paused or ""


def _print_refusals(printer: Printer, result: Result[Any], *, served: bool) -> None:
    refused = [each for each in result.denied if each.tool == "net"]
    if refused:
        printer.line(("The network was refused:", "yellow"))
    for each in refused[:_REFUSALS_LISTED]:
        printer.line(f"  {each.arguments.get('method')} {one_line(str(each.arguments.get('url')), 200)}")
        rules = (f"{rule} in the manifest" if served else f"--allow {shlex.quote(rule)}" for rule in each.allow)
        ways = " or, for the whole host, ".join(rules)
        printer.line((f"    to allow it: {ways}" if ways else f"    by {each.rule} ({each.source})", "dim"))
    if len(refused) > _REFUSALS_LISTED:
        printer.line(f"  and {len(refused) - _REFUSALS_LISTED} more, which --json lists")


def print_diffstat(printer: Printer, files: tuple[FileChange, ...]) -> None:
    shown = files[:_FILES_LISTED]
    width = min(max((len(file_text(file)) for file in shown), default=0), 60)
    for file in shown:
        counts: list[Piece] = [(f"+{file.added}", "green"), " ", (f"-{file.removed}", "red")]
        status = "" if file.status == "modified" else f"  {file.status}"
        path = file_text(file).replace("\n", "\\n").ljust(width)
        printer.line(f"  {path}  ", *(["binary"] if file.added is None else counts), (status, "dim"))
    if len(files) > len(shown):
        printer.line(f"  and {len(files) - len(shown)} more files")


def print_diff(printer: Printer, diff: str, indent: str = "") -> None:
    styles = {"+": "green", "-": "red", "@": "cyan"}
    for line in diff.removesuffix("\n").split("\n"):
        is_header = line.startswith(("+++ ", "--- ", "diff "))
        printer.line((indent + line, "bold" if is_header else styles.get(line[:1], "")))


def print_pending(printer: Printer, item: Pending) -> None:
    """Print all of what an item asks, uncut, since a person approves only what they have seen."""
    headline = {
        "approval": f"{item.tool} waits for approval",
        "question": "The agent asks",
        "timer": f"It sleeps until {item.expires}",
        "unknown": f"It is unknown whether this {item.tool} call took effect",
    }[item.kind]
    warning: Piece = ("  NO SANDBOX", "bold red") if item.sandbox == NO_SANDBOX else ""
    printer.line((f"{item.id}  ", "bold"), (headline, "bold yellow"), (f"  (session {item.session})", "dim"), warning)
    if is_install(item):
        printer.line("    The checks need this command, with these hosts, on files that the agent has changed.")
    shown_as_diff = ("content", "old", "new", "edits") if item.kind == "approval" and item.detail else ()
    for name, value in item.arguments.items():
        if name not in shown_as_diff:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            printer.line((f"    {name}: ", "dim"), text.replace("\n", "\n" + " " * (len(name) + 4) + "| "))
    if item.tool == "net" and item.detail:
        printer.line((f"    {item.detail}", "dim"))
    elif shown_as_diff:
        print_diff(printer, item.detail, "    ")
    if item.kind == "unknown":
        printer.line((f"    {item.detail} Its key was {item.key}.", "dim"))
    if item.rule:
        printer.line((f"    Asked by {item.rule} ({item.source}). Expires {item.expires}.", "dim"))
    for named in item.approvers:
        printer.line((f"    It must be approved by {' or '.join(named)}.", "yellow"))
    for text in item.queued:
        printer.line(("    Not yet read by the agent: ", "bold yellow"), text.replace("\n", "\n    | "))


def answer_commands(item: Pending) -> list[tuple[str, str]]:
    if item.kind == "approval":
        return [(f"approve {item.id} --resume", "let it run"), (f"deny {item.id} --resume", "add --reason to say why")]
    if item.kind == "timer":
        return [(f"cancel {item.session}", "stop it; otherwise a worker goes on with it then")]
    if item.kind == "question":
        return [(f'answer {item.id} "your answer" --resume', "reply")]
    purposes = {"done": "it took effect", "failed": "it did not", "retry": "run it again"}
    return [(f"settle {item.id} --as {outcome} --resume", purpose) for outcome, purpose in purposes.items()]


def _next_commands(result: Result[Any], state: State, seen: "Change | None") -> list[tuple[str, str]]:
    session = result.session
    higher = higher_limits(state.limits)
    served = state.config.served
    if state.config.trial and not state.ancestors:
        return [(f"events {session}", "all that this trial of a case did")]
    if not state.delivers:
        return [
            (
                f"show {state.ancestors[0]}",
                f"the session that this {'subagent' if state.depth else 'attempt'} works for",
            )
        ]
    commands = []
    if result.review == "open" and seen is None:
        commands.append((f"changes show {session}", "read the diff"))
    if result.status == "finished":
        commands += review_commands(result, state, seen.commit if seen else None)
    elif served and result.status in ("running", "ready"):
        commands.append((f"resume {session}", "follow it"))
    elif result.status not in ("waiting", "running") and not state.config.needs_program:
        flags, purpose = {
            "budget": (f" --budget {higher['budget']}", "go on with a higher budget"),
            "steps": (f" --max-steps {higher['steps']}", "go on with more steps"),
            "time": (f" --timeout {higher['time']}", "go on with more time"),
            "stuck": (' "try another way"', "go on with a hint"),
            "context": (" --model PROVIDER:NAME", "go on with a model that has a larger context window"),
            "check": (f" --check {shlex.quote('your command')}", "go on with a check that works"),
            "revoked": ("", "go on, once an admin has put that right"),
        }.get(result.reason or "", ("", "go on"))
        if served and result.reason in ("context", "check"):
            # A server changes neither a session's model nor its checks.
            return commands
        commands.append((f"resume {session}{flags}", purpose))
        if (
            result.reason in (None, "context")
            and result.error
            and not served
            and state.model.partition(":")[0] in state.config.providers
        ):
            commands.append(
                (f"resume {session} --model {shlex.quote(state.model)}", "after changing its provider's settings")
            )
    return commands
