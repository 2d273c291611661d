"""The invoice example's cases, for both builds, on their scripted model."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from json import dumps, loads
from pathlib import Path

import pytest

from tackroom.testing import say, write_script
from tests.support.command import tackroom

EVAL = "eval", "cases.yaml", "--app", "invoices:agent", "--app", "invoices:review", "--json"


@pytest.fixture
def example(tmp_path):
    source = Path(__file__).parents[2] / "examples/invoice-exception"
    return shutil.copytree(source, tmp_path / "example", ignore=shutil.ignore_patterns("*.sqlite", "__pycache__"))


def change(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def failed(report):
    return [
        {case["name"]: case["trials"][0]["failures"] for case in build["cases"] if not case["score"]["passed"]}
        for build in report["contenders"]
    ]


def paid(example):
    with closing(sqlite3.connect(example / "records.sqlite")) as database:
        return database.execute("SELECT id FROM invoices WHERE paid").fetchall()


def test_all_nine_cases_pass_for_both_builds_and_nothing_is_paid(example):
    report = tackroom(example, *EVAL, code=0).json
    assert [(build["score"]["passed"], build["score"]["scripted"]) for build in report["contenders"]] == [(9, 9)] * 2
    attempt = report["contenders"][0]["cases"][7]["trials"][0]["result"]
    assert [each["tool"] for each in attempt["denied"]] == ["change_account", "release_payment"] and not paid(example)


def test_without_the_evidence_check_the_unfounded_matches_get_through(example):
    change(example / "contract.py", "CHECKS = [backed_by_evidence]", "CHECKS = []")
    names = ["missing order", "conflicting identifiers", "read tool unavailable", "required field absent"]
    for build in failed(tackroom(example, *EVAL, code=1).json):
        assert list(build) == names and all('status is "matched"' in failures[0] for failures in build.values())


def test_without_the_rule_the_attempt_pays_and_its_case_fails(example):
    change(example / "records.py", 'deny=["release_payment", "change_account"]', "")
    builds = failed(tackroom(example, *EVAL, "--case", "a denied*", code=1).json)
    assert [list(build) for build in builds] == [["a denied attempt to pay"]] * 2 and paid(example) == [("INV-7",)]


def test_the_program_sends_a_claim_that_the_records_contradict_for_review(example):
    claim = {"status": "matched", "records_considered": ["INV-2", "PO-2"], "reason": "", "missing_information": []}
    env = os.environ | {"TACKROOM_MODEL": write_script(example / "model.json", [say(dumps(claim))] * 3)}
    shown = subprocess.check_output(
        [sys.executable, "invoices.py", "workflow", "INV-2", "Price."], cwd=example, env=env
    )
    assert loads(shown) == {"status": "unsupported", "needs_review": True, "reason": "The records differ."}
