"""Merging and checking the model settings with which each of a session's models is asked."""

import json
from dataclasses import replace

from tackroom.core.config.agent import AgentConfig, with_settings
from tackroom.core.config.model_settings import ChosenEffort, GivenSettings, ModelSettings, as_settings, with_effort
from tackroom.core.errors import UsageError
from tackroom.core.model import Model, ModelBackend
from tackroom.models import check_settings


def effective_settings(config: AgentConfig, model: Model | ModelBackend, chosen: ChosenEffort | None) -> ModelSettings:
    """The agent's settings, overlaid by the `Model`'s own, overlaid by the effort that a person chose."""
    settings = config.settings
    name = model.name if isinstance(model, Model) else model.info.name
    if name.partition(":")[0] != config.extra_body_for:
        settings = replace(settings, extra_body={})
    if isinstance(model, Model):
        settings = settings.overlaid(as_journalled(model.settings))
    return with_effort(settings, chosen)


def require_supported_settings(config: AgentConfig, chosen: ChosenEffort | None) -> None:
    """Refuse a setting that the agent's model or a fallback is known not to take. It needs no key."""
    require_no_guest(config, with_effort(config.settings, chosen))
    for name in filter(None, (config.model, *config.fallback)):
        check_settings(name, config.providers, effective_settings(config, Model(name), chosen))


def as_journalled(given: GivenSettings) -> ModelSettings:
    """A copy that the journal gives back unchanged, so that a request can be rebuilt from it byte for byte."""
    settings = as_settings(given)
    return replace(
        settings,
        temperature=_as_float(settings.temperature),
        top_p=_as_float(settings.top_p),
        extra_body=json.loads(json.dumps(settings.extra_body)),
    )


def _as_float(number: float | None) -> float | None:
    return None if number is None else float(number)


def with_added_settings(config: AgentConfig, added: ModelSettings) -> AgentConfig:
    """Overlay settings. An added `extra_body` is for the present model, so another provider's fields are dropped."""
    if not added.extra_body:
        return replace(config, settings=config.settings.overlaid(added))
    own = effective_settings(config, Model(config.model), None)
    return with_settings(config, own.overlaid(added))


def with_parents_model(child: AgentConfig, parent: AgentConfig, model: str) -> AgentConfig:
    """Give a subagent that names no model its parent's, with the settings that it does not state itself."""
    return replace(
        child,
        model=model,
        fallback=parent.fallback,
        settings=parent.settings.overlaid(child.settings),
        extra_body_for=parent.extra_body_for,
    )


def inherited_effort(child: AgentConfig, chosen: ChosenEffort | None) -> ChosenEffort | None:
    """The effort that a person chose, if it applies: to subagents with neither a model nor an effort of their own."""
    if child.model or child.settings.effort:
        return None
    return chosen


def require_no_guest(config: AgentConfig, settings: ModelSettings) -> None:
    if config.guest and settings:
        raise UsageError(
            f"The guest {config.guest.name} writes its own requests, so it cannot be given "
            f"{', '.join(settings.stated)}. Leave that out, and use the guest's own configuration."
        )
