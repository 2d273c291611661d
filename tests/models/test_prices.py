import json
from datetime import UTC, datetime

import genai_prices
import pytest

from tackroom.core.model import Usage
from tackroom.models import PRESETS
from tackroom.models.prices import TABLE, Listing, library_row, look_up

ROWS = json.loads(TABLE.read_bytes())


def test_every_default_model_is_in_the_table():
    defaults = {f"{preset.price_list}:{preset.default_model}" for preset in PRESETS.values() if preset.default_model}
    assert defaults - ROWS.keys() == set()


@pytest.mark.parametrize(
    ("price_list", "model"), [("anthropic", "claude-sonnet-4-5-20250929"), ("openai", "gpt-5.4-2026-03-05")]
)
@pytest.mark.parametrize("prompt", [10_000, 300_000])
def test_a_model_that_the_table_lacks_costs_what_the_library_says(price_list, model, prompt):
    assert f"{price_list}:{model}" not in ROWS
    usage = genai_prices.Usage(input_tokens=prompt, output_tokens=500, cache_read_tokens=4000)
    expected = genai_prices.calc_price(usage, model, provider_id=price_list).total_price
    assert look_up(price_list, model).price.cost(Usage(prompt, 500, 4000)) == pytest.approx(float(expected))


def test_a_price_that_varies_with_the_hour_counts_at_its_peak():
    hourly = {
        genai_prices.calc_price(
            genai_prices.Usage(input_tokens=0, output_tokens=10**6),
            "deepseek-v4-pro",
            provider_id="deepseek",
            genai_request_timestamp=datetime.now(UTC).replace(hour=hour),
        ).total_price
        for hour in range(24)
    }
    assert library_row("deepseek", "deepseek-v4-pro")["price"]["output"] == float(max(hourly))


def test_an_unknown_model_has_no_price():
    assert look_up("anthropic", "unheard-of") == Listing(None, None)
