"""What may be changed about a session when it goes on."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any

from tackroom.core.config.agent import ContractConfig, Limits, PolicyConfig
from tackroom.core.config.model_settings import ChosenEffort
from tackroom.core.config.rules import Rule
from tackroom.core.frozen import frozen
from tackroom.core.model import Provider


@frozen
class Changes:
    """What a person may change when a session goes on. `checks` replace the old; the other lists add."""

    model: str | None = None
    budget: float | None = None
    steps: int | None = None
    time: float | str | None = None
    checks: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    protect: tuple[str, ...] = ()
    providers: Mapping[str, Provider] = field(default_factory=dict)
    organisation: PolicyConfig | None = None
    may_change: tuple[str, ...] = ()
    effort: ChosenEffort | None = None

    def limits(self, before: Limits) -> Limits:
        given = {"budget": self.budget, "steps": self.steps, "time": self.time}
        changed: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        return replace(before, **changed)

    def contract(self, before: ContractConfig) -> ContractConfig:
        protect = tuple(dict.fromkeys(before.protect + self.protect))
        may_change = tuple(dict.fromkeys(before.may_change + self.may_change))
        return replace(before, checks=self.checks or before.checks, protect=protect, may_change=may_change)


NO_CHANGES = Changes()
