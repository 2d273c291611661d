import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tackroom.harness.tools.base import Unable
from tackroom.harness.tools.writing import replace_text


def replaced(data, old, new, everywhere=False):
    return replace_text("f", data, old, new, everywhere=everywhere)[0]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\nb\r\nc\n", "c", "c\nd", b"a\nb\r\nc\nd\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"\xef\xbb\xbfone\n\ttwo", "one", "1", b"\xef\xbb\xbf1\n\ttwo"),
        (b"caf\xe9 = 1\n", "= 1", "= 2", b"caf\xe9 = 2\n"),
        (b"a.*b\n", ".*", "\\1\\n", b"a\\1\\nb\n"),
    ],
)
def test_line_endings_marks_and_encodings_are_kept(before, old, new, after):
    assert replaced(before, old, new) == after


@settings(derandomize=True)
@given(st.binary(max_size=40), st.binary(max_size=40), st.text("ab \t", max_size=8))
def test_bytes_outside_the_span_never_change(before, after, new):
    assume(b"\0" not in before + after)
    assert replaced(before + b"<span>" + after, "<span>", new) == before + new.encode() + after


@pytest.mark.parametrize(
    ("data", "old", "new", "hint"),
    [
        (b"caf\xe9 = 1\n", "1", "é", "not UTF-8"),
        ("a = 1\n".encode("utf-16"), "a", "b", "not UTF-8"),
        ("表示".encode("utf-16"), "h", "b", "not UTF-8"),
        ("print('表')".encode("shift_jis"), "\\", "/", "at line 1 `old` may begin in the middle of a character"),
        (b"name\n", "name", "Gr\ufffd\ufffde", "U\\+FFFD"),
        (b"a\n", "", "b", "`old` is empty"),
        (b"a\n", "a", "a", "are the same"),
        (b"x\ny\nx\n", "x", "z", "2 times in f, at lines 1, 3"),
        (b"def f():\n\treturn total + 1\n", "def f():\n    return total + 1", "", "1\tdef f\\(\\):\n2\t\treturn total"),
        (b"abc\n", "zzzzzz", "", "Nothing in it is close"),
    ],
)
def test_an_edit_that_cannot_be_made_says_what_to_do(data, old, new, hint):
    with pytest.raises(Unable, match=hint):
        replaced(data, old, new)


def test_all_replaces_every_occurrence():
    assert replace_text("f", b"x\ny\nx\n", "x", "z", everywhere=True) == (b"z\ny\nz\n", [1, 3])


@pytest.mark.parametrize(
    ("text", "old", "present", "given"),
    [
        ("price = 5\u00a0EUR", "price = 5 EUR", "U+00A0 NO-BREAK SPACE", "U+0020 SPACE"),
        ("price = 5 EUR", "5\u202fEUR", "U+0020 SPACE", "U+202F NARROW NO-BREAK SPACE"),
        ("user\u200bname = 1", "username = 1", "U+200B ZERO WIDTH SPACE", "nothing"),
        ("it\u2019s here", "it's", "U+2019 RIGHT SINGLE QUOTATION MARK", "U+0027 APOSTROPHE"),
        ("pages 1\u20132", "pages 1-2", "U+2013 EN DASH", "U+002D HYPHEN-MINUS"),
        ("\treturn total", "    return total", "U+0009 TAB", "U+0020 SPACE (4 times)"),
        ("a = 1 \nb = 2", "a = 1\nb = 2", "U+0020 SPACE", "nothing"),
        ("a = 1\nb = 2", "a = 1\r\nb = 2", "nothing", "U+000D CARRIAGE RETURN"),
        ("p\u0430ssword = 1", "password = 1", "U+0430 CYRILLIC SMALL LETTER A", "U+0061 LATIN SMALL LETTER A"),
        (
            "cafe\u0301 noir",
            "caf\u00e9",
            "U+0065 LATIN SMALL LETTER E + U+0301 COMBINING ACUTE ACCENT",
            "U+00E9 LATIN SMALL LETTER E WITH ACUTE",
        ),
        ("word " * 150 + "5\u00a0km" + " word" * 50, "5 km", "U+00A0 NO-BREAK SPACE", "U+0020 SPACE"),
    ],
)
def test_a_miss_names_the_character_that_looks_the_same(text, old, present, given):
    with pytest.raises(Unable) as miss:
        replaced(f"# top\n{text}\n".encode(), old, "new")
    named = [line for line in str(miss.value).splitlines() if line.startswith("Line ")]
    assert named == [f"Line 2 has {present} where `old` has {given}."]


def test_a_difference_that_is_plain_to_see_is_not_spelled_out():
    with pytest.raises(Unable) as miss:
        replaced(b"    return total + 1\n", "return totl + 1", "new")
    assert str(miss.value).endswith("spaces and tabs:\n1\t    return total + 1")
