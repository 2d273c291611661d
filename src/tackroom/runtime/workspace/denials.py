"""The paths of a project that an agent's policy denies it, as glob patterns."""

import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.grants import Grants
from tackroom.core.util.globs import glob_matcher, glob_problem, may_match
from tackroom.runtime import safe_files


@frozen
class Patterns:
    """Glob patterns, relative to the project's root. With none it is false, so that callers can skip work.

    As in .gitignore, one that starts with `!` is an exception to those before it.
    """

    patterns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for pattern in self.patterns:
            if problem := glob_problem(pattern.removeprefix("!")):
                raise UsageError(f"'{pattern}' cannot be used: {problem}.")

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def match(self, path: bytes) -> bool:
        name = os.fsdecode(path)
        for pattern in reversed(self.patterns):
            if glob_matcher(pattern.removeprefix("!"))(name):
                return not pattern.startswith("!")
        return False

    def select(self, paths: list[bytes]) -> list[bytes]:
        """The paths that match. For a large tree it is much quicker than asking about each."""
        # `match` ignores any white space at a pattern's end, such as a no-break space.
        denying = [os.fsencode(pattern.strip()) for pattern in self.patterns if not pattern.startswith("!")]
        return list(filter(self.match, may_match(paths, denying)))

    def _segments(self) -> Iterator[list[str]]:
        return (_parts(pattern) for pattern in self.patterns if not pattern.startswith("!"))

    def lead_through(self, path: bytes) -> bool:
        """Whether a pattern names this path as a directory, so that a link there would decide what it covers."""
        names = os.fsdecode(path).split("/")
        for parts in self._segments():
            if len(parts) > len(names) and "**" not in parts[: len(names)] and all(map(fnmatchcase, names, parts)):
                return True
        return self.match(path + b"/\1")

    def reach_into(self, directory: bytes) -> bool:
        """Whether anything in the directory could match."""
        names = os.fsdecode(directory).split("/")
        for parts in self._segments():
            fixed = parts[: parts.index("**")] if "**" in parts else parts
            if any("[" in part for part in fixed) or all(map(fnmatchcase, names, fixed)):
                return True
        return False

    def find(self, directory: Path, place: bytes = b"") -> Iterator[bytes]:
        """The files and links that match, relative to a directory which stands at `place` in the project."""
        pending = [b""]
        top = os.fsencode(directory)
        while self and pending:
            inner = pending.pop()
            with os.scandir(os.path.join(top, inner)) as scan:
                entries = [(os.path.join(inner, entry.name), entry.is_dir(follow_symlinks=False)) for entry in scan]
            for path, is_directory in entries:
                whole = os.path.join(place, path)
                if is_directory and whole != b".git" and self.reach_into(whole):
                    pending.append(path)
                elif not is_directory and self.match(whole):
                    yield path

    def purge(self, directory: Path, place: bytes = b"") -> None:
        """Delete what matches from a directory of ours. No sandbox may be using it."""

        def delete() -> None:
            for path in list(self.find(directory, place)):
                safe_files.delete(directory, path)

        safe_files.despite_modes(directory, delete)


def _parts(pattern: str) -> list[str]:
    """A pattern's segments from the root. One with no slash but a last matches at any depth."""
    body = pattern.rstrip().rstrip("/")
    return body.removeprefix("./").lstrip("/").split("/") if "/" in body else ["**", body]


@frozen
class Denials:
    """The paths that an agent may not read, and those that it may not edit."""

    # These are in snapshots and not in the sandbox.
    hidden: Patterns = Patterns()
    # These never change. The hidden paths are among them.
    frozen: Patterns = Patterns()

    @classmethod
    def of(cls, grants: Grants) -> "Denials":
        return cls(Patterns(tuple(grants.unreadable)), Patterns((*grants.unreadable, *grants.uneditable)))

    def refused(
        self, changed: Iterable[bytes], links: Iterable[bytes], absent: Iterable[bytes], also: Iterable[bytes] = ()
    ) -> set[bytes]:
        """The changed paths that must be put back, with `also`. `absent` are the hidden paths of the last snapshot.

        A tree cannot hold a file and a directory of one name, so whatever would displace a frozen path is refused too.
        """
        paths = set(changed)
        refused = {path for path in paths if self.frozen.match(path)}.union(also)
        refused |= {path for path in links if self.frozen.lead_through(path)}
        kept = refused.union(absent)
        above = {directory for path in kept for directory in safe_files.parents(path)}
        return refused | {path for path in paths if path in above or not kept.isdisjoint(safe_files.parents(path))}
