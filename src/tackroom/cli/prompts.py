"""Prompting the user in the terminal for an approval or an answer that a session waits for."""

import asyncio
import os
import sys
from collections.abc import Callable, Coroutine
from typing import Any

from tackroom.cli.options import json_object
from tackroom.cli.render.output import Printer
from tackroom.cli.render.summary import print_pending
from tackroom.core.errors import AlreadyAnswered, UsageError
from tackroom.core.util.text import visible
from tackroom.journal.state.session import State
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.phrases import is_install
from tackroom.sessions.result import Pending, pending_of

Prompt = Callable[[str], Coroutine[Any, Any, str]]
Answer = Callable[[str, UserResponse], Coroutine[Any, Any, object]]


async def prompt_for_pending(answer: Answer, state: State, printer: Printer, prompt: Prompt | None = None) -> bool:
    """Ask about the first pending item, by default on stdin. Returns False if the person leaves it for later."""

    async def on_stdin(question: str) -> str:
        printer.console.print(visible(question), style="bold", end="")
        return await _read_line()

    items = pending_of(state)
    if not items:
        return False
    item = items[0]
    printer.line()
    print_pending(printer, item)
    if prompt is None:
        # What was typed before the question appeared is no answer to it.
        _discard_typed_ahead()
    while True:
        try:
            if (reply := await _reply(item, prompt or on_stdin, printer)) is None:
                return False
            await answer(item.id, reply)
            return True
        except UsageError as error:
            printer.line((str(error), "red"))
        except AlreadyAnswered as error:
            printer.line(str(error))
            return item.id in state.approvals.answers
        except EOFError:
            printer.line()
            return False
        except asyncio.CancelledError:
            printer.line()
            raise


async def _reply(item: Pending, prompt: Prompt, printer: Printer) -> UserResponse | None:
    if item.kind == "question":
        text = await prompt("Your answer (empty for later): ")
        return UserResponse("answered", text) if text else None
    if item.kind == "unknown":
        choice = await _choose(prompt, "Did it take effect?", ("yes", "no", "retry", "later"))
        return {"yes": UserResponse("done"), "no": UserResponse("failed"), "retry": UserResponse("retry")}.get(choice)
    # A rule that names who must approve asks each time.
    standing = () if item.approvers else ("always",)
    if standing:
        printer.line((f"    `always` covers {', '.join(item.scopes)} for this session.", "dim"))
    editing = () if item.tool == "net" or is_install(item) else ("edit",)
    match await _choose(prompt, "Allow it?", ("yes", "no", *standing, *editing, "later")):
        case "yes":
            return UserResponse("approved")
        case "always":
            return UserResponse("approved", standing="session")
        case "no":
            return UserResponse("denied", await prompt("Why, for the model (optional): "))
        case "edit":
            return UserResponse("approved", edit=json_object(await prompt("Arguments to change, as JSON: "), "That"))
    return None


async def _choose(prompt: Prompt, question: str, choices: tuple[str, ...]) -> str:
    """Ask until one of the choices is typed. There is no default, so a stray Enter decides nothing."""
    menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while True:
        typed = (await prompt(f"{question} {menu}: ")).lower()
        if not question.endswith("one of"):
            question += " Type one of"
        if chosen := [choice for choice in choices if typed and choice.startswith(typed)]:
            return chosen[0]


def _discard_typed_ahead() -> None:
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def _read_line() -> str:
    """Read a line of stdin. Unlike `input`, it can be cancelled, for when another process answers first."""
    if sys.platform == "win32":
        import msvcrt

        # An event loop cannot watch a Windows console. So this can be cancelled only until the first key.
        while not msvcrt.kbhit():
            await asyncio.sleep(0.05)
        return input().strip()
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    data = os.read(sys.stdin.fileno(), 65536)
    if not data:
        raise EOFError
    return data.decode(errors="replace").strip()
