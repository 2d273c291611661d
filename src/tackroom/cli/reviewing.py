"""Running a command that changes the user's files, so that a signal leaves them whole."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

import typer

from tackroom.cli import options as o
from tackroom.cli.output import Printer
from tackroom.sessions.recovery import recover_reviews

T = TypeVar("T")


def to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """A signal cancels the work, which then completes or undoes itself. Further signals do not cut that short."""
    heard: list[int] = []

    async def guarded() -> T:
        task = asyncio.current_task()
        assert task

        def stop(number: int) -> None:
            if not heard:
                task.cancel()
            heard.append(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await work

    try:
        return asyncio.run(guarded())
    except asyncio.CancelledError:
        notes: list[str] = []
        o.wait(recover_reviews(o.open_store(recover=False), notes.append))
        Printer(stderr=True).line("\n".join(notes) or "Stopped. Nothing is left half done.")
        raise typer.Exit(128 + heard[0]) from None
