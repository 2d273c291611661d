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
    """Run them in order, up to the first that vetoes, and give that one."""
    state = run.state
    for config, hook in run.hooks:
        if config.point == point and (call is None or any(wildcard_match(call.tool, each) for each in config.tools)):
            plain = to_jsonable_python(arguments or {}, fallback=str)
            event = HookEvent(point, state.id, state.config.name, call.tool if call else None, plain, **facts)
            await run.journal.append(hooked := await _outcome(config, hook, event, call.id if call else None))
            if hooked.outcome != "passed":
                return hooked
    return None


async def _outcome(config: HookConfig, hook: Hook, event: HookEvent, call: str | None) -> Hooked:
    try:
        async with asyncio.timeout(config.timeout) as deadline:
            said = await hook(event)
        # A command that is cancelled returns what it has printed.
        if deadline.expired():
            raise TimeoutError
        if not isinstance(said, Veto | str | None):
            raise TypeError(f"it returned {said!r}, and may return only Veto(reason), text or None")
    except Exception as error:
        why = f"{type(error).__name__}: {error}"
        why = f"it took over {format_duration(config.timeout)}" if isinstance(error, TimeoutError) else why
        return Hooked(config.point, config.name, call, "failed", _shortened(f"The hook failed: {why}"))
    if isinstance(said, Veto):
        return Hooked(config.point, config.name, call, "vetoed", _shortened(str(said.reason)))
    return Hooked(config.point, config.name, call, "passed", _shortened((said or "").strip()))


def _shortened(text: str) -> str:
    """A long text loses its middle, as a command's output does, since a conclusion tends to come last."""
    if len(text) <= TEXT_CHARACTERS:
        return text
    half = KEPT_CHARACTERS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out.]\n{text[-half:]}"
