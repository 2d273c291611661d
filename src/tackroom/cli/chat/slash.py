"""The commands that begin with a slash. To add one, add a function and a row of `COMMANDS`."""

import os
import re
import shlex
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from prompt_toolkit.application import in_terminal
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from tackroom.cli.options import dollars
from tackroom.cli.render.output import one_line, own_command
from tackroom.cli.render.summary import print_diff, print_diffstat
from tackroom.cli.review import print_edited_tests
from tackroom.core.config.model_settings import CHOICES
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.messages import own_words
from tackroom.core.util.units import format_usd
from tackroom.sessions.phrases import cost_text, effort_text, tokens_text
from tackroom.sessions.review import changes
from tackroom.sessions.review.reverting import take_back, was_taken

if TYPE_CHECKING:
    from tackroom.cli.chat.app import ChatApp

_KEYS = {
    "Enter": "Send. While the agent works, it reads the message before its next step",
    "Alt+Enter": "A new line. So does \\ and then Enter",
    "Esc": "Interrupt the agent",
    "Up, Down, Ctrl-R": "Earlier messages",
    "Ctrl-C": "Clear what you have typed, or else interrupt",
}


@frozen
class Command:
    """`takes` is empty for one with no argument. One that is `at_rest` is refused while the agent works."""

    act: Callable[["ChatApp", str], Awaitable[None]]
    purpose: str
    takes: str = ""
    at_rest: bool = False


def is_command(text: str, *, known_only: bool) -> bool:
    """A message may begin with a path, such as /etc/hosts."""
    found = re.match(r"/([A-Za-z]+)(\s|$)", text)
    return found is not None and (not known_only or found[1].lower() in COMMANDS)


def in_chat_terms(message: str) -> str:
    """The layers below suggest commands for a shell."""
    for words, name in (("resume", "continue"), ("changes merge", "merge"), ("changes apply", "apply")):
        message = re.sub(rf"{re.escape(own_command())} {words} \w+", f"/{name}", message)
    return message


async def carry_out(chat: "ChatApp", text: str) -> None:
    name, *rest = text[1:].split(maxsplit=1)
    if (command := COMMANDS.get(name := name.lower())) is None:
        hint = did_you_mean(f"/{name}", [f"/{each}" for each in COMMANDS])
        raise UsageError(f"There is no command /{name}. {hint} To send it as a message, put a space before it.")
    if rest and not command.takes:
        raise UsageError(f"/{name} takes nothing after it.")
    if command.at_rest and not await chat.comes_to_rest():
        raise UsageError(f"/{name} has to wait until the agent has stopped. Esc interrupts it.")
    await command.act(chat, "".join(rest).strip())


async def _diff(chat: "ChatApp", _: str) -> None:
    state, result = await chat.line.look()
    if not result.changed_files:
        chat.view.printer.line("No files have changed.")
        return
    request = await changes.change_request(chat.line.store, state)
    print_diff(chat.view.printer, (await request.diff(binary=False)).decode(errors="replace"))
    print_diffstat(chat.view.printer, await request.files())


async def _cost(chat: "ChatApp", _: str) -> None:
    state, result = await chat.line.look()
    budget = chat.line.limits.budget
    line = chat.view.printer.line
    line((cost_text(result), "bold"), "" if budget is None else f" of a budget of {format_usd(budget)}")
    line(tokens_text(result))
    if state.measured:
        line(f"The last request held {state.measured[0].input_tokens:,} tokens.")


async def _budget(chat: "ChatApp", amount: str) -> None:
    if amount:
        raised = replace(chat.line.changes, budget=dollars(amount))
        raised.limits(chat.line.limits)
        chat.line.changes = raised
    budget = chat.line.limits.budget
    chat.view.printer.line("There is no budget." if budget is None else f"The budget is {format_usd(budget)}.")


async def _model(chat: "ChatApp", name: str) -> None:
    if name:
        await chat.line.choose_model(name)
    chat.view.printer.line(f"The model is {'now ' * bool(name)}{chat.line.model}.")


async def _effort(chat: "ChatApp", word: str) -> None:
    if word:
        await chat.line.choose_effort(word)
    chat.view.printer.line(effort_text(chat.line.effort, is_new=bool(word)))


async def _compact(chat: "ChatApp", _: str) -> None:
    from tackroom.sessions.interactive.compacting import compact

    async def summarise() -> None:
        before, after = await compact(chat.line.store, state.id, chat.callbacks)
        said = f"The conversation went from {before:,} to {after:,} bytes." if after != before else "Nothing changed."
        chat.view.printer.line(said)

    state = (await chat.line.look())[0]
    chat.start("summarising", summarise())


