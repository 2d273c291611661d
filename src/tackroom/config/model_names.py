"""Resolving which model a session uses, to a name that means the same from any directory."""

import os
from collections.abc import Callable
from pathlib import Path

from tackroom.core.config.agent import AgentConfig
from tackroom.core.config.guest import GuestConfig
from tackroom.core.errors import UsageError
from tackroom.core.model import Model, ModelBackend
from tackroom.models import PRESETS, check_model_name, describe_choices, model_from_environment


class NoModel(UsageError):
    """Nothing says which model to use."""


def default_model(on_note: Callable[[str], None], guest: GuestConfig | None = None) -> str:
    if guest and (login := guest.granted_login):
        return f"{login.provider}:{PRESETS[login.provider].default_model}"
    if (found := model_from_environment(os.environ, guest.speaks if guest else ())) is None:
        if guest:
            fitting = " or ".join(guest.speaks) or "HTTP"
            raise UsageError(f"The guest {guest.name} needs a model that speaks {fitting}. Give --model, and its key.")
        raise NoModel(describe_choices())
    on_note(f"Using {found[0]}, because {found[1]}.")
    return with_absolute_path(found[0], Path.cwd())


def model_path(model: str, directory: Path) -> Path | None:
    """The file or directory that a scripted or local model's name refers to, if any."""
    provider, _, rest = model.partition(":")
    if not rest or provider not in ("scripted", "local"):
        return None
    path = (directory / os.path.expanduser(rest)).resolve()
    return path if provider == "scripted" or (rest != "tiny" and path.is_dir()) else None


def with_absolute_path(model: str, directory: Path) -> str:
    """The name with its path made absolute, so that the session resumes from any directory."""
    path = model_path(model.strip(), directory)
    return f"{model.strip().partition(':')[0]}:{path}" if path else model.strip()


def model_name(model: str | Model | ModelBackend, config: AgentConfig) -> str:
    if isinstance(model, str | Model):
        name = with_absolute_path(model if isinstance(model, str) else model.name, Path.cwd())
        check_model_name(name, config.providers)
        return name
    if not hasattr(model, "ask"):
        raise UsageError(f"{model!r} is not a model. Give a name such as 'anthropic:NAME', or a Model.")
    return model.info.name


def named_or_own(config: AgentConfig, name: str | None) -> str:
    """The model that a program has named for one run, or else the agent's own."""
    return config.model if name is None else model_name(name, config)
