import pytest

from tackroom import Limits, UsageError
from tackroom.core.util.units import format_duration, parse_duration, parse_usd


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), (1.5, 1.5), ("30m", 1800), ("1h30m", 5400), (" 7 Days", 604800), ("1h 5s", 3605)]
)
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds
    assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize("text", ["", "soon", "0", "-5m", "1:30", "5ms", "1,5h", float("nan"), float("inf")])
def test_what_is_no_duration_is_refused_with_examples(text):
    with pytest.raises(UsageError, match="30m"):
        parse_duration(text)


@pytest.mark.parametrize("limits", [{"budget": -1}, {"budget": float("nan")}, {"steps": 0}, {"time": 0}])
def test_impossible_limits_are_refused(limits):
    with pytest.raises(UsageError):
        Limits(**limits)


@pytest.mark.parametrize(
    ("text", "amount"),
    [("$5", 5), ("5 $", 5), ("USD 5", 5), (" 1,50 ", 1.5), ("0,125", 0.125), ("1,000.50", 1000.5), (".5", 0.5)],
)
def test_an_amount_is_read_as_people_type_it(text, amount):
    assert parse_usd(text) == amount


@pytest.mark.parametrize(
    ("text", "words"), [("1,500", "could be 1500 or 1.500"), ("5 €", "in USD"), ("1.000,5", "2.50")]
)
def test_an_unclear_amount_is_refused(text, words):
    with pytest.raises(UsageError, match=words):
        parse_usd(text)
