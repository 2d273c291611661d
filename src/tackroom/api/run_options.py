"""What a program may ask of one run of an agent: several attempts, or a read-only session."""

from collections.abc import Sequence
from dataclasses import replace

from tackroom.config.attempts import paired, with_attempts
from tackroom.config.model_names import model_name
from tackroom.config.read_only import as_read_only
from tackroom.core.attempts import Attempt
from tackroom.core.config.agent import AgentConfig
from tackroom.core.config.guest import GuestConfig
from tackroom.core.errors import UsageError, require_types
from tackroom.sessions.assembly.spec import AgentSpec


def with_run_options(
    spec: AgentSpec, count: int, models: Sequence[str], guests: Sequence[str], read_only: bool
) -> AgentSpec:
    require_types(read_only=(read_only, bool))
    _require_names(models=models, guests=guests)
    config = as_read_only(spec.config) if read_only else spec.config
    pairs = paired(count, models, guests)
    if len(pairs) == 1 and (models or guests):
        raise UsageError("models= and guests= are for several attempts. Add attempts=, or set them on the Agent.")
    attempts = [
        Attempt(config.model if model is None else model_name(model, config), _guest(config, guest))
        for model, guest in pairs
    ]
    return replace(spec, config=with_attempts(config, attempts))


def _require_names(**arguments: Sequence[str]) -> None:
    """Any process may have to go on with an attempt, and only a name means the same in all of them."""
    for argument, given in arguments.items():
        if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
            raise UsageError(f"{argument}= takes a list of names. Give any other setting to the Agent itself.")


def _guest(config: AgentConfig, name: str | None) -> GuestConfig | None:
    if name is None:
        return config.guest
    from tackroom.config.load import NO_GUEST
    from tackroom.manifest.guests import guest_given

    return None if name == NO_GUEST else guest_given(name, "guests=")
