import contextlib
import io
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tackroom.runtime.backends.container.inside.records import (
    DIRECTORY,
    END,
    FILE,
    GONE,
    LAST_CHUNK,
    LINK,
    SIZE,
    chunk,
    record,
)
from tackroom.runtime.backends.container.inside.unpacking import SyncedDirectory
from tests.support.repos import contents, write_files


def entry(kind, path, content=b"x"):
    return record(kind, path, mode=0o644) + (chunk(content) + LAST_CHUNK if kind in (FILE, LINK) else b"")


def apply(copy, *entries):
    stream = io.BytesIO(b"".join(entries) + record(END))

    def read(size):
        if len(data := stream.read(size)) < size:
            raise EOFError
        return data

    copy.apply(read)


@pytest.fixture
def copy(tmp_path):
    return SyncedDirectory(os.fsencode(write_files(tmp_path / "files", {})), 20_000)


@pytest.mark.parametrize("path", [b"../a", b"a/../../a", b"", b".", b"a//b", b"a/", b"a\0", b"a/" * 200 + b"a"])
def test_a_path_that_is_not_plain_is_refused(copy, tmp_path, path):
    with pytest.raises(ValueError, match="is not a plain path"):
        apply(copy, entry(FILE, path))
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("kind", [FILE, LINK, DIRECTORY, GONE])
def test_nothing_is_done_through_a_link(copy, tmp_path, kind):
    outside = write_files(tmp_path / "outside", {"a": "mine"})
    with pytest.raises(OSError, match="'link/a'"):
        apply(copy, entry(LINK, b"link", b"../outside"), entry(kind, b"link/a"))
    assert contents(outside) == {"a": b"mine"}


def test_the_limit_counts_what_is_there_over_all_pulls(copy):
    for _ in range(5):
        apply(copy, entry(FILE, b"a", bytes(10_000)))
    with pytest.raises(ValueError, match="'b' takes the new files past 20,000 bytes"):
        apply(copy, entry(FILE, b"b", bytes(10_000)))
    apply(copy, entry(GONE, b"a"), entry(FILE, b"b", bytes(10_000)))


def test_a_chunk_that_is_too_large_is_not_read(copy):
    with pytest.raises(ValueError, match="chunk is too large"):
        apply(copy, record(FILE, b"a") + SIZE.pack(1 << 31))


_PATHS = st.lists(st.sampled_from([b"a", b"a", b"b", b"outside", b"..", b""]), min_size=1, max_size=3).map(b"/".join)
_TARGETS = st.sampled_from([b"../outside", b"../outside/a", b"../../outside", b"..", b"a"])
_ENTRIES = st.builds(entry, st.sampled_from([FILE, LINK, LINK, DIRECTORY, GONE, b"?"]), _PATHS, _TARGETS)


@settings(deadline=None, max_examples=200, database=None)
@given(st.lists(_ENTRIES | st.binary(max_size=80), max_size=12))
def test_whatever_arrives_nothing_outside_changes(entries):
    with tempfile.TemporaryDirectory() as name:
        top = write_files(Path(name), {"outside/a": "mine"})
        copy = SyncedDirectory(os.fsencode(write_files(top / "files", {})), 1 << 20)
        for piece in entries:
            with contextlib.suppress(ValueError, OSError, EOFError):
                apply(copy, piece)
        assert contents(top, skip=("files",)) == {"outside/a": b"mine"}
        assert sorted(os.listdir(top)) == ["files", "outside"]
