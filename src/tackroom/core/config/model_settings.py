"""Model settings: reasoning effort, thinking budget and sampling parameters."""

import json
from collections.abc import Mapping
from dataclasses import field, fields, replace
from typing import Any, Literal, get_args

from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)

# Every provider that takes a budget for thinking takes one of this size.
SMALLEST_THINKING = 1024
_LARGEST_EXTRA_BODY = 64 * 1024
# `default` sends no effort at all, which is the only way on to a model that takes none.
ChosenEffort = Literal[Effort, "default"]
CHOICES: tuple[ChosenEffort, ...] = (*EFFORTS, "default")


@frozen
class ModelSettings:
    """Settings of a model's requests. What is None is left to the model's default.

    `thinking` turns reasoning on or off, or gives it a budget in tokens. `extra_body` holds more fields for the body of
    each request, as the provider's API names them.
    """

    effort: Effort | None = None
    temperature: float | None = None
    top_p: float | None = None
    thinking: bool | int | None = None
    extra_body: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.effort is not None and self.effort not in EFFORTS:
            raise UsageError(f"There is no effort called {self.effort!r}. {did_you_mean(str(self.effort), EFFORTS)}")
        _require_number("temperature", self.temperature, highest=2)
        _require_number("top_p", self.top_p, highest=1)
        _require_thinking(self.thinking)
        _require_json_object(self.extra_body)

    def __bool__(self) -> bool:
        return bool(self.stated)

    @property
    def stated(self) -> dict[str, Any]:
        """The settings that are not left to the default, by name."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if value is not None and value != {}}

    def overlaid(self, other: "ModelSettings") -> "ModelSettings":
        """These settings, with each one that `other` states in its place."""
        extra_body = self.extra_body | other.extra_body
        return replace(replace(self, **other.stated), extra_body=extra_body)


GivenSettings = ModelSettings | Mapping[str, Any] | None


def as_settings(given: GivenSettings) -> ModelSettings:
    """Convert and validate a program's settings, which may be a mapping with the keys of a manifest."""
    if given is None:
        return ModelSettings()
    if isinstance(given, ModelSettings):
        return given
    if not isinstance(given, Mapping):
        raise UsageError(f"{given!r} is not a model's settings. Write them like settings={{'effort': 'high'}}.")
    known = [each.name for each in fields(ModelSettings)]
    for name in given:
        if name not in known:
            raise UsageError(
                f"There is no setting called {name!r}. {did_you_mean(str(name), known)} "
                "A field of the provider's own goes under `extra_body`."
            )
    return ModelSettings(**given)


def _require_number(name: str, value: object, *, highest: float) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= highest:
        raise UsageError(f"A {name} of {value!r} is not possible. Give a number from 0 to {highest}.")


def _require_thinking(value: object) -> None:
    if value is None or isinstance(value, bool) or (isinstance(value, int) and value >= SMALLEST_THINKING):
        return
    raise UsageError(
        f"`thinking` cannot be {value!r}. Give true, false, or a budget of {SMALLEST_THINKING:,} tokens or more."
    )


def _require_json_object(value: object) -> None:
    if not isinstance(value, dict):
        raise UsageError(f"`extra_body` must map the names of fields to their values, and {value!r} does not.")
    try:
        size = len(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"`extra_body` must hold only what JSON can: {error}.") from None
    if size > _LARGEST_EXTRA_BODY:
        raise UsageError(f"`extra_body` has {size:,} bytes, and may have {_LARGEST_EXTRA_BODY:,}. Shorten it.")


def parse_effort(text: str) -> ChosenEffort:
    word = str(text).strip().lower()
    for choice in CHOICES:
        if word == choice:
            return choice
    raise UsageError(f"There is no effort called {text!r}. {did_you_mean(word, CHOICES)}")


def with_effort(settings: ModelSettings, chosen: ChosenEffort | None) -> ModelSettings:
    if chosen is None:
        return settings
    if chosen == "default":
        return replace(settings, effort=None)
    return replace(settings, effort=chosen)


# It comes last, since making one runs the checks above.
DEFAULT_SETTINGS = ModelSettings()
