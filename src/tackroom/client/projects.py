"""Which of a server's projects a command is about."""

import os
import re
from pathlib import Path

from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.runtime.git.command import Git


@frozen
class ProjectListing:
    name: str
    source: str
    branch: str


def choose_project(projects: list[ProjectListing], name: str | None, repo: Path | None) -> ProjectListing:
    """The one that is named, else the only one, else that of the checkout. A `repo` that is named must be its."""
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
    places = _places_of(repo or Path())
    matching = [project for project in projects if _place(project.source) in places]
    if len(matching) == 1:
        return matching[0]
    problem = f"{'Several' if matching else 'None'} of the server's projects {'have' if matching else 'has'}"
    choices = ", ".join(project.name for project in matching or projects)
    raise UsageError(f"{problem} {repo or 'this folder'} or a remote of it as source. Give --project one of: {choices}")


def _places_of(folder: Path) -> set[str]:
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name a checkout with --repo, or a project with --project.")
    git = Git.users(folder)
    root = git.maybe("rev-parse", "--show-toplevel") or str(folder.resolve())
    remotes = (git.maybe("config", "--get-regexp", r"^remote\..*\.url$") or "").splitlines()
    return {_place(root), *(_place(line.partition(" ")[2], root) for line in remotes)}


def _place(source: str, root: str = "/") -> str:
    """One repository has one place, whether it is reached over https or over ssh."""
    source = source.removeprefix("file://")
    if remote := re.fullmatch(r"\w+://(?:[^/]*@)?([^/:]+)(?::\d+)?/(.+)|(?:[^/:]*@)?([^/:]+):/?(.+)", source):
        source = f"{(remote[1] or remote[3]).lower()}:{remote[2] or remote[4]}"
    else:
        source = os.path.realpath(os.path.join(root, source))
    return source.rstrip("/").removesuffix(".git").rstrip("/")
