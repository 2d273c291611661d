"""Importing LiteLLM so that it reaches nothing but the model, and reading its shipped list of models."""

import os
import re
from importlib import import_module
from typing import Any

from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.model import Model, ModelInfo, Price
from tackroom.core.util.extras import require
from tackroom.models.prices import output_cap

_SETTINGS = {
    "LITELLM_MODE": "PRODUCTION",  # In its other mode it loads a .env file, which may be the project's.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
_RATES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
_LARGEST_CAP = 32_000


def library() -> Any:
    """Import and configure LiteLLM, and return the module."""
    require("A litellm: model", "litellm", "litellm")
    # Each time, since it reads some of them only when it needs to.
    os.environ.update(_SETTINGS)
    litellm: Any = import_module("litellm")
    # It would print advice on stdout, and download a tokenizer where a provider reports no usage.
    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    return litellm


def describe(model: Model) -> ModelInfo:
    """Return a model's price and limits from LiteLLM's list, or raise `UsageError` for an unknown provider."""
    provider, _, name = model.name.partition(":")[2].partition("/")
    known = [getattr(each, "value", each) for each in library().provider_list]
    if provider not in known:
        raise UsageError(f"LiteLLM has no provider called '{provider}'. {did_you_mean(provider, known)}")
    row = _row(provider, name)
    window = model.context_window or row.get("max_input_tokens")
    cap = output_cap(name, window)
    if listed := row.get("max_output_tokens"):
        cap = min(listed, _LARGEST_CAP, max(window // 4, 1) if window else listed)
    return ModelInfo(model.name, model.max_output or cap, window, model.price or _price(row))


def _row(provider: str, name: str) -> dict[str, Any]:
    """Return a model's entry in LiteLLM's list.

    `get_model_info` is not used: it asks some providers' servers, and gives a price of zero where it has none.
    """
    rows = library().model_cost
    if qualified := rows.get(f"{provider}/{name}"):
        return dict(qualified)
    bare = rows.get(name, {})
    return dict(bare) if bare.get("litellm_provider", "").startswith(provider) else {}


def _price(row: dict[str, Any]) -> Price | None:
    rates: dict[str, Any] = {ours: row[theirs] * 1e6 for ours, theirs in _RATES.items() if row.get(theirs) is not None}
    if "input" not in rates or "output" not in rates:
        return None
    # `Price` has one step, so with several the highest rate starts at the first.
    long = dict(rates)
    starts = []
    for ours, theirs in _RATES.items():
        for key, rate in row.items():
            if tier := re.fullmatch(rf"{theirs}_above_(\d+)k_tokens", key):
                long[ours] = max(long.get(ours, 0), rate * 1e6)
                starts.append(int(tier[1]) * 1000)
    return Price(**rates, long_above=min(starts, default=None), long=Price(**long) if starts else None)
