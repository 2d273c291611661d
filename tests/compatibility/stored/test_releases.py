"""What each release stored still opens. `scripts/make-fixtures` made these, and they never change."""

import json
import lzma
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tackroom import StoreError, __version__
from tackroom.journal.codec import blob_names
from tackroom.journal.storage.store import Store
from tests.compatibility.stored.place import HOME, RELEASES, run_in_place
from tests.support.command import warm
from tests.support.engines import restore, running_fleet
from tests.support.repos import git, make_repository

PYTEST = ("-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider")
GOING_ON = (*PYTEST, Path(__file__).with_name("going_on.py"))
QUEUES = Path(__file__).with_name("queues")
each_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda path: path.name)


def test_this_version_has_left_its_fixtures():
    assert (RELEASES / __version__).is_dir(), "run scripts/make-fixtures"


@pytest.fixture
def unpacked(release, tmp_path):
    subprocess.run(["tar", "--no-same-owner", "-xJf", release / "store.tar.xz", "-C", tmp_path], check=True)
    return tmp_path


@each_release
def test_a_store_opens_and_its_sessions_go_on(unpacked):
    done = run_in_place(unpacked, *GOING_ON)
    assert done.returncode == 0, done.stdout


@each_release
def test_a_database_is_upgraded_and_its_sessions_go_on(release, unpacked, postgres):
    url = postgres.new_database()
    restore(url, lzma.decompress((release / "database.sql.xz").read_bytes()))
    for in_the_database in ("journal", "memory", "knowledge"):
        shutil.rmtree(unpacked / HOME.name / in_the_database)
    for arguments in (("-m", "tackroom", "store", "upgrade"), GOING_ON):
        done = run_in_place(unpacked, *arguments, database=url)
        assert done.returncode == 0, done.stdout


@each_release
async def test_the_blobs_and_children_that_old_events_name_are_found_by_their_columns(unpacked):
    with closing(Store(unpacked / HOME.name)) as store:
        query = store.database.query
        events = query("SELECT session, body, blob_names FROM events")
        assert [set(names.split()) for _, _, names in events] == [set(blob_names(body)) for _, body, _ in events]
        envelopes = [(session, json.loads(body)) for session, body, _ in events]
        delegated = {(session, each["data"]["child"]) for session, each in envelopes if each["kind"] == "delegated"}
        assert delegated and set(query("SELECT session, child FROM delegations")) == delegated
        blobs = query("SELECT digest FROM blobs")
        await store.drop_unused_blobs()
        assert blobs and query("SELECT digest FROM blobs") == blobs


@pytest.fixture
def queued(tmp_path):
    """A store of format 3 with work of each kind in its two queues."""
    (folder := tmp_path / "place").mkdir()
    subprocess.run(["tar", "--no-same-owner", "-xJf", QUEUES / "store.tar.xz", "-C", folder], check=True)
    return folder


@pytest.mark.slow
def test_the_work_that_a_server_had_queued_is_carried_over_and_runs(queued):
    done = run_in_place(queued, *PYTEST, QUEUES / "carried_over.py", "-k", "server")
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("way", ["upgrade", "copy"])
def test_the_work_that_a_fleet_had_queued_is_carried_over_and_runs(queued, tmp_path, way):
    """A local store that is copied has only a server's work."""
    with running_fleet(tmp_path) as fleet:
        if way == "upgrade":
            restore(fleet.url, lzma.decompress((QUEUES / "database.sql.xz").read_bytes()))
            shutil.rmtree(queued / HOME.name / "journal")
        temporal = {"TACKROOM_TEMPORAL_ADDRESS": fleet.temporal.address}
        tests = (*PYTEST, QUEUES / "carried_over.py", "-k", "" if way == "upgrade" else "server")
        for arguments in (("-m", "tackroom", "store", way), tests):
            done = run_in_place(queued, *arguments, database=fleet.url, env=temporal)
            assert done.returncode == 0, done.stdout


def test_a_migration_that_fails_leaves_the_store_as_it_was(queued):
    def dump(*statements):
        with closing(sqlite3.connect(queued / HOME.name / "journal/journal.sqlite", isolation_level=None)) as file:
            for statement in statements:
                file.execute(statement)
            return list(file.iterdump())

    # The conversion's last step cannot drop a column that has an index.
    before = dump("CREATE INDEX in_the_way ON served (pool)")
    with pytest.raises(StoreError, match="in_the_way"):
        Store(queued / HOME.name)
    assert dump() == before


@each_release
def test_a_record_is_read_in_any_clone_and_from_its_file(release, tmp_path):
    clone = make_repository(tmp_path / "clone")
    git(clone, "fetch", "-q", release / "record.bundle", "refs/*:refs/*")
    branch = git(clone, "branch", "--format=%(refname:short)")
    git(clone, "checkout", "-q", branch)
    session = branch.removeprefix("tackroom/")

    for name in (session, release / "record.jsonl"):
        assert warm(clone, "verify", name, "--json").json["commits"] == [git(clone, "rev-parse", "HEAD")]
    shown = warm(clone, "show", release / "record.jsonl", "--json").json
    assert (shown["verdict"], shown["changed_files"]) == ("accepted", ["NOTES", "calc.sh"])
    (wrote,) = warm(clone, "why", "calc.sh:2", "--json").json["calls"]
    assert (wrote["words"], wrote["rule"], wrote["approver"]) == ("A limit is needed.", "shell(seq *)", "ops")
    assert warm(clone, "why", "NOTES:1", "--json").json["calls"][0]["agent"] == "helper"
