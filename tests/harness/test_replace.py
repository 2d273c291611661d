import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tackroom.harness.tools.base import Unable
from tackroom.harness.tools.replace import replace_text
from tackroom.harness.tools.syntax import syntax_warning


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
    ("path", "good", "bad"),
    [
        ("a.py", b"x = 1", b"x = ("),
        ("a.json", b"{}", b"{,}"),
        ("a.toml", b"x = 1", b"x ="),
        ("a.yml", b"x: !t 1", b"x: ["),
    ],
)
def test_broken_syntax_is_reported_only_where_the_edit_broke_it(path, good, bad):
    assert "syntax error" in syntax_warning(path, good, bad) == syntax_warning(path, None, bad)
    assert syntax_warning(path, bad, good) == syntax_warning(path, bad, bad + b"\n") == ""
