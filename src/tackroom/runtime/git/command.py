"""Running git on the host.

There are two ways. `Git.private` is for tackroom's own repositories, and reads no configuration but theirs, so no file
in a work tree can name a program for it to run. `Git.users` is for the user's repository, with the user's settings, and
is never pointed at a folder that a sandbox wrote.
"""

import io
import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO

from tackroom.core.errors import GitError, UsageError
from tackroom.core.frozen import frozen

NAME = "tackroom"
EMAIL = "tackroom@localhost"

# A hook or an alias that starts tackroom leaves these set, and they would aim git at another repository.
_AIMING = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"),
    *("GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_PREFIX", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE", "GIT_CONFIG"),
    *("GIT_IMPLICIT_WORK_TREE", "GIT_QUARANTINE_PATH"),
}
_NO_PROGRAMS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_NO_UPKEEP = ("-c", "gc.auto=0", "-c", "maintenance.auto=false")


@frozen
class Blob:
    mode: bytes
    id: bytes

    @property
    def is_file(self) -> bool:
        """A regular file or a link, and no submodule."""
        return self.mode != b"160000"


@frozen
class Git:
    folder: Path
    environment: Mapping[str, str]
    options: tuple[str, ...] = ()
    # In a session of its own git is out of Ctrl-C's reach, and also of the terminal's, which signing may need.
    detached: bool = True

    @classmethod
    def private(cls, git_dir: Path) -> "Git":
        environment = {
            **{name: os.environ[name] for name in ("PATH", "GIT_EXEC_PATH", "LD_LIBRARY_PATH") if name in os.environ},
            **{f"GIT_{role}_NAME": NAME for role in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{role}_EMAIL": EMAIL for role in ("AUTHOR", "COMMITTER")},
            "GIT_DIR": str(git_dir),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "LC_ALL": "C",
        }
        return cls(git_dir, environment, _NO_PROGRAMS)

    @classmethod
    def users(cls, folder: Path) -> "Git":
        """It runs no hook, and does not write the index in passing."""
        quiet = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        return cls(folder, {**cls.as_user(folder).environment, **quiet}, (*_NO_PROGRAMS, *_NO_UPKEEP))

    @classmethod
    def as_user(cls, folder: Path) -> "Git":
        """Just as if the user had typed it: hooks, identity and signing apply."""
        return cls(folder, {name: value for name, value in os.environ.items() if name not in _AIMING}, detached=False)

    def using(self, **environment: str | Path) -> "Git":
        return replace(self, environment={**self.environment, **{k: str(v) for k, v in environment.items()}})

    def configured(self, settings: Mapping[str, str | Path]) -> "Git":
        added = (word for name, value in settings.items() for word in ("-c", f"{name}={value}"))
        return replace(self, options=(*self.options, *added))

    def on(self, work_tree: Path, index: Path) -> "Git":
        return replace(self.using(GIT_WORK_TREE=work_tree, GIT_INDEX_FILE=index), folder=work_tree)

    def spawn(
        self, *arguments: str, stdin: int | IO[bytes] = subprocess.PIPE, stdout: int | IO[bytes] = subprocess.PIPE
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                ["git", *self.options, *arguments],
                cwd=self.folder,
                env=self.environment,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                start_new_session=self.detached,
            )
        except FileNotFoundError as error:
            if error.filename == "git":
                raise UsageError("tackroom needs git, and there is none on PATH. Install git.") from None
            raise GitError(f"{self.folder} is gone. If it was moved, put it back there.") from None

    def attempt(self, *arguments: str, data: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        with self.spawn(*arguments) as process:
            output, errors = process.communicate(data)
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def run(self, *arguments: str, data: bytes = b"") -> bytes:
        done = self.attempt(*arguments, data=data)
        if done.returncode:
            raise self.failed(arguments[0], done.stderr)
        return done.stdout

    def text(self, *arguments: str, data: bytes = b"") -> str:
        return os.fsdecode(self.run(*arguments, data=data)).removesuffix("\n")

    def maybe(self, *arguments: str) -> str | None:
        """What git printed, or None where it says no."""
        done = self.attempt(*arguments)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def commit(self, revision: str) -> str | None:
        return self.maybe("rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}")

    def objects(self, *revisions: str) -> list[str | None]:
        """The id of each that exists, for the price of one process."""
        asked = "".join(f"{revision}\n" for revision in revisions).encode()
        lines = self.text("cat-file", "--batch-check=%(objectname)", data=asked).split("\n")
        return [None if " " in line else line for line in lines]

    def sizes(self, ids: Iterable[bytes]) -> dict[bytes, int]:
        """Of each of these objects that exists."""
        asked = b"".join(id + b"\n" for id in set(ids))
        lines = self.run("cat-file", "--batch-check=%(objectname) %(objectsize)", data=asked) if asked else b""
        return {id: int(size) for id, size in map(bytes.split, lines.splitlines()) if size.isdigit()}

    def blobs(self, ids: Iterable[bytes]) -> dict[bytes, bytes]:
        """The content of each, all in memory."""
        asked = b"".join(id + b"\n" for id in set(ids))
        output = io.BytesIO(self.run("cat-file", "--batch", data=asked) if asked else b"")
        contents = {}
        while header := output.readline().split():
            if len(header) != 3:
                raise self.failed("cat-file", b" ".join(header))
            contents[header[0]] = output.read(int(header[2]) + 1)[:-1]
        return contents

    def path_of(self, name: str) -> Path:
        """Where git keeps this, such as `hooks`, whatever the settings and the kind of worktree."""
        return self.folder / self.text("rev-parse", "--git-path", name)

    def subject_of(self, commit: str) -> str:
        return shown(self.run("rev-list", "-1", "--no-commit-header", "--format=%s", commit)).strip()

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.maybe("merge-base", "--is-ancestor", older, newer) is not None

    def failed(self, command: str, errors: bytes) -> GitError:
        return GitError(f"`git {command}` failed in {self.folder}: {said(errors)}")


def said(errors: bytes) -> str:
    return errors[-2000:].decode(errors="replace").strip()


def split(listing: bytes) -> list[bytes]:
    return listing.split(b"\0")[:-1]


def join(records: Iterable[bytes]) -> bytes:
    return b"".join(record + b"\0" for record in records)


def quoted(path: bytes) -> bytes:
    """For the commands that take a path on a line of its own."""
    return b'"%s"' % re.sub(rb'["\\\n\r]', lambda found: b"\\%03o" % found[0][0], path)


def shown(path: bytes) -> str:
    """A path as text that any encoder takes. One that is not UTF-8 stays distinct from its neighbours."""
    return path.decode(errors="backslashreplace")


def some(paths: Iterable[bytes]) -> str:
    """A few paths, for a sentence."""
    names = [name if name.isprintable() else repr(name) for name in map(shown, sorted(paths))]
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
