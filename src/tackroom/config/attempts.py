"""The settings of a session that makes several attempts at its task."""

from collections.abc import Sequence
from dataclasses import replace

from tackroom.config.lint import lint_guest
from tackroom.core.attempts import MAX_ATTEMPTS, Attempt
from tackroom.core.config.agent import AgentConfig, attempt_config
from tackroom.core.errors import UsageError


def paired(count: int | None, models: Sequence[str], guests: Sequence[str]) -> list[tuple[str | None, str | None]]:
    """Each attempt's model and guest. Both lists are taken in turn, and None stands for the agent's own."""
    if count is not None and (type(count) is not int or not 1 <= count <= MAX_ATTEMPTS):
        raise UsageError(f"{count!r} attempts are not possible. Give a whole number from 1 to {MAX_ATTEMPTS}.")
    for what, given in (("models", models), ("guests", guests)):
        if len(given) > MAX_ATTEMPTS:
            raise UsageError(f"There are {len(given)} {what}, and at most {MAX_ATTEMPTS} attempts. Name fewer.")
        if len(given) > (count or 1):
            raise UsageError(
                f"There are {len(given)} {what}, and each needs an attempt of its own. Name fewer, or ask for "
                f"{len(given)} attempts: --attempts {len(given)}, or attempts={len(given)} in Python and the API."
            )
    if len(models) > 1 and len(guests) > 1 and len(models) != len(guests):
        raise UsageError(
            f"{len(models)} models cannot be paired with {len(guests)} guests. Name as many of each, in the same "
            "order, or one model or guest for all attempts."
        )
    return [(_round_robin(models, index), _round_robin(guests, index)) for index in range(count or 1)]


def _round_robin(names: Sequence[str], index: int) -> str | None:
    return names[index % len(names)] if names else None


def with_attempts(config: AgentConfig, attempts: Sequence[Attempt]) -> AgentConfig:
    """The settings of the root session. With only one attempt, it is a session like any other."""
    if len(attempts) == 1:
        return attempt_config(config, attempts[0])
    if config.read_only:
        raise UsageError(
            "A read-only session changes nothing, so its attempts could not be compared. Leave one of the two out."
        )
    for attempt in attempts:
        lint_guest(attempt_config(config, attempt), attempt.model)
    return replace(config, attempts=tuple(attempts))
