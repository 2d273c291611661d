"""Metered model requests, the only way to a model: reserve the cost, ask, and settle, with retries and fallbacks.

Every attempt is journalled and metered by itself.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from tackroom.core.config.model_settings import DEFAULT_SETTINGS
from tackroom.core.errors import ModelError
from tackroom.core.frozen import frozen
from tackroom.core.messages import AssistantMessage, Message
from tackroom.core.model import (
    BODY_VERSION,
    BYTES_PER_TOKEN,
    ModelInfo,
    Prompt,
    Purpose,
    Reply,
    messages_bytes,
    prompt_bytes,
)
from tackroom.journal.delta_writer import DeltaWriter
from tackroom.journal.events import Event, Halted, RequestFailed, RequestStarted
from tackroom.journal.state.session import State
from tackroom.journal.storage.deltas import DeltaKind
from tackroom.journal.storage.ledger import ORGANISATION_BUDGET_RAN_OUT, OverBudget
from tackroom.steps.retries import RetryPolicy, wait_to_retry
from tackroom.steps.run import Run

# What providers add where there are tools.
PREAMBLE = 600
# A reply with less room than this could do nothing useful.
SMALLEST_OUTPUT = 128
_SMALL_OUTPUT_CAP = 1024
# The events that record a reply and its cost.
Settle = Callable[[Reply, float | None], list[Event]]


@frozen
class PromptSize:
    """The size of a prompt: tokens that the provider has counted, and bytes that it has not."""

    counted: int
    uncounted_bytes: int

    @property
    def at_most(self) -> int:
        return self.counted + self.uncounted_bytes

    @property
    def likely(self) -> int:
        return self.counted + self.uncounted_bytes // BYTES_PER_TOKEN


def prompt_size(state: State, model: str) -> PromptSize:
    if state.requests.measured and state.requests.last_model == model and not state.requests.measured[0].estimated:
        usage, count = state.requests.measured
        # Reasoning that was never shown can come back as input, so the last output counts beside its own bytes.
        return PromptSize(usage.input_tokens + usage.output_tokens, messages_bytes(state.conversation.messages[count:]))
    return unmeasured(state.prompt, state.conversation.messages)


def unmeasured(prompt: Prompt, messages: Sequence[Message]) -> PromptSize:
    return PromptSize(0, PREAMBLE + prompt_bytes(prompt) + messages_bytes(messages))


def reserve(info: ModelInfo, size: PromptSize, left: float) -> tuple[int, float | None] | None:
    """The output cap, lowered to what the context window and the budget still hold, and the highest possible cost."""
    cap = info.max_output
    if info.context_window:
        cap = min(cap, max(info.context_window - size.likely, SMALLEST_OUTPUT * 4))
    if info.price is None:
        return cap, None
    per_input, per_output = info.price.dearest(size.at_most)
    room = left - size.at_most * per_input
    if room < min(cap, SMALLEST_OUTPUT) * per_output:
        return None
    if room < cap * per_output:
        cap = int(room / per_output)
    return cap, size.at_most * per_input + cap * per_output


# The model to ask, its limits for this one request, and how large the request is.
RequestShape = tuple[str, ModelInfo, PromptSize]


class ContextOverflow(Exception):
    """The provider refused a request for its size. The model's context window has been lowered to below it."""


@frozen
class SummaryRequest:
    """A request for a summary, in place of the session's own conversation."""

    prompt: Prompt
    messages: tuple[Message, ...]
    max_output: int


async def request(run: Run, settle: Settle, summary: SummaryRequest | None = None) -> bool:
    """Make one request, with its retries and fallbacks, and record the reply.

    Returns False if the budget does not hold it, which halts the session, or if this process is shutting down.
    """
    journal = run.journal
    retries = _retries_for(run)
    while started := await start_request(run, lambda: _shape(run, summary), "summary" if summary else "reply"):
        wait = None
        with in_flight(run):
            try:
                await _ask(run, started, settle, summary)
                return True
            except ModelError as error:
                failed = failure_of(error, started)
                if error.fault == "overflow":
                    await _overflowed(run, started, failed, summary)
                elif (wait := retries.delay_after(error)) is not None:
                    await journal.append(replace(failed, retry_in=wait))
                elif fallback := _next_model(run, started.model):
                    await journal.append(replace(failed, fallback=fallback))
                    retries = _retries_for(run)
                else:
                    await journal.append(failed)
                    raise
        if not await wait_to_retry(wait or 0, run.is_shutting_down):
            break
    return False


