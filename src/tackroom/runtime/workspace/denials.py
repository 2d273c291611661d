"""Which of a project's paths are denied to an agent, in the words of its policy."""

import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.grants import Grants
from tackroom.core.util.globs import glob_matcher, glob_problem
from tackroom.runtime import safe_files


@frozen
class Patterns:
    """Paths are relative to the project's root. With no patterns it is false, so that callers can skip their work."""

    patterns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for pattern in self.patterns:
            if problem := glob_problem(pattern):
                raise UsageError(f"'{pattern}' cannot be used: {problem}.")

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def match(self, path: bytes) -> bool:
        name = os.fsdecode(path)
        return any(glob_matcher(pattern)(name) for pattern in self.patterns)

    def lead_through(self, path: bytes) -> bool:
        """Whether a pattern names this path as a folder, so that a link there would decide what the pattern covers."""
        names = os.fsdecode(path).split("/")
        for parts in map(_parts, self.patterns):
            if len(parts) > len(names) and "**" not in parts[: len(names)] and all(map(fnmatchcase, names, parts)):
                return True
        return self.match(path + b"/\1")

    def reach_into(self, folder: bytes) -> bool:
        """Whether anything in the folder could match."""
        names = os.fsdecode(folder).split("/")
        for parts in map(_parts, self.patterns):
            fixed = parts[: parts.index("**")] if "**" in parts else parts
            if any("[" in part for part in fixed) or all(map(fnmatchcase, names, fixed)):
                return True
        return False

    def find(self, folder: Path, place: bytes = b"") -> Iterator[bytes]:
        """The files and links that match, relative to a folder which stands at `place` in the project."""
        pending = [b""]
        top = os.fsencode(folder)
        while self and pending:
            inner = pending.pop()
            with os.scandir(os.path.join(top, inner)) as scan:
                entries = [(os.path.join(inner, entry.name), entry.is_dir(follow_symlinks=False)) for entry in scan]
            for path, is_folder in entries:
                whole = os.path.join(place, path)
                if is_folder and whole != b".git" and self.reach_into(whole):
                    pending.append(path)
                elif not is_folder and self.match(whole):
                    yield path

    def purge(self, folder: Path, place: bytes = b"") -> None:
        """Delete what matches from a folder of ours. No sandbox may be using it."""
        for last_try in (False, True):
            try:
                for path in list(self.find(folder, place)):
                    safe_files.delete(folder, path)
                return
            except PermissionError:
                if last_try:
                    raise
                safe_files.loosen(folder)


def _parts(pattern: str) -> list[str]:
    """A pattern's segments from the root. One with no slash but a last matches at any depth."""
    body = pattern.rstrip().rstrip("/")
    return body.removeprefix("./").lstrip("/").split("/") if "/" in body else ["**", body]


@frozen
class Denials:
    """`hidden` paths are in snapshots and not in the sandbox. `frozen` ones, the hidden among them, never change."""

    hidden: Patterns = Patterns()
    frozen: Patterns = Patterns()

    @classmethod
    def of(cls, grants: Grants) -> "Denials":
        return cls(Patterns(tuple(grants.unreadable)), Patterns((*grants.unreadable, *grants.uneditable)))

    def refused(
        self, changed: Iterable[bytes], links: Iterable[bytes], absent: Iterable[bytes], also: Iterable[bytes] = ()
    ) -> set[bytes]:
        """The changed paths that must be put back, with `also`. `absent` are the hidden paths of the last snapshot.

        A tree cannot hold a file and a folder of one name, so whatever would displace a frozen path is refused too.
        """
        paths = set(changed)
        refused = {path for path in paths if self.frozen.match(path)}.union(also)
        refused |= {path for path in links if self.frozen.lead_through(path)}
        kept = refused.union(absent)
        above = {folder for path in kept for folder in safe_files.parents(path)}
        return refused | {path for path in paths if path in above or not kept.isdisjoint(safe_files.parents(path))}
