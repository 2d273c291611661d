"""`Overrides`: what a user may set for one session, in place of the agent's own settings or on top of them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, field, replace
from pathlib import Path
from typing import Any

from tackroom.core.config.agent import AgentConfig, ContractConfig, Limits, PolicyConfig
from tackroom.core.config.model_settings import ChosenEffort
from tackroom.core.config.rules import Rule
from tackroom.core.frozen import frozen
from tackroom.core.model import Provider


@frozen
class Overrides:
    """A user's settings for one session. None and an empty tuple leave a setting alone.

    Every front end turns its flags, arguments or request body into this, and `config/merge.py` applies it.
    """

    _: KW_ONLY

    # Which agent to load. `trust` first trusts what its manifest grants.
    manifest: Path | None = None
    agent: str | None = None
    trust: bool = False

    # These are fixed when a session starts. The attempts take `models` and `guests` in turn.
    sandbox: str | None = None
    image: str | None = None
    guest: str | None = None
    guest_login: Path | None = None
    read_only: bool = False
    attempts: int | None = None
    models: tuple[str, ...] = ()
    guests: tuple[str, ...] = ()

    # These may also be given when a session resumes. An empty `model` means that the caller needs none.
    model: str | None = None
    effort: ChosenEffort | None = None
    budget: float | None = None
    steps: int | None = None
    time: float | str | None = None
    # On a start these add to the agent's checks. On a resume they replace the session's.
    checks: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    may_change: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()

    # On a resume: the manifest's providers as they are now, and an organisation's policy that has changed.
    providers: Mapping[str, Provider] = field(default_factory=dict)
    organisation: PolicyConfig | None = None

    @property
    def given_limits(self) -> dict[str, Any]:
        limits = {"budget": self.budget, "steps": self.steps, "time": self.time}
        return {name: value for name, value in limits.items() if value is not None}

    def limits(self, before: Limits) -> Limits:
        return replace(before, **self.given_limits)

    def with_limits(self, limits: Limits | None) -> "Overrides":
        """Add the limits that a program has stated. The defaults of `Limits` override nothing."""
        if limits is None:
            return self
        return replace(self, **{name: getattr(limits, name) for name in limits.stated})

    def contract_on_start(self, before: ContractConfig) -> ContractConfig:
        return replace(self.contract_on_resume(before), checks=_union(before.checks, self.checks))

    def contract_on_resume(self, before: ContractConfig) -> ContractConfig:
        return replace(
            before,
            checks=self.checks or before.checks,
            protect=_union(before.protect, self.protect),
            may_change=_union(before.may_change, self.may_change),
        )

    def for_existing_session(self, config: AgentConfig) -> "Overrides":
        """What a start's overrides mean to a session that its key has already begun. `config` has them applied."""
        # Each of several attempts keeps its own model.
        names_model = bool(self.model) and not config.attempts
        return Overrides(
            model=config.model if names_model else None,
            effort=self.effort,
            budget=self.budget,
            steps=self.steps,
            time=self.time,
            checks=config.contract.checks if self.checks else (),
            protect=self.protect,
            may_change=self.may_change,
            rules=self.rules,
        )


NO_OVERRIDES = Overrides()


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(first + second))
