"""The only way to a model: reserve, ask, settle. Every attempt is journalled and metered by itself."""

import asyncio
import random
from dataclasses import replace

from tackroom.core.errors import ModelError
from tackroom.core.ids import call_id
from tackroom.core.messages import Part, ToolCall
from tackroom.core.model import ModelRequest
from tackroom.journal.events import Halted, Replied, RequestFailed, RequestStarted
from tackroom.journal.ledger import OverBudget
from tackroom.steps.metering import prompt_size, reserve
from tackroom.steps.run import Run

RETRIES = 4
FIRST_BACKOFF = 0.5
LONGEST_WAIT = 300.0
_SMALL_CAP = 1024


async def ask_model(run: Run) -> None:
    state, journal = run.state, run.journal
    failures = 0
    while started := await _start(run):
        backend = run.models[started.model]
        request = ModelRequest(state.prompt, state.messages, started.max_output, state.id, state.steps + 1)
        try:
            reply = await backend.ask(request, run.on_text)
        except ModelError as error:
            failed = RequestFailed(str(error), started.reserved if error.billable else 0.0)
            if error.fault == "overflow" and backend.info.context_window is None and started.max_output > _SMALL_CAP:
                # Some servers count the output cap against their window, and we do not know this one's.
                run.output_caps[started.model] = max(started.max_output // 4, _SMALL_CAP)
                await journal.append(replace(failed, retry_in=0))
                continue
            if error.fault == "overflow":
                await journal.append(failed, Halted("context", str(error)))
                return
            if (wait := _backoff(error, failures)) is not None:
                await journal.append(replace(failed, retry_in=wait))
                await asyncio.sleep(wait)
                failures += 1
            elif fallback := _next_model(run, started.model):
                await journal.append(replace(failed, fallback=fallback))
                failures = 0
            else:
                await journal.append(failed)
                raise
        else:
            cost = backend.info.price.cost(reply.usage) if backend.info.price else None
            await journal.append(Replied(_numbered(reply.parts, state.call_count), reply.stop, reply.usage, cost))
            return


async def _start(run: Run) -> RequestStarted | None:
    """Reserve for one attempt, or halt the session if the budget does not hold it."""
    state, journal = run.state, run.journal
    while True:
        model, seen = state.fallback or state.model, journal.head
        info = run.models[model].info
        info = replace(info, max_output=run.output_caps[model]) if model in run.output_caps else info
        plan = reserve(info, prompt_size(state, model), await journal.store.ledger.left(state))
        if plan is None:
            await journal.append(Halted("budget"))
            return None
        started = RequestStarted(model, *plan)
        try:
            # On disk before the request: after a power cut, money that may be gone must still count as gone.
            # A message that came meanwhile would make the request larger than what was reserved for.
            if await journal.append(started, sync=True, only_after=seen):
                return started
        except OverBudget:
            # Another session of the tree reserved first. Plan again with what is left now.
            await asyncio.sleep(0)


def _backoff(error: ModelError, failures: int) -> float | None:
    if not error.retryable or failures >= RETRIES or (error.retry_after or 0) > LONGEST_WAIT:
        return None
    if error.retry_after is not None:
        return error.retry_after
    return round(FIRST_BACKOFF * float(2**failures) * random.uniform(0.75, 1.0), 2)


def _next_model(run: Run, failed: str) -> str | None:
    order = list(run.models)
    return next(iter(order[order.index(failed) + 1 :]), None)


def _numbered(parts: tuple[Part, ...], before: int) -> tuple[Part, ...]:
    numbers = iter(range(before + 1, before + 1 + len(parts)))
    return tuple(replace(part, id=call_id(next(numbers))) if isinstance(part, ToolCall) else part for part in parts)
