"""What a program may ask of one run of an agent: several attempts, or a read-only session."""

from collections.abc import Sequence
from dataclasses import replace

from tackroom.core.attempts import Attempt
from tackroom.core.config import AgentConfig
from tackroom.core.errors import UsageError, require_types
from tackroom.core.guest import GuestConfig
from tackroom.sessions.assembly import Recipe
from tackroom.sessions.attempts import paired, with_attempts
from tackroom.sessions.model_names import model_name
from tackroom.sessions.read_only import as_read_only


def with_run_options(
    recipe: Recipe, count: int, models: Sequence[str], guests: Sequence[str], read_only: bool
) -> Recipe:
    require_types(read_only=(read_only, bool))
    _require_names(models=models, guests=guests)
    config = as_read_only(recipe.config) if read_only else recipe.config
    pairs = paired(count, models, guests)
    if len(pairs) == 1 and (models or guests):
        raise UsageError("models= and guests= are for several attempts. Add attempts=, or set them on the Agent.")
    attempts = [
        Attempt(config.model if model is None else model_name(model, config), _guest(config, guest))
        for model, guest in pairs
    ]
    return replace(recipe, config=with_attempts(config, attempts))


def _require_names(**arguments: Sequence[str]) -> None:
    """Any process may have to go on with an attempt, and only a name means the same in all of them."""
    for argument, given in arguments.items():
        if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
            raise UsageError(f"{argument}= takes a list of names. Give any other setting to the Agent itself.")


def _guest(config: AgentConfig, name: str | None) -> GuestConfig | None:
    if name is None:
        return config.guest
    from tackroom.manifest.guests import guest_given
    from tackroom.sessions.configure import NO_GUEST

    return None if name == NO_GUEST else guest_given(name, "guests=")
