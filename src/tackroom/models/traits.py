"""The table of model capabilities, keyed by the name that the vendor gave the model.

The first row that matches holds. A family's last row is for models newer than this table, and like an unknown model's
it rules nothing out: the provider's own refusal is free, and a wrong one of ours would have no way round it.
"""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Literal

from tackroom.core.config.model_settings import EFFORTS, Effort
from tackroom.core.frozen import frozen
from tackroom.core.model import WireFormat

ThinkTag = Literal["think", "thought"]


@frozen
class Traits:
    """What a model can do. The defaults are those of an unknown model."""

    # The efforts that it takes, but for `none`, which is a way to turn reasoning off.
    efforts: tuple[Effort, ...] = EFFORTS[1:]
    # When it reasons. With `on_request` and `by_default`, a setting can say otherwise.
    reasons: Literal["never", "on_request", "by_default", "always"] = "on_request"
    takes_thinking_budget: bool = True
    # It decides how long to think. Any other model that speaks Anthropic's format has to be given a budget.
    adaptive: bool = False
    # Its `thinking.type` that turns reasoning off, in Anthropic's format.
    thinking_off: str = "disabled"
    # Whether it takes `temperature` and `top_p`.
    sampling: Literal["never", "without_reasoning", "always"] = "always"
    highest_temperature: float = 2
    takes_both_samplers: bool = True
    # Whether it can be held to a JSON Schema, and in which formats it can then still call tools. Other servers and
    # gateways do it with a grammar or a forced call, which rules out every other call.
    takes_schema: bool = True
    schema_with_tools: tuple[WireFormat, ...] = ()
    # The tag in which it may put its reasoning before its text.
    think_tag: ThinkTag = "think"
    # It caches only the parts of a prompt that are marked with `cache_control`.
    needs_cache_marks: bool = False
    # A prompt of this many tokens is sure to be cached. None where the provider promises nothing.
    cache_minimum: int | None = None


def _efforts(lowest: Effort, highest: Effort) -> tuple[Effort, ...]:
    return EFFORTS[EFFORTS.index(lowest) : EFFORTS.index(highest) + 1]


_CLAUDE = Traits(highest_temperature=1, schema_with_tools=("anthropic",), needs_cache_marks=True, cache_minimum=4096)
_CLAUDE_4 = replace(_CLAUDE, efforts=(), sampling="without_reasoning")
_CLAUDE_4_5 = replace(_CLAUDE_4, takes_both_samplers=False)
_CLAUDE_4_7 = replace(
    _CLAUDE, efforts=_efforts("low", "max"), adaptive=True, takes_thinking_budget=False, sampling="never"
)
_CLAUDE_5 = replace(_CLAUDE_4_7, reasons="by_default")

_GPT = Traits(
    takes_thinking_budget=False,
    sampling="without_reasoning",
    schema_with_tools=("responses", "chat"),
    cache_minimum=2048,
)
_GPT_4 = replace(_GPT, efforts=(), reasons="never")
_GEMINI = Traits(reasons="by_default", think_tag="thought")
_GEMINI_3 = replace(_GEMINI, efforts=_efforts("minimal", "high"), reasons="always")

# A version is followed by a date, or by nothing.
_END = r"(?![.-]?\d{1,2}\b)"

_TABLE = {
    r"claude-3-7": replace(_CLAUDE_4, takes_schema=False),
    r"claude-3": replace(_CLAUDE_4, reasons="never", takes_schema=False),
    rf"claude-(sonnet|opus)-4(-0)?{_END}": replace(_CLAUDE_4, takes_schema=False),
    r"claude-opus-4-5": replace(_CLAUDE_4_5, efforts=_efforts("low", "high")),
    r"claude-\w+-4-[15]": _CLAUDE_4_5,
    r"claude-\w+-4-6": replace(_CLAUDE_4_5, efforts=("low", "medium", "high", "max"), adaptive=True),
    r"claude-opus-4-[78]": _CLAUDE_4_7,
    r"claude-(fable-5|mythos-5|opus-5-[56]|sonnet-5-6)": replace(_CLAUDE_5, reasons="always"),
    r"claude-sonnet-5-5": replace(_CLAUDE_5, thinking_off="between_tools"),
    r"claude-[a-z]+-5": _CLAUDE_5,
    r"claude-[a-z]+-([6-9]|[12]\d)\b": replace(_CLAUDE, reasons="by_default", adaptive=True),
    # A gateway's alias, which may stand for any version.
    r"claude-": _CLAUDE,
    r"gpt-(3\.5|4(-|$)|4o-2024-05)": replace(_GPT_4, takes_schema=False, cache_minimum=None),
    r"gpt-(4|5-chat)": _GPT_4,
    r"o[134]\b": replace(_GPT, efforts=_efforts("low", "high"), reasons="always"),
    r"gpt-5(-|$)": replace(_GPT, efforts=_efforts("minimal", "high"), reasons="always"),
    r"gpt-5\.\d-(pro|chat)|gpt-5\.1-codex": replace(_GPT, reasons="always"),
    r"gpt-5\.[1-4]": replace(_GPT, efforts=_efforts("low", "xhigh")),
    r"gpt-6(-astra|\.1-sol|\.[23]-(sol|astra))": replace(_GPT, efforts=_efforts("low", "max"), reasons="always"),
    r"gpt-(5\.[56]|6-|6\.1-)": replace(_GPT, efforts=_efforts("low", "max"), reasons="by_default"),
    r"gpt-\d": replace(_GPT, reasons="by_default"),
    r"gemini-(1|2\.0)": Traits(efforts=(), reasons="never"),
    r"gemini-2\.5-pro": replace(_GEMINI, efforts=(), reasons="always"),
    r"gemini-2\.5-flash-lite": replace(_GEMINI, efforts=(), reasons="on_request"),
    r"gemini-2\.5": replace(_GEMINI, efforts=()),
    r"gemini-3\.1-pro": replace(_GEMINI_3, efforts=_efforts("low", "high")),
    # These accept `temperature` and `top_p`, and ignore them.
    r"gemini-3\.[78]-flash(?!-lite)": replace(_GEMINI_3, efforts=_efforts("low", "high"), sampling="never"),
    r"gemini-3\.[56]-flash": replace(_GEMINI_3, sampling="never"),
    r"gemini-3": _GEMINI_3,
    r"gemini-4": replace(_GEMINI, sampling="never"),
    r"gemini-": _GEMINI,
    r"deepseek-(v[4-9]|flash)": Traits(
        reasons="by_default", takes_thinking_budget=False, sampling="without_reasoning", takes_schema=False
    ),
    r"deepseek-(chat|reasoner)": Traits(takes_schema=False),
}


@lru_cache(maxsize=256)
def traits_of(base_model: str) -> Traits:
    return next((traits for pattern, traits in _TABLE.items() if re.match(pattern, base_model)), Traits())
