import re
from pathlib import Path

from tackroom.config import trust
from tackroom.journal import bundle
from tackroom.journal.events import KINDS
from tackroom.journal.storage.migrations import migrations_after
from tackroom.retrieval.knowledge import storage as collection
from tackroom.retrieval.memory import storage
from tackroom.runtime import private_files
from tackroom.sessions import notify
from tests.support import surface

PAGE = Path(__file__).parents[2] / "docs/reference/compatibility.md"


def newest(schema):
    options = surface.alternatives(schema["properties"]["version"], schema)
    return max(value for option in options for value in surface.values_of(option))


def test_the_stated_version_of_each_format_is_the_one_in_the_code():
    stated = re.findall(r"^\| ([^|]+) \| (\d+) \|", PAGE.read_text(), re.MULTILINE)
    assert {name: int(version) for name, version in stated} == {
        "Store": len(migrations_after(0, "sqlite", "a new store")),
        "Events": max(version for _, version in KINDS),
        "Record": bundle.FORMAT,
        "Manifest": newest(surface.manifest_schema()),
        "Organisation's policy": newest(surface.policy_schema()),
        "Memory": storage._VERSION,
        "Knowledge": collection._VERSION,
        "Trust": trust.VERSION,
        "Private files": private_files.VERSION,
        "Notifications": notify.VERSION,
    }
