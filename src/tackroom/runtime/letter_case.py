"""File systems that take `README` and `readme` for one name, as those of macOS do by default.

git and a sandbox take them for two. So a tree that has both is refused there, since one would overwrite the other.
"""

import os
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.runtime.git.command import format_paths
from tackroom.runtime.safe_files import parents


def ignores_case(directory: Path) -> bool:
    """Whether a directory can also be reached with the letters of its name in the other case."""
    try:
        return directory.samefile(directory.with_name(directory.name.swapcase()))
    except OSError:
        return False


def folded(path: bytes) -> str:
    """What is the same in two paths that such a file system takes for one. It also joins the two forms of `é`."""
    return unicodedata.normalize("NFD", os.fsdecode(path).casefold())


def require_distinct(paths: Iterable[bytes]) -> None:
    seen: dict[str, bytes] = {}
    for path in paths:
        for place in (*parents(path), path):
            if (other := seen.setdefault(folded(place), place)) != place:
                raise UsageError(
                    f"The names {format_paths([place, other])} differ only by case, and this disk cannot hold both. "
                    "Rename one, or put TACKROOM_HOME on a case-sensitive volume."
                )


def is_spelled_so(root: Path, path: bytes) -> bool:
    """Whether a path is there under exactly this name, and not only under one that the file system takes for it."""
    with suppress(OSError):
        places = (os.path.split(os.path.join(os.fsencode(root), place)) for place in (path, *parents(path)))
        return all(name in os.listdir(directory) for directory, name in places)
    return False
