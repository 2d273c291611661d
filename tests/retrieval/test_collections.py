import importlib.util
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from tackroom.core.errors import UsageError
from tackroom.retrieval.knowledge.indexing import add, remove
from tackroom.retrieval.knowledge.library import OpenLibrary
from tackroom.retrieval.knowledge.storage import KEY_VARIABLE
from tests.support.environment import require_service
from tests.support.repos import contents, make_repository, write_files

KEY = "a key for this test alone"


@pytest.fixture
def docs(tmp_path):
    return tmp_path / "docs"


@pytest.fixture
def find(home, docs):
    """One library for the whole test, as a session has."""
    with closing(OpenLibrary(home, ["docs"], docs)) as library:
        yield lambda query, limit=8, **more: [each.citation for each in library.find(query, limit, **more)]


def counts(update):
    return update.added, update.changed, update.removed


def test_an_update_follows_changed_deleted_and_renamed_files(home, docs, find):
    write_files(docs, {"a.md": "apple", "b.md": "banana", "c.md": "cherry", "d.md": "damson", "e.md": "elder"})
    first = add(home, "Docs", [docs])
    assert counts(first) == (5, 0, 0) and find("apple") == ["a.md:1"]
    inode = first.collection.path.stat().st_ino
    assert counts(add(home, "docs")) == (0, 0, 0) and first.collection.path.stat().st_ino == inode
    write_files(docs, {"a.md": "\n\nmelon", "d.md": "damson", "e.md": b"elder\0"})
    (docs / "b.md").unlink()
    (docs / "c.md").rename(docs / "z.md")
    assert counts(add(home, "docs")) == (1, 1, 3)
    assert sorted(find("apple banana cherry damson elder melon")) == ["a.md:3", "d.md:1", "z.md:1"]


@pytest.mark.parametrize("make", [write_files, make_repository])
def test_ignored_and_unfit_files_stay_out_and_are_named(home, docs, tmp_path, find, make):
    make(docs, {".gitignore": "*.log\r\nbuild/\r\n", "sub/.gitignore": "!kept.log\n", "a.md": "\ufeffword"})
    out = {"a.log": "word", "build/b.md": "word", "node_modules/c.md": "word", "sub/kept.log": "word"}
    unfit = {"logo.png": b"word\0", "old.txt": b"word caf\xe9", "big.txt": "word " * 900_000, ".env": "A=word"}
    unfit |= dict.fromkeys((".npmrc", ".envrc", "prod.env", "credentials.json", "TLS.KEY", "id_rsa_work"), "word")
    write_files(docs, out | unfit)
    make_repository(docs / "nested", {"n.md": "word"})
    outside = write_files(tmp_path / "outside", {"o.md": "word"})
    (docs / "folder").symlink_to(outside)
    (docs / "file.md").symlink_to(outside / "o.md")
    (docs / os.fsdecode(b"\xff.md")).write_text("word")
    os.mkfifo(docs / "pipe")
    skipped = {Path(path).name for path in add(home, "docs", [docs]).contents.skipped}
    assert skipped == {*unfit, "a.log", "build", "folder", "file.md", "\\xff.md"}
    assert sorted(find("word")) == ["a.md:1", "nested/n.md:1", "sub/kept.log:1"]


def test_a_named_folder_is_indexed_though_ignored_and_a_tracked_one_that_became_a_link_is_not(home, docs, find):
    make_repository(docs, {".gitignore": "made/\n*.log\n", "sub/a.md": "word", "other/b.md": "word"})
    write_files(docs, {"made/m.md": "word", "other/x.log": "word"})
    (docs / "sub").rename(docs.with_name("moved"))
    (docs / "sub").symlink_to(docs.with_name("moved"))
    skipped = add(home, "docs", [docs, docs / "made", docs / "other"]).contents.skipped
    assert sorted(find("word")) == ["made/m.md:1", "other/b.md:1"]
    assert {Path(path).name for path in skipped} == {"sub", "x.log"}
    add(home, "docs", [docs / "other/x.log"])
    assert "other/x.log:1" in find("word")


def test_a_folder_that_is_gone_keeps_its_passages_until_it_is_removed(home, docs, find):
    write_files(docs, {"a/1.md": "word", "ab/2.md": "word", "one.txt": "word"})
    add(home, "docs", [docs / "a", docs / "ab", docs / "one.txt"])
    shutil.rmtree(docs / "ab")
    with pytest.raises(UsageError, match="knowledge remove docs"):
        add(home, "docs")
    assert len(find("word")) == 3
    assert counts(remove(home, "docs", [docs / "ab"])) == (0, 0, 1)
    assert sorted(find("word")) == ["a/1.md:1", "one.txt:1"]


def test_identifiers_and_every_script_are_found_and_a_query_is_never_syntax(home, docs, find):
    texts = {
        "1": "def parse_http_header(): ...",
        "2": "class XMLStreamReader {}",
        "3": "返品は三十日以内に受け付けます。猫",
        "4": "환불은 영업일 기준입니다",
        "5": "Caf\u0065\u0301 Straße refunds",
        "6": "यह किताब अच्छी है",
        "7": "To be, or not to be",
    }
    add(home, "docs", [write_files(docs, texts)])
    asked = {
        "1": ["parse_http_header", "parseHttpHeader", "http header", "PARSE_HTTP_HEADER()"],
        "2": ["XMLStreamReader", "xmlstreamreader", "stream reader", "xml_stream_reader"],
        "3": ["返品", "返品の期限は何日ですか", "猫"],
        "4": ["환불"],
        "5": ["cafe", "café", "STRASSE", "refunded", 'text:refund* NEAR("x', "-refund ^\0 \ud800", "\uff43afe"],
        "6": ["किताब"],
        "7": ["NOT", "to be"],
    }
    for name, queries in asked.items():
        assert {query: find(query) for query in queries} == {query: [f"{name}:1"] for query in queries}
    assert [find(query) for query in ("", '"', "*", "()", "\u0301")] == [[]] * 5


