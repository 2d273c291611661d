"""Choosing which of a server's projects a command is about."""

import os
import re
from pathlib import Path

from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.runtime.git.command import Git


@frozen
class ProjectListing:
    """One of a server's projects, as its API lists it."""

    name: str
    source: str
    branch: str


def choose_project(projects: list[ProjectListing], name: str | None, repo: Path | None) -> ProjectListing:
    """The project that is named, else the only one, else the checkout's. A `repo` that is named must match it."""
    named = {project.name: project for project in projects}
    if name is not None and repo is not None:
        raise UsageError("--project and --repo both choose the server's project. Give one of them.")
    if not projects:
        raise UsageError("You can see no project on this server. Ask an admin to add one, or for a role on one.")
    if name is not None:
        if name not in named:
            raise UsageError(f"You can see no project '{name}' on this server. {did_you_mean(name, named)}")
        return named[name]
    if len(projects) == 1 and repo is None:
        return projects[0]
    sources = _sources_of(repo or Path())
    matching = [project for project in projects if _canonical_source(project.source) in sources]
    if len(matching) == 1:
        return matching[0]
    problem = "Several of the server's projects have" if matching else "None of the server's projects has"
    choices = ", ".join(project.name for project in matching or projects)
    raise UsageError(
        f"{problem} {repo or 'this directory'} or a remote of it as source. Give --project one of: {choices}"
    )


def _sources_of(directory: Path) -> set[str]:
    if not directory.is_dir():
        raise UsageError(f"{directory} is not a directory. Name a checkout with --repo, or a project with --project.")
    git = Git.users(directory)
    root = git.maybe("rev-parse", "--show-toplevel") or str(directory.resolve())
    remotes = (git.maybe("config", "--get-regexp", r"^remote\..*\.url$") or "").splitlines()
    return {_canonical_source(root), *(_canonical_source(line.partition(" ")[2], root) for line in remotes)}


def _canonical_source(source: str, root: str = "/") -> str:
    """One spelling for a repository's address, whether it is reached over https or over ssh."""
    source = source.removeprefix("file://")
    if remote := re.fullmatch(r"\w+://(?:[^/]*@)?([^/:]+)(?::\d+)?/(.+)|(?:[^/:]*@)?([^/:]+):/?(.+)", source):
        source = f"{(remote[1] or remote[3]).lower()}:{remote[2] or remote[4]}"
    else:
        source = os.path.realpath(os.path.join(root, source))
    return source.rstrip("/").removesuffix(".git").rstrip("/")