async def _undo(chat: "ChatApp", _: str) -> None:
    before = (await chat.line.look())[0]
    await chat.line.undo()
    said = one_line(own_words(before.latest_request), 60)
    chat.view.printer.line(f'The conversation and the agent\'s files are as they were before "{said}".')
    cost = f" It cost {format_usd(spent)}, and /cost starts anew." if (spent := before.tree_totals.usd) else ""
    left = "" if (budget := chat.line.limits.budget) is None else f" {format_usd(budget)} of the budget is left."
    chat.view.printer.line((f"Session {before.id} keeps what was undone.{cost}{left}", "dim"))
    if chat.line.to_take_back:
        advice = "To take it out, type /apply before your next message."
        chat.view.printer.line((f"What you merged or applied is still in your own files. {advice}", "yellow"))
    elif was_taken(before):
        chat.view.printer.line(
            ("What you merged or applied stays in your own files, until you merge or apply again.", "dim")
        )


async def _merge(chat: "ChatApp", flag: str) -> None:
    if flag not in ("", "--force"):
        raise UsageError("/merge takes nothing after it but --force.")
    state, result = await chat.line.look()
    edits = None if flag else await changes.edits_to_accept(chat.line.store, state)

    async def merge() -> None:
        # The person's own git hooks and signing may want the terminal.
        chat.screen.print_now()
        async with in_terminal():
            said = await changes.merge(chat.line.store, state.id, force=bool(flag), accepted=edits)
        chat.view.printer.line(said)

    if edits:
        print_edited_tests(chat.view.printer, result, edits)
        chat.confirm("Accept these edits to the tests, and merge? [y/N]: ", merge)
    else:
        await merge()


async def _apply(chat: "ChatApp", _: str) -> None:
    if chat.line.to_take_back:
        await take_back(chat.line.store, chat.line.to_take_back)
        chat.line.to_take_back = None
        chat.view.printer.line(
            "Took the undone change out of your working tree. If you had merged it, commit this now."
        )
        return
    await changes.apply(chat.line.store, (await chat.line.look())[0].id)
    chat.view.printer.line("Applied to your working tree.")


async def _attach(chat: "ChatApp", words: str) -> None:
    try:
        names = [words] if os.path.exists(os.path.expanduser(words)) else shlex.split(words)
    except ValueError:
        names = [words]
    chat.files = chat.files if names else []
    chat.attach([Path(name) for name in names])
    held = ", ".join(file.name for file in chat.files)
    chat.view.printer.line(f"Your next message takes {held}." if held else "Nothing is attached.")


async def _continue(chat: "ChatApp", _: str) -> None:
    if (await chat.line.look())[1].status == "finished":
        raise UsageError("The agent has finished. Type what it should do next.")
    chat.drive(None)


async def _help(chat: "ChatApp", _: str) -> None:
    rows = {f"/{name} {command.takes}": command.purpose for name, command in COMMANDS.items()}
    for table in (rows, _KEYS):
        chat.view.printer.line()
        for words, purpose in table.items():
            chat.view.printer.line((f"  {words:<18}", "cyan"), purpose)


async def _exit(chat: "ChatApp", _: str) -> None:
    chat.screen.typed.put_nowait(None)


COMMANDS = {
    "diff": Command(_diff, "Show what the agent has changed"),
    "undo": Command(_undo, "Take back your last message, and all that it changed", at_rest=True),
    "merge": Command(_merge, "Merge the change into your branch", "[--force]", at_rest=True),
    "apply": Command(_apply, "Put the change in your files, uncommitted", at_rest=True),
    "attach": Command(_attach, "Add images or text to your next message; alone, drop them", "[FILE...]"),
    "cost": Command(_cost, "Show the cost and the tokens so far"),
    "budget": Command(_budget, "Show or set the session's budget", "[USD]", at_rest=True),
    "model": Command(_model, "Show or switch the model", "[NAME]", at_rest=True),
    "effort": Command(_effort, "Show or set how much the model reasons", "[LEVEL]", at_rest=True),
    "compact": Command(_compact, "Summarise the conversation, to make room", at_rest=True),
    "continue": Command(_continue, "Go on after an interruption, a pause or a failure", at_rest=True),
    "help": Command(_help, "Show this"),
    "exit": Command(_exit, "Leave, as Ctrl-D does. The session can be resumed"),
}


class Words(Completer):
    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        if re.fullmatch(r"/[a-z]*", text):
            for name, command in COMMANDS.items():
                if f"/{name}".startswith(text):
                    yield Completion(f"/{name}", -len(text), display_meta=command.purpose)
        elif text.startswith("/effort "):
            typed = text.removeprefix("/effort ")
            yield from (Completion(choice, -len(typed)) for choice in CHOICES if choice.startswith(typed))
        elif text.startswith("/attach ") and complete_event.completion_requested:
            yield from PathCompleter(expanduser=True).get_completions(Document(text.split(" ")[-1]), complete_event)
