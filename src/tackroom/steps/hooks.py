"""Running a user's hooks. One that fails or hangs has vetoed."""

import asyncio
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from tackroom.core.hooks import Hook, HookConfig, HookEvent, HookPoint, Veto
from tackroom.core.util.units import format_duration
from tackroom.journal.events import Hooked
from tackroom.journal.state.calls import Call
from tackroom.policy.wildcards import wildcard_match
from tackroom.steps.run import Run

TEXT_CHARACTERS = 8000
# How much of a longer text is kept. It leaves room for the line that says what was left out.
KEPT_CHARACTERS = TEXT_CHARACTERS - 100


async def run_hooks(
    run: Run, point: HookPoint, call: Call | None = None, arguments: Mapping[str, Any] | None = None, **facts: Any
) -> Hooked | None:
    """Run the hooks of one point in order, up to the first that vetoes, and return that one's event."""
    state = run.state
    for config, hook in run.hooks:
        if config.point == point and (call is None or any(wildcard_match(call.tool, each) for each in config.tools)):
            plain = to_jsonable_python(arguments or {}, fallback=str)
            event = HookEvent(
                point=point,
                session=state.id,
                agent=state.config.name,
                tool=call.tool if call else None,
                arguments=plain,
                **facts,
            )
            hooked = await _outcome(config, hook, event, call.id if call else None)
            await run.journal.append(hooked)
            if hooked.outcome != "passed":
                return hooked
    return None


async def _outcome(config: HookConfig, hook: Hook, event: HookEvent, call: str | None) -> Hooked:
    try:
        async with asyncio.timeout(config.timeout) as deadline:
            returned = await hook(event)
        # A command that is cancelled returns what it has printed.
        if deadline.expired():
            raise TimeoutError
        if not isinstance(returned, Veto | str | None):
            raise TypeError(f"it returned {returned!r}, and may return only Veto(reason), text or None")
    except Exception as error:
        why = f"{type(error).__name__}: {error}"
        if isinstance(error, TimeoutError):
            why = f"it took over {format_duration(config.timeout)}"
        return Hooked(
            point=config.point,
            name=config.name,
            call=call,
            outcome="failed",
            text=_shortened(f"The hook failed: {why}"),
        )
    if isinstance(returned, Veto):
        return Hooked(
            point=config.point, name=config.name, call=call, outcome="vetoed", text=_shortened(str(returned.reason))
        )
    return Hooked(
        point=config.point, name=config.name, call=call, outcome="passed", text=_shortened((returned or "").strip())
    )


def _shortened(text: str) -> str:
    """Cut the middle out of a long text, as of a command's output, since a conclusion tends to come last."""
    if len(text) <= TEXT_CHARACTERS:
        return text
    half = KEPT_CHARACTERS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out.]\n{text[-half:]}"
