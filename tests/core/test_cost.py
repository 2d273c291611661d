import pytest

from tackroom.core.children import Totals
from tackroom.core.util.cost import Cost
from tackroom.core.util.units import format_usd


def test_every_half_cent_is_rounded_up():
    halves = {cents: format_usd((cents + 0.5) / 100) for cents in range(10, 2000)}
    assert halves == {cents: f"${(cents + 1) // 100}.{(cents + 1) % 100:02}" for cents in halves}
    assert [format_usd(each) for each in (0, 0.00405, 0.09994, 0.09995)] == ["$0.00", "$0.0041", "$0.0999", "$0.10"]


@pytest.mark.parametrize(
    ("cost", "text"),
    [
        (Cost(0.95), "$0.95"),
        (Cost(0.95) + Cost.of(None), "at least $0.95"),
        (Cost(0.95, is_estimate=True), "about $0.95"),
        (Cost(0.95, is_estimate=True) + Cost.of(None), "about $0.95 or more"),
        (Cost.of(None), "cost unknown"),
        (Cost(is_estimate=True), "$0.00"),
    ],
)
def test_a_cost_says_how_far_it_is_known(cost, text):
    assert str(cost) == text


def test_totals_keep_what_is_known_on_both_sides_of_what_is_not():
    total = Totals(usd=0.5) + Totals(usd=None, priced_usd=0.25) + Totals(usd=0.2)
    assert (total.usd, str(total.cost)) == (None, "at least $0.95")