async def _ask(run: Run, started: RequestStarted, settle: Settle, summary: SummaryRequest | None) -> None:
    """Make one attempt, pass its deltas on, and record its reply."""
    journal = run.journal
    backend = run.models[started.model]
    writer = DeltaWriter(journal.store.deltas, run.state.id, run.state.requests.place)

    def on_delta(kind: DeltaKind, listener: Callable[[str], None] | None, text: str) -> None:
        if run.stores_deltas:
            writer.add(kind, text)
        if listener:
            listener(text)

    asked = run.state.model_request(started)
    if summary:
        asked = replace(asked, prompt=summary.prompt, messages=summary.messages)
    elif run.on_thought or run.stores_deltas:
        asked = replace(asked, on_thought=partial(on_delta, "reasoning", run.on_thought))
    await journal.store.sync()
    async with writer:
        reply = await backend.ask(asked, (lambda _: None) if summary else partial(on_delta, "text", run.on_text))
        await writer.finish()
    await journal.append(*settle(reply, cost_of(reply, backend.info)))
    await writer.compact(AssistantMessage(reply.parts).text)


@contextmanager
def in_flight(run: Run) -> Iterator[None]:
    """Count a request as in flight, from its reservation until it has settled."""
    settled = asyncio.Event()
    run.requests_in_flight.add(settled)
    try:
        yield
    finally:
        run.requests_in_flight.remove(settled)
        settled.set()


def cost_of(reply: Reply, info: ModelInfo) -> float | None:
    return info.price.cost(reply.usage) if info.price else None


def failure_of(error: ModelError, started: RequestStarted) -> RequestFailed:
    return RequestFailed(str(error), started.reserved if error.billable else 0.0, fault=error.fault)


async def _overflowed(run: Run, started: RequestStarted, failed: RequestFailed, summary: SummaryRequest | None) -> None:
    if run.window is None and started.max_output > _SMALL_OUTPUT_CAP:
        # Some servers count the output cap against their window, and we do not know this one's.
        run.output_caps[started.model] = max(started.max_output // 4, _SMALL_OUTPUT_CAP)
        await run.journal.append(replace(failed, retry_in=0))
        return
    await run.journal.append(failed)
    refused = _size(run, summary).likely + started.max_output
    run.windows[started.model] = min(run.window or refused, refused) * 4 // 5
    run.output_caps.pop(started.model, None)
    raise ContextOverflow(failed.error)


def _size(run: Run, summary: SummaryRequest | None) -> PromptSize:
    return unmeasured(summary.prompt, summary.messages) if summary else prompt_size(run.state, run.model)


def _shape(run: Run, summary: SummaryRequest | None) -> RequestShape:
    info = run.models[run.model].info
    cap = min(run.output_caps.get(run.model, info.max_output), summary.max_output if summary else info.max_output)
    if (cap, run.window) != (info.max_output, info.context_window):
        info = replace(info, max_output=cap, context_window=run.window)
    return run.model, info, _size(run, summary)


async def start_request(
    run: Run, shape: Callable[[], RequestShape], purpose: Purpose = "reply"
) -> RequestStarted | None:
    """Reserve for one attempt, or halt the session if the budget does not hold it.

    The caller syncs before it sends: after a power cut, money that may be gone must still count as gone.
    """
    state = run.state
    journal = run.journal
    while True:
        seen = journal.head
        model, info, size = shape()
        plan = reserve(info, size, await journal.store.ledger.left(state))
        if run.requests_in_flight and plan != reserve(info, size, float("inf")):
            # Most of a reservation comes back when it settles, so this request need not make do with less.
            await next(iter(run.requests_in_flight)).wait()
            continue
        if plan is None:
            fits_own = reserve(info, size, await journal.store.ledger.left_in((state.id, *state.ancestors)))
            detail = ORGANISATION_BUDGET_RAN_OUT if fits_own and state.config.served else ""
            await journal.append(Halted("budget", detail))
            return None
        with_schema = purpose == "reply" and state.config.contract.output is not None and not state.config.guest
        max_output, reserved = plan
        started = RequestStarted(
            model=model,
            max_output=max_output,
            reserved=reserved,
            purpose=purpose,
            in_dialect=info.in_dialect,
            with_schema=with_schema,
            body_version=BODY_VERSION,
        )
        settings = run.settings.get(model, DEFAULT_SETTINGS)
        if settings != state.requests.last_settings:
            started = replace(started, settings=settings)
        try:
            # A message that came meanwhile would make the request larger than what was reserved for.
            if await journal.append(started, only_after=seen):
                return started
        except OverBudget:
            # Another session of the tree reserved first. Plan again with what is left now.
            await asyncio.sleep(0)


def _retries_for(run: Run) -> RetryPolicy:
    return RetryPolicy(has_fallback=_next_model(run, run.model) is not None)


def _next_model(run: Run, failed: str) -> str | None:
    order = list(run.models)
    return next(iter(order[order.index(failed) + 1 :]), None)
