"""Calling async code from blocking code, and blocking code from the event loop."""

import asyncio
import contextvars
import inspect
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from concurrent.futures import wait as wait_for
from functools import partial
from typing import Any, TypeVar

from tackroom.harness.callables import Callee

T = TypeVar("T")
_per_thread = threading.local()
_portals: "weakref.WeakValueDictionary[asyncio.AbstractEventLoop, Portal]" = weakref.WeakValueDictionary()
# An event loop holds its tasks only weakly, and a portal's loop would stop with the thread that it serves.
_background: "dict[asyncio.Task[Any], Portal | None]" = {}


async def invoke(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Call a user's function, plain or async. What it raises ends that call, and not the loop or the process."""
    try:
        return await _invoke(function, arguments, named)
    except SystemExit as error:
        raise RuntimeError(f"it called sys.exit({error.code!r})") from None
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) is None or task.cancelling():
            raise
        raise TimeoutError("something that it waited for was cancelled") from error


def in_order(function: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
    """A user's function as an async one that takes its arguments in order, whichever others a partial has bound."""
    try:
        callee = Callee(function)
    except (TypeError, ValueError):
        return partial(invoke, function)

    async def call(*values: Any) -> Any:
        positional, named = callee.in_order(*values)
        return await invoke(function, *positional, **named)

    return call


async def _invoke(function: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Await an async function, or run a plain one on a thread of its own.

    A pool would let a few slow tools stall every other session, and would keep the process from exiting behind a tool
    that was given up on.
    """
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **named)
    outcome: Future[Any] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function(*arguments, **named))
            except StopIteration as error:
                # A future cannot carry this one, and its waiter would hang.
                outcome.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="tackroom-call", daemon=True).start()
    value = await asyncio.wrap_future(outcome)
    return await value if inspect.isawaitable(value) else value


class Portal:
    """An event loop on a thread of its own, so that a blocking call works whether or not its caller has one."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        _portals[self._loop] = self
        threading.Thread(target=_serve, args=(self._loop,), name="tackroom-loop", daemon=True).start()
        weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop).atexit = False

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        outcome: Future[T] = Future()
        tasks: list[asyncio.Task[None]] = []

        async def run_work() -> None:
            try:
                outcome.set_result(await work)
            except BaseException as error:
                outcome.set_exception(error)

        self._loop.call_soon_threadsafe(lambda: tasks.append(self._loop.create_task(run_work())))
        try:
            wait_for([outcome])
        except KeyboardInterrupt:
            # Let the session record its cancel and end its sandbox. A second Ctrl-C does not wait.
            self._loop.call_soon_threadsafe(lambda: self._loop.call_soon(tasks[0].cancel))
            wait_for([outcome])
            raise
        return outcome.result()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()


def _portal() -> Portal:
    """The calling thread's portal. It is kept, so that a client which an async tool holds stays on one loop."""
    portal: Portal | None = getattr(_per_thread, "portal", None)
    if portal is None or portal.pid != os.getpid():
        portal = Portal()
        _per_thread.portal = portal
    return portal


def in_background(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    """Run the work on this event loop until it ends, whatever becomes of the caller."""
    task = asyncio.create_task(work)
    _background[task] = _portals.get(task.get_loop())
    task.add_done_callback(_background.pop)
    return task


def blocking(work: Coroutine[Any, Any, T]) -> T:
    return _portal().wait(work)


def blocking_iterator(source: AsyncGenerator[T, None]) -> Iterator[T]:
    portal = _portal()

    async def take() -> tuple[T, ...]:
        async for item in source:
            return (item,)
        return ()

    try:
        while taken := portal.wait(take()):
            yield taken[0]
    finally:
        if threading.main_thread().is_alive():
            portal.wait(source.aclose())
