"""Which untracked files stay out of snapshots, and which of them are dependency directories."""

import itertools
import os
import re
import stat
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from tackroom.runtime import safe_files

_DEPENDENCIES = (b".venv", b"venv", b"node_modules")

# What running a project leaves behind. These rank lowest, so a .gitignore can take any of them back.
_CACHES = (
    *(b"__pycache__/", b"*.pyc", b".pytest_cache/", b".mypy_cache/", b".ruff_cache/", b".hypothesis/"),
    *(b".DS_Store", b".tackroom-draft-*"),
)
_ANYWHERE = (*_CACHES, b".tox/", b".nox/", b".coverage", b"*.egg-info/", b".venv", b"node_modules")
_IN_AN_ENVIRONMENT = (b"bin", b"include", b"lib", b"lib64", b"share", b"pyvenv.cfg")
_LEFTOVERS = (
    *_ANYWHERE,
    # Below the root, `venv` may be a package of source, so only what a virtual environment holds is left out.
    *(b"/venv", *(b"**/venv/" + part for part in _IN_AN_ENVIRONMENT)),
)
# A directory with one of these was made by a tool, whatever it is called: a virtual environment, conda's, or a cache.
_MARKER_FILES = (b"/pyvenv.cfg", b"/conda-meta/history", b"/CACHEDIR.TAG")

MAX_NAMED = 100
# A directory with more files than this is named as a whole.
_MAX_FILES_LISTED = 5


def is_cache(path: bytes) -> bool:
    """Whether it is remade, with no network and at little cost, by whatever needs it."""
    return _has_part(path, _CACHES)


def is_leftover(path: bytes) -> bool:
    """Whether it is a cache or a dependency, which nobody expects in a change."""
    return _has_part(path, (*_ANYWHERE, b"venv"))


def _has_part(path: bytes, patterns: Iterable[bytes]) -> bool:
    return any(fnmatchcase(part, pattern.rstrip(b"/")) for pattern in patterns for part in path.split(b"/"))


def marked_directories(untracked: Iterable[bytes]) -> set[bytes]:
    """The directories that these files mark as made by a tool. The root is the empty path."""
    rooted = (b"/" + path for path in untracked)
    return {
        path.removesuffix(mark)[1:]
        for path in rooted
        if path.endswith(_MARKER_FILES)
        for mark in _MARKER_FILES
        if path.endswith(mark)
    }


def generated_paths(directory: bytes, tracked: Collection[bytes]) -> list[bytes]:
    """What to leave out of a marked directory. Where it is also a source directory, that is its environment alone."""
    source = safe_files.directories_of(tracked) | set(tracked)
    if directory not in source:
        return [directory]
    return [path for part in _IN_AN_ENVIRONMENT if (path := os.path.join(directory, part)) not in source]


def literal_pattern(path: bytes) -> bytes:
    """A pattern that matches this path alone."""
    return b"/" + re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", path).replace(b"\n", b"?")


def default_patterns(tracked: Iterable[bytes]) -> bytes:
    """The ignore patterns that every workspace has.

    A directory that is named like a dependency and holds tracked files is source, so it is exempt.
    """
    directories = safe_files.directories_of(tracked)
    source = sorted(directory for directory in directories if directory.rpartition(b"/")[2] in _DEPENDENCIES)
    return b"".join(
        pattern + b"\n" for pattern in (*_LEFTOVERS, *(b"!" + literal_pattern(directory) for directory in source))
    )


def find_dependencies(root: Path, tracked: Collection[bytes], home: Path) -> tuple[str, ...]:
    """The untracked dependency directories that lie beside tracked files, at any depth."""
    directories = safe_files.directories_of(tracked)
    top = os.fsencode(root) + b"/"
    places = ((directory + b"/" + name).lstrip(b"/") for directory in sorted(directories) for name in _DEPENDENCIES)
    untracked = [path for path in places if path not in directories and os.access(top + path, os.F_OK)]
    names = [os.fsdecode(path) for path in untracked if os.path.isdir(top + path) and path not in tracked]
    return tuple(name for name in names if _is_dependency_directory(root / name, home))


def _is_dependency_directory(directory: Path, home: Path) -> bool:
    real = directory.resolve()
    if home.is_relative_to(real):
        return False
    if directory.name == "node_modules":
        return real.name == "node_modules"
    # A link may lead anywhere, and `venv` may be anything, so these must show what they are.
    plain = directory.name == ".venv" and real == directory
    return plain or any(os.path.exists(real / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def is_covered(path: bytes, ignored: Collection[bytes]) -> bool:
    """Whether a path is ignored. `ignored` holds files, and directories with a slash at the end."""
    return path in ignored or any(parent + b"/" in ignored for parent in safe_files.parents(path))


def ignored_to_report(files: Path, ignored: Collection[bytes], written: Iterable[bytes]) -> list[bytes]:
    """The ignored paths to report as left out of the change.

    Caches and dependencies go unnamed, except where a file tool has `written` there, which is done on purpose.
    """
    named = [path for path in written if is_covered(path, ignored) and _may_exist(files, path)]
    others = (path for path in sorted(ignored) if not is_leftover(path))
    for path in itertools.islice(others, MAX_NAMED):
        named += _expand_directory(files, path) if path.endswith(b"/") else [path]
    return list(dict.fromkeys(named))[:MAX_NAMED]


def _may_exist(files: Path, path: bytes) -> bool:
    """Whether a path may be there in the sandbox.

    What is written in a dependency directory lies in an overlay, which the host does not see.
    """
    return is_leftover(path) or safe_files.mode_of(files, path) is not None


def _expand_directory(files: Path, directory: bytes) -> list[bytes]:
    under = safe_files.files_under(files, directory.rstrip(b"/"))
    # A layer has a device in the place of each file that is deleted.
    inside = (
        path for path in under if not is_leftover(path) and not stat.S_ISCHR(safe_files.mode_of(files, path) or 0)
    )
    first = list(itertools.islice(inside, _MAX_FILES_LISTED + 1))
    return sorted(first, key=os.fsdecode) if len(first) <= _MAX_FILES_LISTED else [directory]
