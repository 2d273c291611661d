"""Slash commands in the chat: those that only it has, completion, and rendering what a shared one returns."""

import os
import re
import shlex
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Protocol, assert_never

from prompt_toolkit.application import in_terminal
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from tackroom.cli.chat.preview import ChatPreview
from tackroom.cli.chat.screen import Screen
from tackroom.cli.chat.view import ChatView
from tackroom.cli.render.output import as_typed, one_line
from tackroom.cli.render.summary import print_diff, print_diffstat
from tackroom.cli.review import print_edited_tests
from tackroom.core.config.model_settings import CHOICES
from tackroom.core.errors import UsageError
from tackroom.core.messages import without_attachments
from tackroom.core.util.units import format_usd
from tackroom.journal.events import UserSaid
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.interactive import slash
from tackroom.sessions.interactive.compacting import compact
from tackroom.sessions.interactive.session import InteractiveSession
from tackroom.sessions.interactive.slash import SlashCommand
from tackroom.sessions.review.changes import was_taken

_KEYS = {
    "Enter": "Send. While the agent works, it reads the message before its next step",
    "Alt+Enter": "A new line. So does \\ and then Enter",
    "@path": "Show the agent a file or a folder of the project. Tab completes it",
    "Shift+Tab": "Turn plan mode on or off",
    "Esc": "Interrupt the agent",
    "Up, Down, Ctrl-R": "Earlier messages",
    "Ctrl-C": "Clear what you have typed, or else interrupt",
}


class Chat(Protocol):
    """What a command may ask of the chat. `files` go with the next message."""

    session: InteractiveSession
    screen: Screen
    view: ChatView
    preview: ChatPreview
    callbacks: RunCallbacks
    files: list[Path]

    async def attach(self, files: list[Path]) -> None: ...

    async def send_message(self, text: str) -> None: ...

    def drive(self, message: UserSaid | None) -> None: ...

    def start(self, doing: str, work: Coroutine[Any, Any, None]) -> None: ...

    def confirm(self, question: str, on_yes: Callable[[], Awaitable[None]]) -> None: ...

    async def wait_until_idle(self) -> bool: ...


def is_command(text: str, *, known_only: bool) -> bool:
    """Whether a text is a slash command. A message may begin with a path, such as /etc/hosts."""
    found = re.match(r"/([A-Za-z]+)(\s|$)", text)
    return found is not None and (not known_only or found[1].lower() in COMMANDS)


def as_typed_in_chat(command: str) -> str:
    """A hint's command as the slash command that does the same, if there is one."""
    match command.split():
        case ["resume", _session]:
            return "/continue"
        case ["changes", "merge" | "apply" | "update" as name, _session]:
            return f"/{name}"
        case ["changes", "merge", _session, "--force"]:
            return "/merge --force"
    return as_typed(command)


async def run_command(chat: Chat, text: str) -> None:
    word, *rest = text[1:].split(maxsplit=1)
    name = word.lower()
    argument = "".join(rest).strip()
    slash.require_command(COMMANDS, name, argument, escape="a space")
    command = COMMANDS[name]
    if command.needs_idle and not await chat.wait_until_idle():
        raise UsageError(f"/{name} has to wait until the agent has stopped. Esc interrupts it.")
    target = chat if name in _OWN_COMMANDS else chat.session
    async with _terminal(chat) if command.needs_terminal else nullcontext():
        result = await command.run(target, argument)
    _render(chat, result)
    if isinstance(result, slash.SendMessage):
        await chat.send_message(result.text)


def _terminal(chat: Chat) -> AbstractAsyncContextManager[None]:
    """Gives the terminal to another program for a while."""
    chat.screen.print_now()
    return in_terminal()


def _render(chat: Chat, result: slash.SlashResult | None) -> None:
    printer = chat.view.printer
    match result:
        case slash.ShowText():
            printer.line(result.text)
        case slash.SendMessage():
            printer.line(result.note)
        case slash.ShowDiff():
            print_diff(printer, result.diff)
            print_diffstat(printer, result.files)
        case slash.ShowCost():
            printer.line((result.spent, "bold"), result.of_budget)
            printer.line(result.tokens)
            if result.context_tokens is not None:
                printer.line(f"The last request held {result.context_tokens:,} tokens.")
        case slash.AskToAcceptEdits():
            print_edited_tests(printer, result.result, result.edits)
            chat.confirm("Accept these edits to the tests, and merge? [y/N]: ", partial(_merge_accepted, chat, result))
        case slash.ShowMerge():
            for check in result.checks:
                chat.view.timeline.check(check)
            if result.refusal:
                raise result.refusal
            printer.line(result.confirmation)
        case slash.UpdateSession():
            chat.start("updating", chat.session.update(chat.callbacks, dirty=result.dirty))
        case slash.ContinueSession():
            chat.drive(None)
        case None:
            pass
        case _:
            assert_never(result)


