"""The user's project: a git repository or a plain folder."""

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest
from tackroom.runtime.git.command import Git, said, split

_LINE_ENDINGS = ("core.autocrlf", "core.eol")


@frozen
class Project:
    """Where machines share a store, a path alone says little, so a repository also has a `family`."""

    root: Path
    is_repository: bool
    family: str = ""

    @property
    def identity(self) -> str:
        return self.family.partition(" ")[0]


def with_family(project: Project) -> Project:
    """Which repository it is, by its remote or else its first commit, and then where its history is cut off."""
    if not project.is_repository or not (head := (git := Git.users(project.root)).commit("HEAD")):
        return project
    config = settings(git)
    origin = config.get("remote.origin.url") or git.text("rev-list", "--first-parent", "--max-parents=0", head)
    cut = head.encode() if is_partial(config) else _content(git.path_of("shallow"))
    # A remote's address may hold a token, which changes.
    return replace(project, family=f"{digest(re.sub('//[^/]*@', '//', origin))[:12]} {digest(cut)[:12]}")


def is_partial(config: dict[str, str]) -> bool:
    return any(key == "extensions.partialclone" or key.endswith(".promisor") for key in config)


def find_project(folder: Path) -> Project:
    """The repository that holds this folder, or else the folder itself."""
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise UsageError(f"{folder} {problem}. Name the project's folder with --repo.")
    if not os.access(folder, os.R_OK | os.X_OK):
        raise UsageError(f"{folder} cannot be read. Name a folder of your own with --repo.")
    folder = folder.resolve()
    if any("\ud800" <= character <= "\udfff" for character in str(folder)):
        raise UsageError(f"The path {folder} is not UTF-8, so a journal could not name it. Rename the folder.")
    done = Git.users(folder).attempt("rev-parse", "--show-toplevel")
    if done.returncode == 0:
        return Project(Path(os.fsdecode(done.stdout.removesuffix(b"\n"))), is_repository=True)
    reason = said(done.stderr)
    if "dubious ownership" in reason or "unsafe repository" in reason:
        top = next((place for place in (folder, *folder.parents) if (place / ".git").exists()), folder)
        raise UsageError(
            f"{top} belongs to another user, so git will not read it. If you trust it, run "
            f"`git config --global --add safe.directory {shlex.quote(str(top))}`."
        )
    if "must be run in a work tree" in reason:
        raise UsageError(f"{folder} is a bare repository or a .git folder. Name a checkout with --repo.")
    if "not a git repository (or any" not in reason:
        raise UsageError(f"git cannot read the repository at {folder}: {reason}")
    if not folder.name or folder == Path(os.path.expanduser("~")).resolve():
        raise UsageError(
            f"{folder} is {'your home folder' if folder.name else 'the whole file system'}, and an agent would get a "
            "copy of all of it. Run tackroom in a project's folder, or name one with --repo."
        )
    return Project(folder, is_repository=False)


def uncommitted(git: Git, *, untracked: Literal["all", "normal", "no"] = "all") -> list[bytes]:
    """The paths that differ from HEAD or are untracked. A folder that stands for all its files ends in a slash."""
    options = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=all", f"--untracked-files={untracked}")
    listing = git.run("status", *options)
    return list(dict.fromkeys(line[3:] for line in split(listing)))


def settings(git: Git) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("\n") for entry in split(git.run("config", "-z", "--list")))
    return {name: value if has_value else "true" for name, has_value, value in pairs}


@frozen
class Preferences:
    """What the user has told git outside the tracked files: its settings, and their own ignore and attributes files."""

    settings: dict[str, str]
    ignore: bytes
    attributes: bytes
    info_attributes: bytes = b""

    @classmethod
    def of_user(cls, git: Git) -> "Preferences":
        config = settings(git)
        usual = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")

        def file(setting: str, name: str) -> bytes:
            named = setting in config and git.maybe("config", "--path", setting)
            return _content(git.folder / (named or f"{usual}/git/{name}"))

        return cls(config, file("core.excludesfile", "ignore"), file("core.attributesfile", "attributes"))

    @classmethod
    def of_repository(cls, git: Git) -> "Preferences":
        own = cls.of_user(git)
        info = git.path_of("info")
        return cls(own.settings, own.ignore + _content(info / "exclude"), own.attributes, _content(info / "attributes"))

    @classmethod
    def of_fresh_clone(cls, git: Git) -> "Preferences":
        """A clone takes no line endings from the repository's own settings. It is taken to have the same filters."""
        own = cls.of_repository(git)
        config = {name: value for name, value in own.settings.items() if name not in _LINE_ENDINGS}
        if len(config) < len(own.settings):
            fields = list(map(os.fsdecode, split(git.run("config", "-z", "--list", "--show-scope"))))
            for scope, entry in zip(fields[::2], fields[1::2], strict=True):
                name, has_value, value = entry.partition("\n")
                if name in _LINE_ENDINGS and scope not in ("local", "worktree"):
                    config[name] = value if has_value else "true"
        filters = b"".join(line for line in own.info_attributes.splitlines(keepends=True) if b"filter" in line)
        return replace(own, settings=config, info_attributes=filters)


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes() + b"\n"
    except OSError:
        return b""
