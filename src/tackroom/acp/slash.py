"""The commands that an editor offers after a slash. To add one, add a function and a row of `COMMANDS`."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from acp import schema

from tackroom.acp.rendering import block, plain
from tackroom.acp.view import grounds_of
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.util.units import format_usd
from tackroom.sessions.phrases import cost_text, effort_text, tokens_text
from tackroom.sessions.review import changes

if TYPE_CHECKING:
    from tackroom.acp.thread import Thread

_DIFF_CHARACTERS = 200_000


@frozen
class Command:
    """`takes` is empty for one with no argument."""

    act: Callable[["Thread", str], Awaitable[None]]
    purpose: str
    takes: str = ""


def offered() -> schema.AvailableCommandsUpdate:
    rows = [
        {"name": name, "description": command.purpose, "input": {"hint": command.takes} if command.takes else None}
        for name, command in COMMANDS.items()
    ]
    commands = list(map(schema.AvailableCommand.model_validate, rows))
    return schema.AvailableCommandsUpdate(session_update="available_commands_update", available_commands=commands)


async def carry_out(thread: "Thread", blocks: Sequence[Any]) -> bool:
    """False: it is a message, which may begin with a path such as /etc/hosts."""
    text = blocks[0].text if blocks and isinstance(blocks[0], schema.TextContentBlock) else ""
    if not (found := re.fullmatch(r"/([A-Za-z]+)(\s.*)?", text, re.DOTALL)):
        return False
    name, rest = found[1].lower(), (found[2] or "").strip()
    if (command := COMMANDS.get(name)) is None:
        hint = did_you_mean(f"/{name}", [f"/{each}" for each in COMMANDS])
        raise UsageError(f"There is no command /{name}. {hint} To send it as a message, put a word before it.")
    if rest and not command.takes:
        raise UsageError(f"/{name} takes nothing after it.")
    await command.act(thread, rest)
    return True


async def _diff(thread: "Thread", _: str) -> None:
    state, result = await thread.line.look()
    if not result.changed_files:
        thread.view.say("No files have changed.")
        return
    diff = (await (await changes.change_request(thread.line.store, state)).diff()).decode(errors="replace")
    _show_diff(thread, state.id, diff)


def _show_diff(thread: "Thread", session: str, diff: str) -> None:
    thread.view.say(block(diff[:_DIFF_CHARACTERS], "diff"))
    if len(diff) > _DIFF_CHARACTERS:
        thread.view.note(f"That is only its start. For all of it, run: tackroom changes show {session}")


async def _apply(thread: "Thread", _: str) -> None:
    await changes.apply(thread.line.store, (await thread.line.look())[0].id)
    thread.view.say("Applied to your working tree.")


async def _merge(thread: "Thread", flag: str) -> None:
    if flag not in ("", "--force"):
        raise UsageError("/merge takes nothing after it but --force.")
    state, result = await thread.line.look()
    edits = None if flag else await changes.edits_to_accept(thread.line.store, state)
    if edits is None:
        thread.view.say(plain(await changes.merge(thread.line.store, state.id, force=bool(flag))))
        return
    # It is no request for permission, since an editor can be set to grant all of those unseen.
    thread.view.say("The change's edits to the tests:")
    _show_diff(thread, state.id, edits.diff)
    thread.view.say(*grounds_of(result), "Nothing was merged. /merge --force accepts these edits, and merges.")


async def _cost(thread: "Thread", _: str) -> None:
    result = (await thread.line.look())[1]
    budget = thread.line.limits.budget
    spent = cost_text(result) + ("" if budget is None else f" of a budget of {format_usd(budget)}")
    thread.view.say(f"{spent}: {tokens_text(result)}.")


async def _budget(thread: "Thread", amount: str) -> None:
    line = thread.line
    if amount:
        try:
            raised = replace(line.changes, budget=float(amount.removeprefix("$")))
        except ValueError:
            raise UsageError(f"The budget '{amount}' is not an amount. Give USD, such as /budget 2.50.") from None
        raised.limits(line.limits)
        line.changes = raised
    budget = line.limits.budget
    thread.view.say("There is no budget." if budget is None else f"The budget is {format_usd(budget)}.")


async def _model(thread: "Thread", name: str) -> None:
    if name:
        await thread.line.choose_model(name)
    thread.view.say(plain(f"The model is {'now ' * bool(name)}{thread.line.model}."))


async def _effort(thread: "Thread", word: str) -> None:
    if word:
        await thread.line.choose_effort(word)
    thread.view.say(effort_text(thread.line.effort, is_new=bool(word)))


async def _continue(thread: "Thread", _: str) -> None:
    if (await thread.line.look())[1].status == "finished":
        raise UsageError("The agent has finished. Type what it should do next.")
    await thread.drive(None)


COMMANDS = {
    "diff": Command(_diff, "Show what the agent has changed"),
    "apply": Command(_apply, "Put the change in your files, uncommitted"),
    "merge": Command(_merge, "Merge the change into your branch", "[--force]"),
    "cost": Command(_cost, "Show the cost and the tokens so far"),
    "budget": Command(_budget, "Show or set the session's budget", "[USD]"),
    "model": Command(_model, "Show or switch the model", "[PROVIDER:NAME]"),
    "effort": Command(_effort, "Show or set how much the model reasons", "[LEVEL]"),
    "continue": Command(_continue, "Go on after a cancel, a pause or a failure, or ask again for an approval"),
}
