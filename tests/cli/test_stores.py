import json

from tackroom.retrieval.memory.storage import MemoryStore
from tests.support.command import tackroom
from tests.support.repos import write_files


def test_memories_are_listed_edited_exported_and_forgotten(home, tmp_path):
    folder, store = write_files(tmp_path / "project", {"a": ""}), MemoryStore(home)
    store.add("First \x1b[31mfact", str(folder), "coder", "session1", "1")
    store.add("Second fact", str(folder), "coder", "session2", "2")
    store.add("Elsewhere", "", "coder", "session3", "3")
    listed = tackroom(folder, "memory", "list", code=0).out
    assert "session1" in listed and "\x1b" not in listed and "Elsewhere" not in listed
    first = store.newest()[-1].id
    assert "no terminal" in tackroom(folder, "memory", "edit", first, code=2).err
    tackroom(folder, "memory", "edit", first, "-", stdin=b"\xef\xbb\xbfMended\r\nfact\r\n", code=0)
    tackroom(folder, "memory", "forget", "--session", "session2", code=0)
    exported = map(json.loads, tackroom(folder, "memory", "export", "--all", code=0).out.splitlines())
    assert [(each["text"], each["session"], bool(each["edited"])) for each in exported] == [
        ("Mended\nfact", "session1", True),
        ("Elsewhere", "session3", False),
    ]


def test_a_collection_is_added_searched_listed_and_removed(tmp_path):
    folder = write_files(tmp_path / "project", {"docs/a.md": "Refunds \x1b[2J take ten days.", "docs/b.png": b"\0"})
    key = {"TACKROOM_KNOWLEDGE_KEY": "a key for this test alone"}
    assert tackroom(folder, "knowledge", "add", "shop", "docs", "--private", env=key, code=0).out == (
        "Skipped docs/b.png: it is binary, or text that is not UTF-8.\nshop has 1 passage from 1 file (1 added).\n"
    )
    found = tackroom(folder, "knowledge", "search", "shop", "a", "refund", env=key, code=0).out
    assert found == "docs/a.md:1\n    Refunds \\x1b[2J take ten days.\n\n"
    assert "is private" in tackroom(folder, "knowledge", "search", "shop", "refund", "--json", code=2).json["error"]
    (listed,) = tackroom(folder, "knowledge", "list", "--json", code=0).json
    assert (listed["name"], listed["private"], listed["folders"]) == ("shop", True, None)
    assert tackroom(folder, "knowledge", "remove", "shop", "--json", code=0).json == {"name": "shop", "deleted": True}
