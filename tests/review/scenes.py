"""A project, a scripted agent's change to it, and all that a review command must leave alone."""

import os
import subprocess

from tackroom.testing import say, shell
from tests.support.repos import contents, git, make_repository, set_identity
from tests.support.sessions import scripted


def project_with(tmp_path, files):
    """It lies in a directory of its own, which a test may put on a small disk."""
    project = make_repository(tmp_path / "disk/project", files)
    set_identity(project)
    return project


def changed(project, *steps, task="Change it", **settings):
    """The result and the model, after these commands or calls."""
    replies = [shell(step) if isinstance(step, str) else step for step in steps]
    agent, model = scripted(*replies, say("Done."), repo=project, **settings)
    return agent.run(task), model


def state_of(project):
    """The working tree with its directories, the index, the refs, the worktrees, and any merge that is under way."""
    directories = {top for top, _, _ in os.walk(project) if "/.git" not in top}
    under_way = sorted(
        path.name for path in (project / ".git").rglob("*") if path.match("*.lock") or "MERGE" in path.name
    )
    asked = (("ls-files", "--stage"), ("for-each-ref",), ("rev-parse", "HEAD"), ("worktree", "list"))
    return contents(project), directories, under_way, [git(project, *words) for words in asked]


def add_remote(project, name="remote.git"):
    remote = project.parents[1] / name
    git(project, "init", "-q", "--bare", "-b", "main", remote)
    git(project, "remote", "add", "origin", remote)
    git(project, "push", "-q", "origin", "main")
    return remote


def all_objects(repository):
    return subprocess.run(
        ["git", "cat-file", "--batch-all-objects", "--batch"], cwd=repository, capture_output=True, check=True
    ).stdout
