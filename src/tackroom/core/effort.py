"""The reasoning effort that a person chooses for a session, in place of its agent's."""

from dataclasses import replace
from typing import Literal

from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.settings import EFFORTS, Effort, ModelSettings

# `default` sends no effort at all, which is the only way on to a model that takes none.
ChosenEffort = Literal[Effort, "default"]
CHOICES: tuple[ChosenEffort, ...] = (*EFFORTS, "default")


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
