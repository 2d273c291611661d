"""The workflow's own commands, with a scripted model, a local remote and a stand-in for gh."""

import os
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from tackroom.testing import say, shell, write_script
from tests.support.command import TACKROOM, tackroom
from tests.support.repos import git, make_repository, write_files

EXAMPLE = Path(__file__).parents[2] / "examples/github-actions"
WORKFLOW = YAML(typ="safe").load(EXAMPLE / "issue-to-pull-request.yml")
SCRIPTS = [step["run"] for step in WORKFLOW["jobs"]["resolve"]["steps"] if "run" in step]


def test_no_expression_is_pasted_into_a_command():
    assert SCRIPTS and not [script for script in SCRIPTS if "${{" in script]


def test_its_manifest_is_valid():
    tackroom(EXAMPLE, "validate", "--manifest", EXAMPLE / "tackroom.yaml", code=0)


def test_an_issue_becomes_a_pull_request_and_its_text_stays_text(tmp_path):
    manifest = "{version: 1, agents: {resolver: {contract: {checks: test -f NOTES}}}}"
    project = make_repository(tmp_path / "project", {"tackroom.yaml": manifest})
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(project, "remote", "add", "origin", tmp_path / "remote.git")
    write_files(tmp_path, {"bin/gh": '#!/bin/sh\necho "$@" >> "$0.log"\necho https://git.example.com/shop/pull/8\n'})
    (tmp_path / "bin/gh").chmod(0o755)
    title, body = '"; touch RAN; "', "$(touch RAN) `touch RAN` %s"
    env = os.environ | {
        "PATH": f"{tmp_path / 'bin'}:{Path(TACKROOM).parent}:{os.environ['PATH']}",
        "TACKROOM_MODEL": write_script(tmp_path / "script.json", [shell("touch NOTES"), say("Done.")]),
        "NUMBER": "7",
        "TITLE": title,
        "BODY": body,
    }

    for script in SCRIPTS[1:]:
        subprocess.run(["bash", "-ec", script], cwd=project, env=env, stdin=subprocess.DEVNULL, check=True)

    result = tackroom(project, "show", "last", "--json").json
    assert result["task"].strip() == f"Resolve #7: {title}\n\n{body}"
    assert not (project / "RAN").exists()
    assert "NOTES" in git(tmp_path / "remote.git", "ls-tree", "--name-only", result["branch"])
    assert f"pr create --head={result['branch']} --title=Add NOTES" in (tmp_path / "bin/gh.log").read_text()
    assert "\nCloses: #7\n" in git(project, "log", "-1", "--format=%B", result["branch"])