def test_common_words_still_count_and_hidden_hits_starve_no_visible_one(home, docs, find):
    section = "# Part\n{}" + "." * 200 + "\n"
    files = {f"hidden/{number}.md": section.format("common " * 3) * 12_100 for number in range(2)}
    files |= {"both.md": "rare common", "alone.md": "rare unit", "weak.md": "common" + " padding" * 50}
    add(home, "docs", [write_files(docs, files)])
    assert find("common rare", 2) == ["both.md:1", "alone.md:1"] and len(find("common", 30_000)) == 24_202
    assert find("common rare", hidden=lambda path: "hidden" in path) == ["both.md:1", "alone.md:1", "weak.md:1"]


@pytest.mark.parametrize("private", [False, True])
def test_a_long_query_finds_the_passage_that_has_most_of_it_though_other_words_are_rarer(
    home, docs, find, monkeypatch, private
):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    rare = [f"rare{number}x" for number in range(40)]
    subject = ["refunds", "reach", "the", "original", "card", "within", "five", "working", "days"]
    files = {f"aside{number}.md": f"{word} and other matters" for number, word in enumerate(rare)}
    files |= {f"mention{number}.md": f"{word} and other matters" for number, word in enumerate(subject * 2)}
    add(home, "docs", [write_files(docs, files | {"answer.md": " ".join(subject)})], private=private)
    assert find(" ".join([*rare, *subject]), 1) == ["answer.md:1"]


def test_no_word_of_a_private_collection_is_in_any_file_at_any_moment(home, docs, tmp_path, find):
    scratch = write_files(tmp_path / "scratch", {})
    os.environ.update({KEY_VARIABLE: KEY, "SQLITE_TMPDIR": str(scratch)})
    # More than SQLite's cache holds, so that pages reach the disk in the middle of the work.
    write_files(docs, {f"xylophone{n}.md": "zanzibar quokka\n" * 50_000 for n in range(5)})
    words, sizes = (b"zanzibar", b"quokka", b"xylophon", b"passages", b"SQLite", bytes(docs), KEY.encode()), []

    def found_on_disk():
        files = [*contents(home).items(), *contents(scratch).items()]
        sizes.append(sum(len(data) for _, data in files))
        return {word for word in words for name, data in files if word in data or word in name.encode()}

    def look(*_):
        assert not found_on_disk()

    add(home, "docs", [docs], private=True, on_file=look)
    assert max(sizes) > 500_000
    write_files(docs, {"xylophone0.md": "quokka", "xylophone1.md": "quokka again"})
    add(home, "docs", on_file=look)
    assert find("again") == ["xylophone1.md:1"] and not found_on_disk()
    add(home, "plain", [docs / "xylophone2.md"])
    assert found_on_disk() == {*words} - {KEY.encode()}


def test_a_wrong_or_missing_key_is_a_clear_error_and_changes_nothing(home, docs, find):
    os.environ[KEY_VARIABLE] = "short"
    with pytest.raises(UsageError, match="16 characters"):
        add(home, "docs", [write_files(docs, {"a.md": "word"})], private=True)
    os.environ[KEY_VARIABLE] = KEY
    add(home, "docs", [docs], private=True)
    before = contents(home)
    write_files(docs, {"b.md": "word"})
    for key, cause in (("another key, just as long", "does not open"), ("", "is private")):
        os.environ[KEY_VARIABLE] = key
        for attempt in (lambda: add(home, "docs"), lambda: remove(home, "docs", [docs]), lambda: find("word")):
            with pytest.raises(UsageError, match=cause):
                attempt()
    assert contents(home) == before
    os.environ[f"{KEY_VARIABLE}_DOCS"] = KEY
    assert find("word") == ["a.md:1"]


def test_an_update_that_is_cut_off_leaves_the_collection_as_it_was(home, docs):
    def interrupt(done, _):
        if done:
            raise KeyboardInterrupt

    add(home, "docs", [write_files(docs, {"a.md": "word"})])
    before = contents(home)
    with pytest.raises(KeyboardInterrupt):
        add(home, "docs", [write_files(docs, {"a.md": "new", "b.md": "new"})], on_file=interrupt)
    with pytest.raises(UsageError, match="is not private"):
        add(home, "docs", private=True)
    with pytest.raises(UsageError, match="cannot be a collection's name"):
        add(home, "../docs", [docs])
    assert contents(home) == before


def test_embeddings_find_by_meaning_and_words_still_find_what_is_exact(home, docs, find):
    require_service(importlib.util.find_spec("onnxruntime"), "the embeddings extra")
    texts = {"1": "Customers are reimbursed within thirty days.", "2": "Dogs must stay outside.", "3": "Code ZX81QP."}
    add(home, "docs", [write_files(docs, texts)])
    assert find("How do I get my money back?") == []
    assert add(home, "docs", embeddings=True).contents.model.startswith("Xenova/all-MiniLM-L6-v2@")
    assert find("How do I get my money back?")[0] == "1:1" and find("zx81qp")[0] == "3:1"
    (docs / "2").rename(docs / "4")
    add(home, "docs")
    assert find("Can I bring a puppy?") == ["4:1"] and find("puppy", hidden=lambda path: path == "4") == []
    with pytest.raises(UsageError, match="cannot be loaded"):
        add(home, "docs", model=str(docs))
    assert find("puppy") == ["4:1"]
