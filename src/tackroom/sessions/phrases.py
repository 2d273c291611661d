"""Phrases that every front end says the same way. They are plain text, which each must still make safe to show."""

import json
from typing import Any

from tackroom.core.attempts import AttemptResult
from tackroom.core.config.agent import Limits
from tackroom.core.updates import Incoming
from tackroom.core.util.text import plural
from tackroom.core.util.units import format_duration, format_share, format_usd
from tackroom.core.workspace import FileChange
from tackroom.journal.state.session import State
from tackroom.record.formatting import verdict_text
from tackroom.sessions.result import Pending, Result


def status_text(result: Result[Any]) -> str:
    """Status and verdict in a few words, such as "finished, needs review"."""
    detail = verdict_text(result.verdict) if result.verdict else result.reason
    return f"{result.status}, {detail}" if detail else result.status


def file_text(file: FileChange) -> str:
    """A changed file's path, after its old one if it was renamed."""
    return f"{file.old_path} => {file.path}" if file.old_path else file.path


def incoming_text(incoming: Incoming) -> str:
    """What an update took from one source, such as "2 commits from main"."""
    if incoming.source == "working_tree":
        return "the edits in your files"
    if incoming.source == "branch":
        # A merge or a reset adds no commit that is counted.
        what = f"{plural(incoming.count, 'commit')} made" if incoming.count else "what was done"
        return f"{what} by hand on {incoming.name}"
    return f"{plural(incoming.count, 'commit')} from {incoming.name}" if incoming.count else f"onto {incoming.name}"


def call_text(tool: str, arguments: dict[str, Any]) -> str:
    if tool == "net":
        return f"net {arguments.get('method')} {arguments.get('url')}"
    if tool == "plan":
        return tool
    if tool == "attempt" and "number" in arguments:
        return f"{tool} {arguments['number']}"
    if tool in ("delegate", "rubric"):
        return f"{tool} to {arguments.get('agent')}: {arguments.get('task') or arguments.get('input')}"
    if tool in ("skill", "remember") and len(arguments) == 1:
        return f"{tool} {next(iter(arguments.values()))}"
    if tool == "guest" and "title" in arguments:
        return f"{tool} {arguments['title']}"
    for name in ("command", "url", "pattern", "path", "question", "query"):
        if isinstance(arguments.get(name), str) and "." not in tool:
            return f"{tool} {arguments[name]}"
    return f"{tool} {json.dumps(arguments, ensure_ascii=False)}"


def is_install(item: Pending) -> bool:
    """Whether an item asks to run a setup step on the agent's files. A program's own tool may have the same name."""
    return item.tool == "install" and item.arguments.keys() == {"command", "hosts", "snapshot", "content"}


def effort_text(effort: str | None, *, is_new: bool) -> str:
    now = "now " if is_new else ""
    level = effort or "the model's default"
    return f"The effort is {now}{level}."


def higher_limits(limits: Limits) -> dict[str, str]:
    """What to suggest for each limit that a session may pause at, as a person would type it."""
    return {
        "budget": f"{max((limits.budget or 0) * 2, 0.5):.2f}",
        "steps": str(limits.steps * 2),
        "time": format_duration(limits.seconds * 2),
    }


def tokens_text(result: Result[Any]) -> str:
    usage = result.usage
    share = format_share(usage.cached_tokens, usage.input_tokens or 1)
    return f"{usage.input_tokens:,} tokens in ({usage.cached_tokens:,} cached, {share}), {usage.output_tokens:,} out"


def attempt_ending(attempt: AttemptResult) -> str:
    if attempt.status == "stopped":
        return "stopped, out of budget" if attempt.reason == "budget" else "stopped while it waited"
    return attempt.verdict or ", ".join(filter(None, (attempt.status, attempt.reason)))


def attempt_proof(attempt: AttemptResult) -> str:
    """The parts of the proof by which attempts are ranked."""
    proof = attempt.proof
    if proof is None:
        return "-"
    passing, minus_lost, fixed, has_new_tests = proof.strength
    parts = [f"{passing} of {plural(len(proof.checks), 'check')}"]
    if minus_lost:
        parts.append(f"{plural(-minus_lost, 'test')} lost")
    if fixed:
        parts.append(f"{fixed} fixed")
    if has_new_tests:
        parts.append("new tests")
    return ", ".join(parts)


def attempt_diff(attempt: AttemptResult) -> str:
    diff = attempt.diff
    return f"{plural(diff.files, 'file')} +{diff.added} -{diff.removed}" if diff.files else "none"


def attempt_agent(attempt: AttemptResult) -> str:
    return f"{attempt.guest} on {attempt.model}" if attempt.guest else attempt.model


def why_paused(result: Result[Any], state: State) -> str | None:
    return {
        "budget": f"The next request might not fit in the budget of {format_usd(state.limits.budget)}.",
        "steps": f"It reached the limit of {plural(state.limits.steps, 'step')}.",
        "time": f"It reached the time limit of {format_duration(state.limits.seconds)}.",
        "revoked": "A right that it needs was taken away.",
        "stuck": "The model kept doing the same thing with the same result.",
    }.get(result.reason or "")
