"""Finding the paths of a work tree that may have changed.

`Scanner` uses only `ls-files` and `diff-files`, which compare and list. `add` and `status` would enter a nested
repository and obey its configuration.
"""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from tackroom.runtime import safe_files
from tackroom.runtime.git.command import Blob, Git, split
from tackroom.runtime.git.snapshot_store import index_info
from tackroom.runtime.workspace import ignores
from tackroom.runtime.workspace.ignores import literal_pattern
from tackroom.runtime.workspace.spec import WorkspaceSpec

# Each attempt has longer, since a slow scan may be a git that waits on a FIFO or just a large tree on a cold disk.
_ATTEMPT_SECONDS = (3.0, 15.0, 120.0, 600.0)
_COUNTING_SECONDS = 10.0
_IGNORED = ("ls-files", "-zoi", "--directory")
_PLACEHOLDER = b".tackroom-placeholder"


class TooManyFiles(Exception):
    """A tree has more files than were allowed for, or so many that they cannot be listed in a few seconds."""


class Scanner:
    """Compares a work tree with an index of ours. With `is_workspace`, it may clear obstacles from the tree."""

    def __init__(
        self, git: Git, spec: WorkspaceSpec, patterns: Path, id_length: int, *, is_workspace: bool = True
    ) -> None:
        patterns.write_bytes(os.fsencode(spec.ignore))
        self._patterns = patterns
        self._marked: set[bytes] = set()
        # What `candidates` last found to be ignored. A directory that stands for all its files ends in a slash.
        self.ignored: set[bytes] = set()
        # Paths that `pyvenv.cfg` or the like marks as generated. The agent's own git does not ignore them.
        self.generated: set[bytes] = set()
        self._git = git
        self._is_workspace = is_workspace
        self._id_length = id_length
        self._own_rules = (
            "--exclude-per-directory=.gitignore",
            f"--exclude-from={patterns}",
            *(f"--exclude={os.fsdecode(literal_pattern(path))}" for path in spec.never),
        )
        # The tracked paths, where the index has only some of them.
        self.also_tracked: Callable[[], Iterable[bytes]] = tuple
        self.exclude(())

    def exclude(self, paths: Iterable[bytes]) -> None:
        """Never list these untracked paths, in place of those that were named before."""
        self._rules = (*self._own_rules, *(f"--exclude={os.fsdecode(literal_pattern(path))}" for path in paths))

    def candidates(self) -> dict[bytes, Blob | None]:
        """Tracked paths whose status has changed, with what the index holds; and untracked ones, with None."""
        ignoring = (*_IGNORED, *self._rules)
        differing, others, ignored = self._read(
            ("diff-files", "-z", "--raw"), ("ls-files", "-zo", *self._rules), ignoring
        )
        marked = len(self._marked)
        records = split(differing)
        tracked = {}
        untracked = split(others)
        for status, path in zip(records[::2], records[1::2], strict=True):
            mode, mode_now, blob, *_ = status[1:].split()
            tracked[path] = Blob(mode, blob)
            if mode_now == b"160000":
                untracked.append(path + b"/")
        untracked = self._without_generated(self._entering_repositories(untracked))
        if len(self._marked) == marked:
            self._take_ignored(ignored)
        else:
            self.list_ignored()
        return dict.fromkeys(untracked) | tracked

    def list_ignored(self) -> None:
        """Bring `ignored` up to date, after a change to the index or to the rules."""
        self._take_ignored(self._read((*_IGNORED, *self._rules))[0])

    def _take_ignored(self, listing: bytes) -> None:
        # git also lists a directory whose files all happen to be ignored, beside those files.
        paths = set(split(listing))
        self.ignored = paths - {parent + b"/" for path in paths for parent in safe_files.parents(path.rstrip(b"/"))}

    def differing(self) -> list[bytes]:
        return split(self._read(("diff-files", "-z", "--name-only"))[0])

    def untracked(self, limit: int | None = None) -> list[bytes]:
        return self._without_generated(self._entering_repositories(self._others(limit), limit), limit)

    def _without_generated(self, untracked: list[bytes], limit: int | None = None) -> list[bytes]:
        """Ignore each newly found virtual environment or cache from now on, at the rank of the other leftovers."""
        marked = ignores.marked_directories(untracked) - self._marked
        if not marked:
            return untracked
        self._marked |= marked
        tracked = {*split(self._read(("ls-files", "-z"))[0]), *self.also_tracked()}
        paths = [path for directory in marked for path in ignores.generated_paths(directory, tracked)]
        self.generated.update(paths)
        with self._patterns.open("ab") as file:
            file.writelines(b"\n" + literal_pattern(path) for path in paths)
        return self._entering_repositories(self._others(limit), limit)

    def edited_under(self, directories: Iterable[str], *, with_ignored: bool) -> list[bytes]:
        """The paths in these directories that differ from the index, or are new."""
        rules = () if with_ignored else self._rules
        places = (f":(literal){directory}" for directory in directories)
        return sorted(set(split(self._read(("ls-files", "-zmo", *rules, "--", *places))[0])))

    def tracked_but_ignored(self) -> list[bytes]:
        return split(self._read(("ls-files", "-zci", *self._rules))[0])

    def refresh(self) -> None:
        """Note the status of files whose content is as the index has it, so that they stop being candidates."""
        self._read(("update-index", "-q", "--refresh"))

    def record(self, entries: dict[bytes, Blob | None]) -> set[bytes]:
        """Put entries in the index, or take them out. Gives the paths that git will not hold, such as `.GIT/x`."""
        lines = index_info(entries, self._id_length)
        errors = self._read(("update-index", "-z", "--index-info"), data=lines, errors=True)[0]
        return {path for path in entries if errors and b"Ignoring path %s\n" % path in errors}

    def _others(self, limit: int | None) -> list[bytes]:
        command = ("ls-files", "-zo", *self._rules)
        if limit is None:
            return split(self._read(command)[0])
        (done,) = self._attempt((command,), b"", _COUNTING_SECONDS)
        if done.returncode > 0:
            raise self._git.failed(command[0], done.stderr)
        if done.returncode or done.stdout.count(b"\0") > limit:
            raise TooManyFiles
        return split(done.stdout)

    def _entering_repositories(self, others: list[bytes], limit: int | None = None) -> list[bytes]:
        """Replace each nested repository among the untracked paths with its files.

        git lists a nested repository as one directory, unless the index holds a path inside. So it gets a placeholder.
        """
        placeholders: dict[bytes, Blob | None] = {}
        try:
            while nested := {path + _PLACEHOLDER for path in others if path.endswith(b"/")} - placeholders.keys():
                placeholders |= dict.fromkeys(nested)
                self.record(dict.fromkeys(nested, Blob(safe_files.FILE, b"1" * self._id_length)))
                others = self._others(limit)
        finally:
            if placeholders:
                self.record(placeholders)
        return [path for path in others if not path.endswith(b"/")]

    def _read(self, *commands: tuple[str, ...], data: bytes = b"", errors: bool = False) -> list[bytes]:
        """Run commands side by side. A job that writes meanwhile can make one fail, so each gets several attempts."""
        for seconds in _ATTEMPT_SECONDS:
            results = self._attempt(commands, data, seconds)
            failure = next((result for result in results if result.returncode), None)
            shut_out = self._is_workspace and any(b"Permission denied" in result.stderr for result in results)
            if not failure and not (shut_out and seconds == _ATTEMPT_SECONDS[0]):
                return [result.stderr if errors else result.stdout for result in results]
            if self._is_workspace:
                safe_files.make_readable(self._git.directory)
            Path(self._git.environment["GIT_INDEX_FILE"] + ".lock").unlink(missing_ok=True)
        assert failure
        raise self._git.failed(failure.args[0], failure.stderr)

    def _attempt(
        self, commands: tuple[tuple[str, ...], ...], data: bytes, seconds: float
    ) -> list[subprocess.CompletedProcess[bytes]]:
        deadline = time.monotonic() + seconds
        results = []
        with contextlib.ExitStack() as running:
            processes = [running.enter_context(self._git.spawn(*command)) for command in commands]
            for command, process in zip(commands, processes, strict=True):
                try:
                    output, errors = process.communicate(data, max(deadline - time.monotonic(), 0.1))
                except subprocess.TimeoutExpired:
                    process.kill()
                    output = b""
                    errors = b"it did not finish in %d seconds" % seconds
                results.append(subprocess.CompletedProcess(command, process.wait(), output, errors))
        return results
