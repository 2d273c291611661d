"""The commands on stand-ins for GitHub and GitLab, which check each request against the published schemas."""

import json
import os

import pytest

from tests.forges import github_stand_in, gitlab_stand_in
from tests.pull_requests.shop import files_of, on_stand_in, turn
from tests.support.command import warm
from tests.support.repos import git, write_files

github = github_stand_in.github
gitlab = gitlab_stand_in.gitlab
TURNS = (turn("echo 'def farewell' >> lib.txt"), turn("sed -i s/farewell/goodbye/ lib.txt", "Reply 1: Renamed."))


def project_on(stand_in, path, folder, forge):
    files = files_of({"url": stand_in.url} | forge, *TURNS)
    project = on_stand_in(stand_in, path, folder, json.loads(files.pop("tackroom.yaml")), files)
    warm(project, "trust", "--yes")
    return project


def test_on_github_with_the_login_of_gh_and_from_a_fork(github, tmp_path):
    github.add_repository("ada/shop", parent=github.home)
    project = project_on(github, "ada/shop", tmp_path, {"kind": "github", "token_env": None})
    host = github.url.removeprefix("http://")
    gh = f'#!/bin/sh\n[ "$*" = "auth token --hostname {host}" ] && echo "${{GH_TOKEN:-{github.token}}}"\n'
    os.environ["PATH"] = f"{write_files(tmp_path / 'bin', {'gh': gh})}:{os.environ['PATH']}"
    (tmp_path / "bin/gh").chmod(0o755)
    os.environ["GH_TOKEN"] = "that-of-github-com"

    warm(project, "run", "--issue", github.add_issue()["html_url"])
    warm(project, "changes", "push", "last")
    ((number, pull),) = github.pulls.items()
    thread = github.add_thread(number, "Call it goodbye.", path="lib.txt", line=2, originalLine=2)
    warm(project, "changes", "update", "last")

    assert pull["head"]["repo"]["full_name"] == "ada/shop"
    assert ["Renamed." in each["body"] for each in thread["all"]] == [False, True]
    assert git(tmp_path / "remote.git", "show", f"{pull['head']['ref']}:lib.txt").endswith("def goodbye")


def test_on_gitlab_a_threads_lines_come_from_git(gitlab, tmp_path):
    os.environ["FORGE_TOKEN"] = gitlab.token
    project = project_on(gitlab, "acme/web/shop", tmp_path, {"kind": "gitlab", "token_env": "FORGE_TOKEN"})

    warm(project, "run", "--issue", gitlab.add_issue()["web_url"])
    commit = warm(project, "changes", "push", "last", "--json").json["commit"]
    ((number, request),) = gitlab.requests.items()
    thread = gitlab.add_thread(
        number, "Call it goodbye.", position={"head_sha": commit, "new_path": "lib.txt", "new_line": 2}
    )
    warm(project, "changes", "update", "last")

    assert f"Closes {gitlab.issues[1]['web_url']}" in request["description"]
    assert ["Renamed." in each["body"] for each in thread["notes"]] == [False, True]
    assert "```\\ndef greet\\ndef farewell\\n```" in warm(project, "events", "last", "--json").out


@pytest.mark.parametrize("remote", ["git@github.com:acme/shop.git", "https://gitlab.com/acme/web/shop"])
def test_a_public_forge_is_known_from_the_remote(tmp_path, gitlab, remote):
    """There is no token, so nothing is sent there. git is told that the remote is a directory."""
    files = files_of({}, *TURNS)
    manifest = {"agents": json.loads(files.pop("tackroom.yaml"))["agents"]}
    project = on_stand_in(gitlab, "", tmp_path, manifest, files, remote=remote)
    write_files(tmp_path / "bin", dict.fromkeys(("gh", "glab"), "#!/bin/sh\nexit 1\n"))
    for program in (tmp_path / "bin").iterdir():
        program.chmod(0o755)
    os.environ["PATH"] = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    warm(project, "run", "Add a farewell")

    error = warm(project, "changes", "push", "last", "--json").json["request_error"]

    assert ("GH_TOKEN" if "github" in remote else "GITLAB_TOKEN") in error
