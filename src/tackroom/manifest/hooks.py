"""The keys of `hooks`."""

from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field

from tackroom.core.hooks import HookConfig, HookPoint
from tackroom.manifest.values import Duration, Line, Lines, Section, short_for


class HookKeys(Section):
    run: Line = Field(description="A command. It gets the event as JSON on stdin, and vetoes by failing.")
    tools: Lines = Field(default=["*"], description="The tools whose calls it is for.")
    timeout: Duration = Field(default=HookConfig("before_call", "").timeout, description="Taking longer is a veto.")


def _as_hooks(value: Any) -> Any:
    return list(map(short_for("run"), value if isinstance(value, list) else [value]))


_Hooks = Annotated[
    list[HookKeys], BeforeValidator(_as_hooks, json_schema_input_type=list[HookKeys | str] | HookKeys | str)
]


class HooksKeys(Section):
    before_call: _Hooks = Field(default=[], description="A veto denies the call.")
    after_call: _Hooks = Field(default=[], description="A veto withholds the result.")
    before_stop: _Hooks = Field(default=[], description="A veto sends the agent back to work.")

    def hooks(self) -> tuple[HookConfig, ...]:
        return tuple(
            HookConfig(point, keys.run, True, tuple(keys.tools), keys.timeout)
            for point in get_args(HookPoint)
            for keys in getattr(self, point)
        )
