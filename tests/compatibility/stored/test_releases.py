"""What each release stored still opens. `scripts/make-fixtures` made these, and they never change."""

import lzma
import shutil
import subprocess
from pathlib import Path

import pytest

from tackroom import __version__
from tests.compatibility.stored.place import HOME, RELEASES, run_in_place
from tests.support.command import warm
from tests.support.engines import restore
from tests.support.repos import git, make_repository

GOING_ON = ("-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", Path(__file__).with_name("going_on.py"))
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
