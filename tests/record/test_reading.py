"""A record from anywhere. The model's far end is scripted."""

import io
import json
import random
from fnmatch import fnmatch
from pathlib import Path

import pytest

from tackroom.record.reading import read
from tackroom.record.record import BadRecord
from tackroom.testing import call, say
from tests.record import independent_verifier
from tests.support.records import exported, forged
from tests.support.sessions import scripted


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    def look() -> str:
        return "caf\u00e9 \x1b[2J \u2028 " * 900

    home, helper = tmp_path_factory.mktemp("home"), scripted(say("Helped."), name="helper")[0]
    replies = call("look"), call("delegate", agent="helper", task="Help"), say("Done.")
    return exported(home, scripted(*replies, tools=[look], subagents=[helper], store=home)[0].run("Look").session)


def opened(data):
    return read(io.BytesIO(data), "file", None)


def refusal(data):
    with pytest.raises(BadRecord) as error:
        opened(data)
    return str(error.value)


def test_an_export_is_readable_text_and_opens_whole(data):
    record = opened(data)
    assert "caf\u00e9" in data.decode() and len(record.entries) == 2 and record.fold().conversation.answer == "Done."
    assert forged(data) == data


def test_a_change_to_any_one_byte_is_refused_by_both_verifiers(data, tmp_path):
    chance, path = random.Random(6), tmp_path / "record.jsonl"
    ends = [at + step for at, byte in enumerate(data) if byte == 10 for step in (-1, 0, 1) if at + step < len(data)]
    blob = range(start := data.index(b'"text":"caf'), data.index(b"\n", start))
    outside = [at for at in range(len(data)) if at not in blob]
    for at in [*range(24), *ends, *chance.sample(outside, 700), *chance.sample(blob, 50)]:
        byte = chance.choice(
            [byte for byte in (*b" \r\n01Aa", data[at] ^ 32, chance.randrange(256)) if byte != data[at]]
        )
        path.write_bytes(changed := data[:at] + bytes([byte]) + data[at + 1 :])
        assert refusal(changed).startswith("file:")
        with pytest.raises((AssertionError, ValueError, LookupError, NameError)):
            independent_verifier.verify(path)
    path.write_bytes(data)
    independent_verifier.verify(path)
    assert len(Path(independent_verifier.__file__).read_text().splitlines()) < 50


@pytest.mark.parametrize(
    "saved", [lambda d: b"\xef\xbb\xbf" + d, lambda d: d.replace(b"\n", b"\r\n"), bytes.rstrip, lambda d: d + b"\n\n"]
)
def test_a_file_as_editors_save_it_is_the_same_record(data, saved):
    assert opened(saved(data)).entries == opened(data).entries


def lines(data, *order):
    each = data.splitlines(keepends=True)
    return b"".join(b"".join(each[part]) for part in order)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda d: lines(d, slice(5)), "file:6: the record is cut off after event 3 of"),
        (lambda d: d[: d.index(b'"replied"')], "file:6: Event 4 of session * is cut off or damaged"),
        (lambda d: lines(d, slice(3), slice(4, 5), slice(3, 4), slice(5, None)), "Event 2 of * out of order: event 3"),
        (lambda d: d.replace(b'"Look"', b'"Peek"'), "file:4: Event 2 of session * does not match its hash"),
        (lambda d: d.replace(b'"text":"caf', b'"text":"tea', 1), "Event 7 of session * has a blob that does not match"),
        (
            lambda d: forged(d, lambda v: None if "blob" in v else v),
            "Event 7 of session * names a blob that is missing",
        ),
        (lambda d: d.replace(b'record":1', b'record":2'), "has format 2, * Upgrade tackroom"),
        (lambda d: forged(d, lambda v: v | {"v": 9} if v.get("seq") == 2 else v), "Event 2 * newer tackroom. Upgrade"),
        (
            lambda d: forged(d, lambda v: v | {"at": 1.0} if '"lineage": {' in json.dumps(v) else v),
            "vouches for its child * missing or changed",
        ),
        (lambda d: forged(d.replace(b'"call":"call00001"', b'"call":"none"')), "Event 5 * no event that can follow"),
        (lambda d: forged(d, lambda v: v | {"at": 1e300} if "at" in v else v), "Event 1 * no event that can follow"),
        (
            lambda d: forged(d.replace(b'"tree":null,"files"', b'"tree":"--output=x","files"')),
            "no event that can follow",
        ),
        (lambda d: lines(d, slice(2)) + b"[" * 100_000, "Event 1 *recursion limit"),
        (lambda d: d + d, "something follows the record's last line"),
        (lambda d: d.decode().encode("utf-16"), "saved as UTF-16"),
        (lambda d: json.dumps({"a": 1}).encode(), "not a tackroom record"),
        (lambda d: b"", "cut off before its first event"),
    ],
)
def test_a_damaged_record_is_refused_with_the_place_and_the_cause(data, damage, said):
    assert fnmatch(refusal(damage(data)), f"*{said}*"), refusal(damage(data))
