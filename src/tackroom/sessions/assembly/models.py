"""Opening a session's models, each with its settings."""

import os
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tackroom.config.model_settings import effective_settings, inherited_effort, require_no_guest, with_parents_model
from tackroom.core.config.agent import AgentConfig, attempt_config
from tackroom.core.config.model_settings import ChosenEffort, ModelSettings
from tackroom.core.errors import UsageError
from tackroom.core.model import Converse, Model, ModelBackend, ModelInfo
from tackroom.harness.standard import StandardHarness
from tackroom.models import open_model
from tackroom.models.local.catalog import is_embedded, is_tiny
from tackroom.sessions.assembly.spec import AgentSpec

if TYPE_CHECKING:
    from tackroom.models.wire.relay import GuestRelay


class SessionModels:
    """A session's open models.

    `backends` are in the order in which they are tried. A guest has a `relay` instead. `stack` closes them all.
    """

    def __init__(self, spec: AgentSpec, variables: Mapping[str, str], stack: AsyncExitStack, *, progress: bool) -> None:
        self._spec = spec
        self._variables = variables
        self._stack = stack
        self._progress = progress
        self.backends: dict[str, ModelBackend] = {}
        self.settings: dict[str, ModelSettings] = {}
        self.relay: GuestRelay | None = None

    def open(self, first: str, effort: ChosenEffort | None, *, budgeted: bool) -> None:
        """Open every model, so that a missing key or price, or an unsupported setting, is found before any spend."""
        spec = self._spec
        config = spec.config
        if config.attempts:
            for attempt in config.attempts:
                self._open_own(attempt_config(config, attempt), effort, budgeted)
        else:
            self._open_own(replace(config, model=first), effort, budgeted)
        for name, member in config.team.items():
            if member.model:
                self._try_models(member, spec.team.get(name, spec), None, budgeted)
            elif member.settings and first:
                inheriting = with_parents_model(member, config, first)
                self._try_models(inheriting, spec, inherited_effort(member, effort), budgeted)

    def _open_own(self, config: AgentConfig, effort: ChosenEffort | None, budgeted: bool) -> None:
        if config.guest:
            self.relay = self._open_relay(config, self._spec, effort, budgeted)
            return
        for name in filter(None, (config.model, *config.fallback)):
            if name not in self.backends:
                model = self._spec.model_called(name)
                self.settings[name] = effective_settings(config, model, effort)
                self.backends[name] = self._open_model(
                    name, model, settings=self.settings[name], config=config, budgeted=budgeted
                )

    def _try_models(self, member: AgentConfig, spec: AgentSpec, effort: ChosenEffort | None, budgeted: bool) -> None:
        """Check that a subagent's models open. It opens them again in its own session."""
        if member.guest:
            self._open_relay(member, spec, effort, budgeted)
            return
        # A subagent has its parent's providers too.
        member = replace(member, providers={**member.providers, **self._spec.config.providers})
        for name in filter(None, (member.model, *member.fallback)):
            model = spec.model_called(name)
            self._open_model(
                name, model, settings=effective_settings(member, model, effort), config=member, budgeted=budgeted
            )

    def _open_model(
        self, name: str, given: Model | ModelBackend, settings: ModelSettings, config: AgentConfig, budgeted: bool
    ) -> ModelBackend:
        if isinstance(given, Model):
            model = replace(given, settings=settings)
            keys = self._variables
            given = open_model(
                model,
                config.providers,
                os.environ,
                progress=self._progress,
                keys=keys,
                converse=converse_for(model.name),
            )
            self._stack.push_async_callback(given.close)
        _require_price(name, given.info, budgeted)
        return given

    def _open_relay(
        self, config: AgentConfig, spec: AgentSpec, effort: ChosenEffort | None, budgeted: bool
    ) -> "GuestRelay | None":
        from tackroom.sessions.assembly.guests import open_relay

        model = spec.model_called(config.model)
        require_no_guest(config, effective_settings(config, model, effort))
        if relay := open_relay(config, model, self._variables):
            self._stack.push_async_callback(relay.close)
            _require_price(config.model, relay.info, budgeted)
        return relay


def _require_price(name: str, info: ModelInfo, budgeted: bool) -> None:
    if budgeted and info.price is None:
        cause = f" with `{info.unpriced_field}` in `extra_body`" if info.unpriced_field else ""
        raise UsageError(
            f"A budget cannot hold for {name}, whose price is unknown{cause}. State it in USD per million tokens: "
            "`price: {input: 0.20, output: 0.60}` on a provider in tackroom.yaml, or "
            "Model(..., price=Price(0.20, 0.60)) in Python."
        )


def harness_for(model: str) -> type[StandardHarness]:
    """The built-in harness for an agent's model. A hosted one reads files itself, and the tiny one cannot use them."""
    if not is_embedded(model) or is_tiny(model):
        return StandardHarness

    from tackroom.harness.small.harness import SmallModelHarness

    return SmallModelHarness


def converse_for(model: str) -> Converse | None:
    """How an embedded model is asked. It needs that under any harness, and also as another model's fallback."""
    if not is_embedded(model):
        return None

    from tackroom.harness.small.replies import converse

    return partial(converse, tiny=is_tiny(model))
