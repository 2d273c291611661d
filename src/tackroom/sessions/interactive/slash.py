"""The slash commands that the chat and editors share. Each returns a value, which a front end renders in its own way.

To add one, add a function and a row of `COMMANDS`.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY
from typing import Any, Generic, TypeVar

from tackroom.core.checks import CheckResult
from tackroom.core.config.rules import ALLOW_COMMAND, Rule
from tackroom.core.errors import ChangeMoved, UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.util.units import format_usd, parse_usd
from tackroom.core.workspace import FileChange
from tackroom.policy.wildcards import wildcard_match
from tackroom.sessions.interactive.session import InteractiveSession
from tackroom.sessions.phrases import effort_text, tokens_text
from tackroom.sessions.result import Result
from tackroom.sessions.review.changes import take_back
from tackroom.sessions.review.edited_tests import EditedTests

_Target = TypeVar("_Target", contravariant=True)
_RULES_LISTED = 5


@frozen
class ShowText:
    """A result to show as plain text."""

    text: str


@frozen
class ShowDiff:
    """A result that is the session's change."""

    session: str
    diff: str
    files: tuple[FileChange, ...]


@frozen
class ShowCost:
    """A result that is the session's cost and token counts."""

    # This and `of_budget` make one phrase.
    spent: str
    of_budget: str
    tokens: str
    # The size of the last request, if that is known.
    context_tokens: int | None


@frozen
class AskToAcceptEdits:
    """Nothing was merged, since the user must first see the change's edits to the tests."""

    result: Result[Any]
    edits: EditedTests
    squash: bool = False


@frozen
class ShowMerge:
    """What became of a merge. It has a `confirmation`, or else the `refusal` that its checks led to."""

    # The results of the checks that it ran on the merged tree.
    checks: tuple[CheckResult, ...]
    confirmation: str = ""
    refusal: ChangeMoved | None = None


@frozen
class ContinueSession:
    """The front end is to drive the session with no new message."""


@frozen
class UpdateSession:
    """The front end is to drive an update, in which the agent may have conflicts to resolve."""

    dirty: bool


@frozen
class SendMessage:
    """The front end is to show `note`, and send `text` as the user's message."""

    note: str
    text: str


SlashResult = (
    ShowText | ShowDiff | ShowCost | ShowMerge | AskToAcceptEdits | ContinueSession | UpdateSession | SendMessage
)


@frozen
class SlashCommand(Generic[_Target]):
    """One slash command."""

    # Gets the text after the command's name. A front end's own commands act on that, and may return nothing.
    run: Callable[[_Target, str], Awaitable[SlashResult | None]]
    purpose: str
    _: KW_ONLY
    # What its help shows as the argument. Empty: it takes none.
    takes: str = ""
    # It is refused while the agent works.
    needs_idle: bool = False
    # It runs the user's own git hooks and signing, which may want the terminal.
    needs_terminal: bool = False


def require_command(commands: Mapping[str, SlashCommand[Any]], name: str, argument: str, escape: str) -> None:
    """Refuse an unknown command or a stray argument. `escape` is what to put before a message that has a slash."""
    if name not in commands:
        hint = did_you_mean(f"/{name}", [f"/{each}" for each in commands])
        raise UsageError(f"There is no command /{name}. {hint} To send it as a message, put {escape} before it.")
    if argument and not commands[name].takes:
        raise UsageError(f"/{name} takes nothing after it.")


async def _diff(session: InteractiveSession, _: str) -> SlashResult:
    state, result = await session.reload()
    if not result.changed_files:
        return ShowText("No files have changed.")
    change = await session.service.get_change(state.id)
    return ShowDiff(state.id, change.diff.decode(errors="replace"), change.files)


async def _apply(session: InteractiveSession, _: str) -> SlashResult:
    if session.to_take_back:
        await take_back(session.store, session.to_take_back)
        session.to_take_back = None
        return ShowText("Took the undone change out of your working tree. If you had merged it, commit this now.")
    state, _result = await session.reload()
    return ShowText(await session.service.apply(state.id))


def _flags_in(argument: str, command: str, *known: str) -> list[str]:
    flags = argument.split()
    if not set(flags) <= set(known):
        raise UsageError(f"/{command} takes nothing after it but {' and '.join(known)}.")
    return flags


async def _merge(session: InteractiveSession, argument: str) -> SlashResult:
    flags = _flags_in(argument, "merge", "--squash", "--force")
    squash = "--squash" in flags
    force = "--force" in flags
    state, result = await session.reload()
    if not force and (edits := await session.service.edits_to_accept(state.id)):
        return AskToAcceptEdits(result, edits, squash)
    return await merge(session, squash=squash, force=force)


async def merge(
    session: InteractiveSession, *, squash: bool, force: bool = False, accepted: EditedTests | None = None
) -> ShowMerge:
    """Merge the change. `accepted` are the edits to the tests that the user was shown, and said yes to."""
    before, _ = await session.reload()
    confirmation = ""
    refusal = None
    try:
        confirmation = await session.service.merge(
            before.id, force=force, squash=squash, accepted=accepted, on_note=session.on_note
        )
    except ChangeMoved as error:
        refusal = error
    rechecked = (await session.reload())[0].review.rechecked
    checks = rechecked.results if rechecked and rechecked != before.review.rechecked else ()
    if refusal and not checks:
        raise refusal
    return ShowMerge(checks, confirmation, refusal)


