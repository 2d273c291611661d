"""The only way to a model: reserve, ask, settle. Every attempt is journalled and metered by itself."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from tackroom.core.errors import ModelError
from tackroom.core.frozen import frozen
from tackroom.core.messages import Message
from tackroom.core.model import BODY_VERSION, ModelInfo, ModelRequest, Prompt, Purpose, Reply
from tackroom.core.settings import DEFAULT_SETTINGS
from tackroom.journal.events import Event, Halted, RequestFailed, RequestStarted
from tackroom.journal.ledger import OverBudget
from tackroom.steps.metering import PromptSize, prompt_size, reserve, unmeasured
from tackroom.steps.retrying import Retries, wait_to_retry
from tackroom.steps.run import Run

_SMALL_CAP = 1024

# The events that record a reply and its cost.
Settle = Callable[[Reply, float | None], list[Event]]
# The model to ask, its limits for this one request, and how large the request is.
Shape = tuple[str, ModelInfo, PromptSize]


class TooLong(Exception):
    """The provider refused a request for its size. The model's window has been lowered to below it."""


@frozen
class Aside:
    """A request for a summary, in place of the session's own conversation."""

    prompt: Prompt
    messages: tuple[Message, ...]
    max_output: int


async def request(run: Run, settle: Settle, aside: Aside | None = None) -> bool:
    """False: the budget does not hold it, and the session is halted; or this process is leaving."""
    journal = run.journal
    retries = _retries_for(run)
    while started := await start_request(run, lambda: _shape(run, aside), "summary" if aside else "reply"):
        backend = run.models[started.model]
        asked = _model_request(run, started, aside)
        wait = None
        with in_flight(run):
            try:
                await journal.store.sync()
                reply = await backend.ask(asked, (lambda _: None) if aside else run.on_text)
                await journal.append(*settle(reply, cost_of(reply, backend.info)))
                return True
            except ModelError as error:
                failed = failure_of(error, started)
                if error.fault == "overflow":
                    await _overflowed(run, started, failed, aside)
                elif (wait := retries.delay_after(error)) is not None:
                    await journal.append(replace(failed, retry_in=wait))
                elif fallback := _next_model(run, started.model):
                    await journal.append(replace(failed, fallback=fallback))
                    retries = _retries_for(run)
                else:
                    await journal.append(failed)
                    raise
        if not await wait_to_retry(wait or 0, run.leaving):
            break
    return False


def _model_request(run: Run, started: RequestStarted, aside: Aside | None) -> ModelRequest:
    asked = run.state.model_request(started)
    if aside:
        return replace(asked, prompt=aside.prompt, messages=aside.messages)
    return replace(asked, on_thought=run.on_thought)


@contextmanager
def in_flight(run: Run) -> Iterator[None]:
    """From a reservation until it has settled."""
    run.flights.add(flight := asyncio.Event())
    try:
        yield
    finally:
        run.flights.remove(flight)
        flight.set()


def cost_of(reply: Reply, info: ModelInfo) -> float | None:
    return info.price.cost(reply.usage) if info.price else None


def failure_of(error: ModelError, started: RequestStarted) -> RequestFailed:
    return RequestFailed(str(error), started.reserved if error.billable else 0.0, fault=error.fault)


async def _overflowed(run: Run, started: RequestStarted, failed: RequestFailed, aside: Aside | None) -> None:
    if run.window is None and started.max_output > _SMALL_CAP:
        # Some servers count the output cap against their window, and we do not know this one's.
        run.output_caps[started.model] = max(started.max_output // 4, _SMALL_CAP)
        await run.journal.append(replace(failed, retry_in=0))
        return
    await run.journal.append(failed)
    refused = _size(run, aside).likely + started.max_output
    run.windows[started.model] = min(run.window or refused, refused) * 4 // 5
    run.output_caps.pop(started.model, None)
    raise TooLong(failed.error)


def _size(run: Run, aside: Aside | None) -> PromptSize:
    return unmeasured(aside.prompt, aside.messages) if aside else prompt_size(run.state, run.model)


def _shape(run: Run, aside: Aside | None) -> Shape:
    info = run.models[run.model].info
    cap = min(run.output_caps.get(run.model, info.max_output), aside.max_output if aside else info.max_output)
    if (cap, run.window) != (info.max_output, info.context_window):
        info = replace(info, max_output=cap, context_window=run.window)
    return run.model, info, _size(run, aside)


async def start_request(run: Run, shape: Callable[[], Shape], purpose: Purpose = "reply") -> RequestStarted | None:
    """Reserve for one attempt, or halt the session if the budget does not hold it.

    The caller syncs before it sends: after a power cut, money that may be gone must still count as gone.
    """
    state, journal = run.state, run.journal
    while True:
        seen, (model, info, size) = journal.head, shape()
        plan = reserve(info, size, await journal.store.ledger.left(state))
        if run.flights and plan != reserve(info, size, float("inf")):
            # Most of a reservation comes back when it settles, so this request need not make do with less.
            await next(iter(run.flights)).wait()
            continue
        if plan is None:
            await journal.append(Halted("budget"))
            return None
        with_schema = purpose == "reply" and state.config.contract.output is not None and not state.config.guest
        started = RequestStarted(
            model, *plan, purpose, info.in_dialect, with_schema=with_schema, body_version=BODY_VERSION
        )
        settings = run.settings.get(model, DEFAULT_SETTINGS)
        if settings != state.last_settings:
            started = replace(started, settings=settings)
        try:
            # A message that came meanwhile would make the request larger than what was reserved for.
            if await journal.append(started, only_after=seen):
                return started
        except OverBudget:
            # Another session of the tree reserved first. Plan again with what is left now.
            await asyncio.sleep(0)


def _retries_for(run: Run) -> Retries:
    return Retries(has_fallback=_next_model(run, run.model) is not None)


def _next_model(run: Run, failed: str) -> str | None:
    order = list(run.models)
    return next(iter(order[order.index(failed) + 1 :]), None)
