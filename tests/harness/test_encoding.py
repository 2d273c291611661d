"""What the model cannot see of a file reaches the branch unchanged."""

import subprocess

import pytest

from tackroom.testing import call, reply, say, shell
from tests.support.repos import make_repository
from tests.support.sessions import scripted


def delivered(play, path):
    command = ["git", "-C", play.project, "cat-file", "blob", f"{play.result.branch}:{path}"]
    return subprocess.run(command, capture_output=True, check=True).stdout


@pytest.mark.parametrize(("encoding", "word"), [("cp1252", "Größe"), ("shift_jis", "表示")])
def test_a_legacy_file_is_said_to_be_one_and_can_be_edited_but_not_written_whole(play, encoding, word):
    before = f"# {word}\nsize = 1\n".encode(encoding)
    seen = before.decode(errors="replace")
    calls = reply(
        call("read", path="a.txt"),
        call("write", path="a.txt", content=seen),
        call("write", path="a.txt", content=f"# {word}\n"),
        call("write", path="copy.txt", content=seen),
        call("edit", path="a.txt", old="size = 1", new="size = 2"),
    )
    read, written_back, retyped, copied, _ = play({"a.txt": before}, calls)
    assert "[a.txt is not UTF-8: " in read
    assert written_back == retyped
    assert "Nothing was changed. edit can change its ASCII text" in retyped
    assert "U+FFFD" in copied
    assert play.result.changed_files == ["a.txt"]
    assert delivered(play, "a.txt") == before.replace(b"= 1", b"= 2")


@pytest.mark.parametrize(
    ("before", "content", "cause"),
    [
        pytest.param("text\n".encode("utf-16"), "text\n", "not UTF-8 text", id="utf-16"),
        pytest.param("text\n".encode("utf-16-le"), "text\n", "not UTF-8 text", id="utf-16 with no mark"),
        pytest.param(b"one\r\ntwo\n", "one\ntwo\nthree\n", "mixes CRLF and LF", id="mixed line endings"),
        pytest.param(b"x" * 900, "x" * 500 + " [400 more characters]\nnew", "as read cut it", id="a cut line"),
    ],
)
def test_a_write_that_would_lose_unseen_bytes_is_refused(play, before, content, cause):
    (said,) = play({"a.txt": before}, call("write", path="a.txt", content=content))
    assert cause in said
    assert play.result.changed_files == []


def test_a_file_that_is_too_large_to_read_is_replaced_only_once_it_is_deleted(play):
    write = call("write", path="big", content="small\n")
    said = play({"a": ""}, reply(shell("truncate -s 17M big"), write, shell("wc -c <big; rm big"), write))
    assert "To discard it, delete it first." in said[1]
    assert said[2:] == [f"{17 * 2**20}\n[exit code 0]", "Created big (1 lines)."]


def test_a_whole_write_keeps_the_byte_order_mark_and_crlf_until_an_edit_removes_them(play):
    before = b"\xef\xbb\xbfone\r\n"
    calls = reply(
        call("write", path="kept.txt", content="one\ntwo\n"),
        call("edit", path="plain.txt", old="\r\n", new="\n", all=True),
        call("edit", path="plain.txt", old="\ufeff", new=""),
    )
    said = play({"kept.txt": before, "plain.txt": before}, calls)
    assert "CRLF line endings were kept" in said[0] and "byte order mark was kept" in said[0]
    assert delivered(play, "kept.txt") == before + b"two\r\n"
    assert delivered(play, "plain.txt") == b"one\n"


def test_a_file_that_holds_the_replacement_character_can_be_written_with_it(play):
    play({"a.txt": "\ufffd\n"}, call("write", path="a.txt", content="\ufffd is U+FFFD\n"))
    assert delivered(play, "a.txt") == "\ufffd is U+FFFD\n".encode()


def test_an_approver_sees_only_the_lines_that_a_whole_write_changes(tmp_path):
    project = make_repository(tmp_path / "project", {"a.txt": b"\xef\xbb\xbfone\r\n"})
    write = call("write", path="a.txt", content="one\ntwo\n")
    agent, _ = scripted(write, say("Done."), repo=project, permissions={"ask": ["edit(a.txt)"]})
    (item,) = agent.run("Go").pending
    assert item.detail.splitlines()[-2:] == [" one", "+two"]
