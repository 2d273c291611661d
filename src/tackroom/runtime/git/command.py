"""Running git on the host.

There are two ways. `Git.private` is for tackroom's own repositories, and reads no configuration but theirs, so no file
in a work tree can name a program for it to run. `Git.users` is for the user's repository, with the user's settings, and
is never pointed at a directory that a sandbox wrote.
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
_REPOSITORY_VARIABLES = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"),
    *("GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_PREFIX", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE", "GIT_CONFIG"),
    *("GIT_IMPLICIT_WORK_TREE", "GIT_QUARANTINE_PATH"),
}
_NEEDED_TO_START = ("PATH", "GIT_EXEC_PATH", "LD_LIBRARY_PATH", "SYSTEMROOT")
_NO_PROGRAMS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_NO_MAINTENANCE = ("-c", "gc.auto=0", "-c", "maintenance.auto=false")


@frozen
class Blob:
    """A tree entry's mode and object id."""

    mode: bytes
    id: bytes

    @property
    def is_file(self) -> bool:
        """Whether it is a regular file or a link, and not a submodule."""
        return self.mode != b"160000"


@frozen
class Git:
    """A way to run git: a working directory, an environment and options. It is immutable."""

    directory: Path
    environment: Mapping[str, str]
    options: tuple[str, ...] = ()
    # In a session of its own git is out of Ctrl-C's reach, and also of the terminal's, which signing may need.
    detached: bool = True

    @classmethod
    def private(cls, git_dir: Path) -> "Git":
        """Git for one of tackroom's own repositories, with none of the user's configuration."""
        environment = {
            **{name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ},
            **{f"GIT_{role}_NAME": NAME for role in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{role}_EMAIL": EMAIL for role in ("AUTHOR", "COMMITTER")},
            "GIT_DIR": str(git_dir),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "LC_ALL": "C",
        }
        return cls(git_dir, environment, _NO_PROGRAMS)

    @classmethod
    def users(cls, directory: Path) -> "Git":
        """Git for the user's repository, with their configuration. It runs no hook, and never refreshes the index."""
        quiet = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        return cls(directory, {**cls.as_user(directory).environment, **quiet}, (*_NO_PROGRAMS, *_NO_MAINTENANCE))

    @classmethod
    def as_user(cls, directory: Path) -> "Git":
        """Git just as if the user had typed the command: hooks, identity and signing apply."""
        return cls(
            directory,
            {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES},
            detached=False,
        )

    def using(self, **environment: str | Path) -> "Git":
        """A copy with these environment variables added."""
        return replace(self, environment={**self.environment, **{k: str(v) for k, v in environment.items()}})

    def configured(self, settings: Mapping[str, str | Path]) -> "Git":
        """A copy with these settings passed as `-c` options."""
        added = (word for name, value in settings.items() for word in ("-c", f"{name}={value}"))
        return replace(self, options=(*self.options, *added))

    def on(self, work_tree: Path, index: Path) -> "Git":
        """A copy that uses this work tree and this index file."""
        return replace(self.using(GIT_WORK_TREE=work_tree, GIT_INDEX_FILE=index), directory=work_tree)

    def spawn(
        self, *arguments: str, stdin: int | IO[bytes] = subprocess.PIPE, stdout: int | IO[bytes] = subprocess.PIPE
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                ["git", *self.options, *arguments],
                cwd=self.directory,
                env=self.environment,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                start_new_session=self.detached,
            )
        except FileNotFoundError as error:
            # Windows does not say which file it missed.
            if error.filename in ("git", None):
                raise UsageError("tackroom needs git, and there is none on PATH. Install git.") from None
            raise GitError(f"{self.directory} is gone. If it was moved, put it back there.") from None

    def attempt(self, *arguments: str, data: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """Run a command, and return its result whatever its exit code."""
        with self.spawn(*arguments) as process:
            output, errors = process.communicate(data)
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def run(self, *arguments: str, data: bytes = b"") -> bytes:
        """Run a command, and return its output. Raises `GitError` if it fails."""
        done = self.attempt(*arguments, data=data)
        if done.returncode:
            raise self.failed(arguments[0], done.stderr)
        return done.stdout

    def text(self, *arguments: str, data: bytes = b"") -> str:
        """Like `run`, with the output as text, less its final newline."""
        return os.fsdecode(self.run(*arguments, data=data)).removesuffix("\n")

    def maybe(self, *arguments: str) -> str | None:
        """Like `text`, but returns None if the command fails."""
        done = self.attempt(*arguments)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def commit(self, revision: str) -> str | None:
        """The id of the commit that a revision names, or None."""
        return self.maybe("rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}")

    def objects(self, *revisions: str) -> list[str | None]:
        """The object id of each revision, or None for one that does not exist. It takes a single process."""
        request = "".join(f"{revision}\n" for revision in revisions).encode()
        lines = self.text("cat-file", "--batch-check=%(objectname)", data=request).split("\n")
        return [None if " " in line else line for line in lines]

    def sizes(self, ids: Iterable[bytes]) -> dict[bytes, int]:
        """The size of each of these objects that exists."""
        request = b"".join(id + b"\n" for id in set(ids))
        lines = self.run("cat-file", "--batch-check=%(objectname) %(objectsize)", data=request) if request else b""
        return {id: int(size) for id, size in map(bytes.split, lines.splitlines()) if size.isdigit()}

    def blobs(self, ids: Iterable[bytes]) -> dict[bytes, bytes]:
        """The content of each of these blobs, all in memory."""
        request = b"".join(id + b"\n" for id in set(ids))
        output = io.BytesIO(self.run("cat-file", "--batch", data=request) if request else b"")
        contents = {}
        while header := output.readline().split():
            if len(header) != 3:
                raise self.failed("cat-file", b" ".join(header))
            contents[header[0]] = output.read(int(header[2]) + 1)[:-1]
        return contents

    def path_of(self, name: str) -> Path:
        """Where git keeps this, such as `hooks`, whatever the settings and the kind of worktree."""
        return self.directory / self.text("rev-parse", "--git-path", name)

    def subject_of(self, commit: str) -> str:
        return display_text(self.run("rev-list", "-1", "--no-commit-header", "--format=%s", commit)).strip()

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.maybe("merge-base", "--is-ancestor", older, newer) is not None

    def failed(self, command: str, errors: bytes) -> GitError:
        return GitError(f"`git {command}` failed in {self.directory}: {output_text(errors)}")


def output_text(errors: bytes) -> str:
    """The end of a command's output, for an error message."""
    return errors[-2000:].decode(errors="replace").strip()


def split(listing: bytes) -> list[bytes]:
    """Split NUL-terminated records, as `-z` prints them."""
    return listing.split(b"\0")[:-1]


def join(records: Iterable[bytes]) -> bytes:
    """Join records with a NUL after each, as `-z` reads them."""
    return b"".join(record + b"\0" for record in records)


def quote_path(path: bytes) -> bytes:
    """Quote a path for the commands that take it on a line of its own."""
    return b'"%s"' % re.sub(rb'["\\\n\r]', lambda found: b"\\%03o" % found[0][0], path)


def display_text(path: bytes) -> str:
    """Decode bytes to text that any encoder takes. A path that is not UTF-8 stays distinct from its neighbours."""
    return path.decode(errors="backslashreplace")


def format_paths(paths: Iterable[bytes]) -> str:
    """List the first few paths, for a message."""
    names = [name if name.isprintable() else repr(name) for name in map(display_text, sorted(paths))]
    listed = ", ".join(names[:5])
    if len(names) > 5:
        return f"{listed} and {len(names) - 5:,} more"
    return listed
