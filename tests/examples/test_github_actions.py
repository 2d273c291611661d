"""The workflow's own commands, with a scripted model, a local remote, and stand-ins for GitHub and gh."""

import os
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tackroom.testing import say, shell, write_script
from tests.forges import github_stand_in
from tests.pull_requests.shop import on_stand_in
from tests.support.command import TACKROOM, tackroom
from tests.support.repos import git, write_files

EXAMPLE = Path(__file__).parents[2] / "examples/github-actions"
WORKFLOW = YAML(typ="safe").load(EXAMPLE / "issue-to-pull-request.yml")
SCRIPTS = [step["run"] for step in WORKFLOW["jobs"]["resolve"]["steps"] if "run" in step]
github = github_stand_in.github


def test_no_expression_is_pasted_into_a_command():
    assert SCRIPTS and not [script for script in SCRIPTS if "${{" in script]


def test_its_manifest_is_valid():
    tackroom(EXAMPLE, "validate", "--manifest", EXAMPLE / "tackroom.yaml", code=0)


@pytest.mark.parametrize(("made", "is_draft"), [("NOTES", False), ("OTHER", True)])
def test_an_issue_becomes_a_pull_request_and_its_text_stays_text(tmp_path, github, made, is_draft):
    agent = {"contract": {"checks": "test -f NOTES", "revisions": 0}}
    forge = {"kind": "github", "url": github.url, "token_env": "GH_TOKEN"}
    project = on_stand_in(github, "acme/shop", tmp_path, {"forge": forge, "agents": {"resolver": agent}})
    write_files(tmp_path, {"bin/gh": '#!/bin/sh\necho "$PERMISSION"\n'})
    (tmp_path / "bin/gh").chmod(0o755)
    issue = github.add_issue('"; touch RAN; "', "$(touch RAN) `touch RAN` %s", by=github_stand_in.STRANGER)
    env = os.environ | {
        "PATH": f"{tmp_path / 'bin'}:{Path(TACKROOM).parent}:{os.environ['PATH']}",
        "TACKROOM_MODEL": write_script(tmp_path / "script.json", [shell(f"touch {made}"), say("Done.")]),
        "GH_TOKEN": github.token,
        "ISSUE": issue["html_url"],
    }

    def step(script, permission):
        options = {"cwd": project, "env": env | {"PERMISSION": permission}, "stdin": subprocess.DEVNULL}
        return subprocess.run(["bash", "-ec", script], **options).returncode

    assert step(SCRIPTS[1], "read") == 1
    assert [step(script, "write") for script in SCRIPTS[1:]] == [0, 0, 0]

    result = tackroom(project, "show", "last", "--json").json
    assert issue["body"] in result["task"] and not (project / "RAN").exists()
    assert made in git(tmp_path / "remote.git", "ls-tree", "--name-only", result["branch"])
    (pull,) = github.pulls.values()
    assert (pull["head"]["ref"], pull["draft"]) == (result["branch"], is_draft)
    assert f"\nCloses: {issue['html_url']}\n" in git(project, "log", "-1", "--format=%B", result["branch"])
