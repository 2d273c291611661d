"""Text in a page: honest text stays as it was written, and what could deceive is marked."""

import html
import json
import re

import pytest

from tackroom.record.page.characters import as_written
from tackroom.server.console.exactness import as_json

# ruff: noqa: RUF001
PERSIAN = "می\u200cخواهم بروم"
SCOTLAND = "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in "gbsct") + "\U000e007f"
HONEST = [
    "こんにちは\u3000世界、葛\U000e0100城",
    "«\u00a0Bonjour\u202f!\u00a0» 10\u202f000\u00a0€",
    PERSIAN,
    "👨\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 \U0001fae9",
    SCOTLAND,
    "क्\u200dष \\nсор Привет, 5 μs",
]


def marks(text, **options):
    return re.findall("<mark>(.*?)</mark>", as_written(text, **options))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("text", HONEST)
def test_honest_text_is_shown_as_written(text, strict):
    assert html.unescape(re.sub("<.*?>", "", as_written(text, strict=strict))) == text
    assert as_json(text) == json.dumps(text, ensure_ascii=False)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("user\u202e \u2066# admin\u2069", [r"\u202e", r"\u2066", r"\u2069"]),
        ("is\u200cAdmin is\u200dAdmin a\u200bb", [r"\u200c", r"\u200d", r"\u200b"]),
        ("echo hi\u00a0#; rm -r x", [r"\xa0"]),
        ("echo 日\u3000#; rm -r x", [r"\u3000"]),
        ("p\u0430ypal", [r"\u0430"]),
        ("a\rb \\\r\nc", [r"\r", r"\r"]),
        ("😀\ufe0f\ufe0f\ufe01 a\ufe0f", [r"\ufe0f", r"\ufe01", r"\ufe0f"]),
        ("\U0001f3f4\U000e0072\U000e006d\U000e007f", [r"\U000e0072", r"\U000e006d", r"\U000e007f"]),
        ("x\u3164 = \x1b[2J\ufeff", [r"\u3164", r"\x1b", r"\ufeff"]),
        (b"caf\xe9".decode(errors="surrogateescape"), [r"\xe9"]),
    ],
)
def test_what_could_deceive_is_marked(text, marked, strict):
    assert marks(text, strict=strict) == marked


def test_an_approval_is_stricter_about_spaces_and_about_the_order_of_arguments():
    assert (marks("M.\u00a0Dupont"), marks("rm a\u00a0b", strict=True)) == ([], [r"\xa0"])
    assert as_written("mv אב גד", strict=True) == 'mv <bdi dir="rtl">אב</bdi> <bdi dir="rtl">גד</bdi>'
    assert as_written("echo 'אב גד'", strict=True) == 'echo &#x27;<bdi dir="rtl">אב גד</bdi>&#x27;'


def test_a_number_or_a_full_stop_does_not_divide_right_to_left_prose_and_code_does():
    assert as_written("אב 12 גד. הו") == '<bdi dir="rtl">אב 12 גד. הו</bdi>'
    for code in ("אב.גד", "אב - 1 - גד", "אב, גד", "אב: גד"):
        assert as_written(code).count("<bdi") == 2
    assert as_written("head אב 12 גד", strict=True).count("<bdi") == 2


def test_colours_do_not_divide_a_right_to_left_phrase_and_markup_stays_text():
    drawn = as_written("<אב גד>", styles=[(0, 3, "s"), (1, 3, "w")])
    assert drawn == '<span class="s">&lt;</span><bdi dir="rtl"><span class="s w">אב</span> גד</bdi>&gt;'
