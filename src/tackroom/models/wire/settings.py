"""Mapping a model's settings to request fields, and rejecting those that the model does not take."""

from collections.abc import Mapping
from typing import Any

from tackroom.core.config.model_settings import EFFORTS, SMALLEST_THINKING, Effort, ModelSettings
from tackroom.core.errors import UsageError
from tackroom.models.dialects import DEFAULT_REASONING
from tackroom.models.endpoint import Endpoint
from tackroom.models.traits import traits_of
from tackroom.models.wire.formats.base import Json, merged
from tackroom.models.wire.formats.fields import reserved_field

# For `thinking: true`, where a server has no switch and has to be told how much.
_DEFAULT_EFFORT: Effort = "medium"
_DEFAULT_BUDGET = 8192


class SettingsMapper:
    """Maps settings to the request fields of one model on one server."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._traits = traits_of(endpoint.base_model)
        self._names = endpoint.dialect.reasoning or DEFAULT_REASONING[endpoint.api]

    def check(self, settings: ModelSettings) -> None:
        """Raise `UsageError` for a setting that the model does not take."""
        problem = self._effort_problem(settings) or self._thinking_problem(settings) or self._sampling_problem(settings)
        if problem:
            raise UsageError(f"{self._endpoint.info.name} {problem}")
        if reason := reserved_field(settings.extra_body):
            raise UsageError(f"`extra_body` cannot set {reason}")
        if settings.effort and _has_path(settings.extra_body, self._names.effort):
            raise UsageError(f"`extra_body` sets `{self._names.effort}`, and so does the effort. Leave one out.")

    def fields(self, settings: ModelSettings, cap: int, *, reasoning_output: bool) -> Json:
        """Return the request fields for these settings.

        With `reasoning_output`, a model that reasons is asked for a summary, and for what must go back to it.
        """
        paths = {name: value for name, value in settings.stated.items() if name in ("temperature", "top_p")}
        if settings.effort not in (None, "none"):
            paths[self._names.effort] = settings.effort
        budget = self._budget(settings, cap)
        if _turned_off(settings) or (budget is not None and budget < SMALLEST_THINKING):
            paths |= self._disable_reasoning()
        elif self._reasons(settings) and (reasoning_output or settings.thinking):
            paths |= self._enable_reasoning(settings, budget, with_summary=reasoning_output)
        if reasoning_output and self._may_encrypt_reasoning():
            paths["include"] = ["reasoning.encrypted_content"]
        return _nested(paths)

    def _reasons(self, settings: ModelSettings) -> bool:
        if _turned_off(settings):
            return False
        if settings.thinking or self._traits.reasons in ("by_default", "always"):
            return True
        # To Claude an effort is how hard to work, whether it reasons or not.
        return settings.effort is not None and self._endpoint.api != "anthropic"

    def _budget(self, settings: ModelSettings, cap: int) -> int | None:
        budget = _stated_budget(settings)
        if settings.thinking is True and self._endpoint.api == "anthropic" and not self._traits.adaptive:
            budget = _DEFAULT_BUDGET
        if budget is None or budget < cap:
            return budget
        # Thinking counts against the cap, which the context window or the budget may have lowered. The reply needs
        # room too.
        return cap * 3 // 4

    def _enable_reasoning(self, settings: ModelSettings, budget: int | None, *, with_summary: bool) -> dict[str, Any]:
        paths = dict(self._names.on)
        if with_summary:
            paths |= self._names.summary
        if budget is not None and self._names.budget:
            paths[self._names.budget] = budget
        elif self._endpoint.api == "anthropic" and self._traits.adaptive:
            paths["thinking.type"] = "adaptive"
        elif self._endpoint.api == "anthropic":
            # Another vendor's model, which reasons by itself. Any `thinking` would need a budget.
            return {}
        elif not self._names.on and settings.effort is None and self._traits.reasons == "on_request":
            paths[self._names.effort] = _DEFAULT_EFFORT
        return paths

    def _disable_reasoning(self) -> Mapping[str, Any]:
        if self._traits.reasons in ("never", "always"):
            return {}
        if self._endpoint.api == "anthropic":
            return {"thinking.type": self._traits.thinking_off}
        return self._names.off or {self._names.effort: "none"}

    def _may_encrypt_reasoning(self) -> bool:
        asks = self._endpoint.api == "responses" and self._endpoint.dialect.asks_for_encrypted_reasoning
        return asks and self._traits.reasons != "never"

    def _effort_problem(self, settings: ModelSettings) -> str | None:
        efforts = self._traits.efforts
        if self._names.converts_effort and self._traits.reasons != "never":
            efforts = EFFORTS
        if settings.effort in (None, "none", *efforts):
            return None
        if efforts:
            return f"has no effort '{settings.effort}'. Choose one of: {', '.join(efforts)}."
        if self._traits.reasons == "never":
            return "does not reason, so it takes no `effort`. Leave it out, or give --effort default."
        return "takes no `effort`. Leave it out or give --effort default, and give `thinking` a budget of tokens."

    def _thinking_problem(self, settings: ModelSettings) -> str | None:
        if settings.thinking and settings.effort == "none":
            return "cannot have both `thinking` and the effort 'none', which turns it off. Leave one out."
        if settings.thinking and self._traits.reasons == "never":
            return "does not reason. Leave `thinking` out."
        if _turned_off(settings) and self._traits.reasons == "always":
            return "always reasons, so that cannot be turned off. Give it a low effort instead."
        if settings.thinking is False and settings.effort not in (None, "none") and self._endpoint.api != "anthropic":
            return "takes an `effort` only while it reasons. Leave out that or `thinking: false`."
        budget = _stated_budget(settings)
        if budget is None:
            return None
        if not (self._traits.takes_thinking_budget and self._names.budget):
            return "takes no budget for `thinking` here. Give `thinking: true`, or an `effort`."
        if settings.effort and self._names.effort_or_budget:
            return "takes an `effort` or a budget for `thinking`, and not both. Leave one out."
        cap = self._endpoint.info.max_output
        if budget >= cap:
            return f"may write {cap:,} tokens, which include its thinking. Lower `thinking`, or raise `max_output`."
        return None

    def _sampling_problem(self, settings: ModelSettings) -> str | None:
        traits = self._traits
        given = [name for name in ("temperature", "top_p") if name in settings.stated]
        if not given:
            return None
        if traits.sampling == "never" or (traits.sampling, traits.reasons) == ("without_reasoning", "always"):
            return f"takes no `{given[0]}`. Leave it out."
        if traits.sampling == "without_reasoning" and self._reasons(settings):
            return f"takes no `{given[0]}` while it reasons. Leave it out, or set `thinking: false`."
        if len(given) > 1 and not traits.takes_both_samplers:
            return "takes `temperature` or `top_p`, and not both. Leave one out."
        if (settings.temperature or 0) > traits.highest_temperature:
            return f"takes a `temperature` of at most {traits.highest_temperature:g}."
        return None


def _turned_off(settings: ModelSettings) -> bool:
    return settings.thinking is False or settings.effort == "none"


def _stated_budget(settings: ModelSettings) -> int | None:
    return None if isinstance(settings.thinking, bool) else settings.thinking


def _has_path(body: object, path: str) -> bool:
    for name in path.split("."):
        if not isinstance(body, dict) or name not in body:
            return False
        body = body[name]
    return True


def _nested(paths: Mapping[str, Any]) -> Json:
    """Expand dotted paths into nested objects."""
    body: Json = {}
    for path, value in paths.items():
        for name in reversed(path.split(".")):
            value = {name: value}
        body = merged(body, value)
    return body