async def _update(session: InteractiveSession, argument: str) -> SlashResult:
    flags = _flags_in(argument, "update", "--dirty")
    await session.reload()
    if session.config.planning:
        raise UsageError("In plan mode the agent could resolve no conflict. Turn it off first, with /plan.")
    return UpdateSession(dirty=bool(flags))


async def _cost(session: InteractiveSession, _: str) -> SlashResult:
    state, result = await session.reload()
    budget = session.limits.budget
    of_budget = "" if budget is None else f" of a budget of {format_usd(budget)}"
    context_tokens = state.requests.measured[0].input_tokens if state.requests.measured else None
    return ShowCost(str(result.usage.cost), of_budget, tokens_text(result), context_tokens)


async def _budget(session: InteractiveSession, amount: str) -> SlashResult:
    if amount:
        session.choose_budget(parse_usd(amount))
    budget = session.limits.budget
    return ShowText("There is no budget." if budget is None else f"The budget is {format_usd(budget)}.")


async def _model(session: InteractiveSession, name: str) -> SlashResult:
    if not name:
        return ShowText(f"The model is {session.model}.")
    await session.choose_model(name)
    return ShowText(f"The model is now {session.model}.")


async def _effort(session: InteractiveSession, word: str) -> SlashResult:
    if word:
        await session.choose_effort(word)
    return ShowText(effort_text(session.effort, is_new=bool(word)))


async def _plan(session: InteractiveSession, argument: str) -> SlashResult:
    word = argument.lower()
    planning = word != "off" if argument else not session.config.planning
    await session.choose_plan_mode(planning=planning)
    if not planning:
        return ShowText("Plan mode is off. Tell the agent to go ahead.")
    note = "Plan mode is on: the agent can look and run commands, and no change is kept. /plan turns it off."
    return ShowText(note) if word in ("", "on") else SendMessage(note, argument)


async def _allow(session: InteractiveSession, argument: str) -> SlashResult:
    if not argument:
        return ShowText(await _allowed_and_refused(session))
    text = argument
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    if site := re.fullmatch(r"https?://([^/]+)/?", text):
        text = f"net({site[1]})"
    # A connector's tools have dots in their names too.
    is_connectors = any(text.startswith(f"{connector.name}.") for connector in session.config.connectors)
    if re.fullmatch(r"(\*\.)?[\w-]+(\.[\w-]+)+(:\d+)?|localhost:\d+", text) and not is_connectors:
        text = f"net({text})"
    rule = Rule("allow", text, ALLOW_COMMAND)
    session.allow(rule)
    lines = [f"{rule.text} is allowed in this session, from your next message on."]
    stricter = [each for each in session.rules if each.decision != "allow" and wildcard_match(rule.tool, each.tool)]
    if stricter:
        listed = ", ".join(f"{each.decision} {each.text} ({each.source})" for each in stricter[:_RULES_LISTED])
        more = " and more" if len(stricter) > _RULES_LISTED else ""
        lines.append(f"Where they match, these still come first: {listed}{more}.")
    return ShowText("\n".join(lines))


async def _allowed_and_refused(session: InteractiveSession) -> str:
    allowed = [rule.text for rule in session.rules if rule.decision == "allow"]
    lines = [f"Allowed: {', '.join(allowed)}." if allowed else "No rule allows anything beyond the defaults."]
    denied = (await session.reload())[1].denied if session.state else []
    wanted = [each.allow[-1] for each in denied if each.allow and each.allow[-1] not in allowed]
    lines += [f"Refused so far: /allow {rule}" for rule in list(dict.fromkeys(wanted))[:_RULES_LISTED]]
    if not wanted:
        lines.append("Give a host or a rule, as in /allow example.com or /allow shell(make *).")
    return "\n".join(lines)


async def _continue(session: InteractiveSession, _: str) -> SlashResult:
    _state, result = await session.reload()
    if result.status == "finished":
        raise UsageError("The agent has finished. Type what it should do next.")
    return ContinueSession()


COMMANDS: dict[str, SlashCommand[InteractiveSession]] = {
    "diff": SlashCommand(_diff, "Show what the agent has changed"),
    "apply": SlashCommand(_apply, "Put the change in your files, uncommitted", needs_idle=True),
    "merge": SlashCommand(
        _merge, "Merge the change into your branch", takes="[--squash] [--force]", needs_idle=True, needs_terminal=True
    ),
    "update": SlashCommand(
        _update, "Give the agent your new commits, or with --dirty your edits", takes="[--dirty]", needs_idle=True
    ),
    "cost": SlashCommand(_cost, "Show the cost and the tokens so far"),
    "budget": SlashCommand(_budget, "Show or set the session's budget", takes="[USD]", needs_idle=True),
    "model": SlashCommand(_model, "Show or switch the model", takes="[NAME]", needs_idle=True),
    "effort": SlashCommand(_effort, "Show or set how much the model reasons", takes="[LEVEL]", needs_idle=True),
    "plan": SlashCommand(
        _plan, "Turn plan mode on or off. In it, no change is kept", takes="[on|off|MESSAGE]", needs_idle=True
    ),
    "allow": SlashCommand(_allow, "Allow a host or a rule in this session", takes="[HOST|RULE]", needs_idle=True),
    "continue": SlashCommand(_continue, "Go on after an interruption, a pause or a failure", needs_idle=True),
}
