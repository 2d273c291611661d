import pytest

from tackroom import Limits, UsageError
from tackroom.core.util.units import format_duration, parse_duration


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