async def _merge_accepted(chat: Chat, shown: slash.AskToAcceptEdits) -> None:
    async with _terminal(chat):
        merged = await slash.merge(chat.session, squash=shown.squash, accepted=shown.edits)
    _render(chat, merged)


async def _compact(chat: Chat, _: str) -> None:
    async def summarise() -> None:
        before, after = await compact(chat.session.store, state.id, chat.callbacks)
        text = f"The conversation went from {before:,} to {after:,} bytes." if after != before else "Nothing changed."
        chat.view.printer.line(text)

    state = (await chat.session.reload())[0]
    chat.start("summarising", summarise())


async def _undo(chat: Chat, _: str) -> None:
    before = (await chat.session.reload())[0]
    await chat.session.undo()
    await chat.preview.follow(chat.session.state)
    request = one_line(without_attachments(before.conversation.latest_request), 60)
    chat.view.printer.line(f'The conversation and the agent\'s files are as they were before "{request}".')
    spent = before.tree_totals.cost
    budget = chat.session.limits.budget
    cost = f" It cost {spent}, and /cost starts anew." if spent.usd else ""
    left = "" if budget is None else f" {format_usd(budget)} of the budget is left."
    chat.view.printer.line((f"Session {before.id} keeps what was undone.{cost}{left}", "dim"))
    if chat.session.to_take_back:
        advice = "To take it out, type /apply before your next message."
        chat.view.printer.line((f"What you merged or applied is still in your own files. {advice}", "yellow"))
    elif was_taken(before):
        chat.view.printer.line(
            ("What you merged or applied stays in your own files, until you merge or apply again.", "dim")
        )


async def _attach(chat: Chat, argument: str) -> None:
    try:
        names = [argument] if os.path.exists(os.path.expanduser(argument)) else shlex.split(argument)
    except ValueError:
        names = [argument]
    if not names:
        chat.files = []
    await chat.attach([Path(name) for name in names])
    held = ", ".join(file.name for file in chat.files)
    chat.view.printer.line(f"Your next message takes {held}." if held else "Nothing is attached.")


async def _preview(chat: Chat, argument: str) -> None:
    if argument == "stop":
        await chat.preview.stop()
        chat.view.printer.line("No preview is running now.")
    elif argument == "log":
        chat.preview.print_output()
    else:
        await chat.preview.start((await chat.session.reload())[0], argument)


async def _help(chat: Chat, _: str) -> None:
    rows = {f"/{name} {command.takes}": command.purpose for name, command in COMMANDS.items()}
    width = max(map(len, rows)) + 2
    for table in (rows, _KEYS):
        chat.view.printer.line()
        for usage, purpose in table.items():
            chat.view.printer.line((f"  {usage:<{width}}", "cyan"), purpose)


async def _exit(chat: Chat, _: str) -> None:
    chat.screen.typed.put_nowait(None)


_OWN_COMMANDS: dict[str, SlashCommand[Chat]] = {
    "undo": SlashCommand(_undo, "Take back your last message, and all that it changed", needs_idle=True),
    "attach": SlashCommand(_attach, "Add files to your next message; alone, drop them", takes="[FILE...]"),
    "preview": SlashCommand(_preview, "Run the change for your browser. Also: stop, log", takes="[PORT] [CMD]"),
    "compact": SlashCommand(_compact, "Summarise the conversation, to free the context window", needs_idle=True),
    "help": SlashCommand(_help, "Show this"),
    "exit": SlashCommand(_exit, "Leave, as Ctrl-D does. The session can be resumed"),
}
COMMANDS: dict[str, SlashCommand[Any]] = {**slash.COMMANDS, **_OWN_COMMANDS}


class SlashCompleter(Completer):
    """Completes slash commands, levels of effort, and the paths for /attach."""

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
