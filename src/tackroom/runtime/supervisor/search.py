"""Searching files. It runs in a process of its own, because nothing but a kill interrupts a regular expression.

It prints a line of JSON for each match as it goes, so that a search that is cut short keeps what it found.
"""

from __future__ import annotations

import errno
import json
import os
import re

from . import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MAX_FILE = 16 << 20
MAX_LINE = 400


def search(pattern: str, path: str, glob: str | None, limit: int, ignore: str, environment: dict[str, str]) -> None:
    """Print up to `limit` + 1 matches as lists, or a refusal as an object. The current folder is the root."""
    try:
        wanted = re.compile(pattern)
        named = _glob(glob) if glob else None
        os.stat(path)
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        return _print({"error": "EINVAL", "message": f"Not a valid pattern: {error}"})
    except OSError as error:
        return _print({"error": errno.errorcode.get(error.errno or 0, "EIO"), "message": f"{path}: {error.strerror}"})
    for name in _candidates(path, ignore, environment):
        if named and not (named.fullmatch(name) or named.fullmatch(os.path.relpath(name, path))):
            continue
        for number, text in _matches(name, wanted):
            _print([name, number, text])
            limit -= 1
            if limit < 0:
                return None
    return None


def _print(value: object) -> None:
    os.write(1, json.dumps(value).encode() + b"\n")


def _matches(name: str, wanted: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    try:
        data = files.read(name, MAX_FILE)
    except OSError:
        return
    if not data or b"\0" in data[:8000]:
        return
    lines = data.decode("utf-8-sig", "replace").replace("\r\n", "\n").split("\n")
    # Most files have no match, and this finds that out without a step of Python for each line.
    if not any(map(wanted.search, lines)):
        return
    for number, line in enumerate(lines if lines[-1] else lines[:-1], 1):
        found = wanted.search(line)
        if found:
            start = max(0, found.start() - MAX_LINE // 4) if len(line) > MAX_LINE else 0
            end = start + MAX_LINE
            yield number, "…" * (start > 0) + line[start:end] + "…" * (end < len(line))


def _glob(glob: str) -> re.Pattern[str]:
    """As in .gitignore, with {a,b} too: a pattern with no slash matches a file's name at any depth."""
    meaning = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(?:", "}": ")"}
    if "{" in glob:
        meaning[","] = "|"
    parts = [] if "/" in glob else [meaning["**/"]]
    for token in re.findall(r"\*\*/?|\[[^]]+\]|.", re.sub(r"^\.?/", "", glob)):
        is_class = token.startswith("[") and len(token) > 1
        parts.append(token.replace("[!", "[^") if is_class else meaning.get(token, re.escape(token)))
    return re.compile("".join(parts), re.DOTALL)


def _candidates(path: str, ignore: str, environment: dict[str, str]) -> list[str]:
    """A file or an ignored folder that is asked for by name is searched all the same."""
    place = os.path.relpath(os.path.realpath(path))
    inside = place.split("/")[0] != ".."
    if not os.path.isdir(path):
        return [place if inside else path]
    names = _unignored(place, ignore, environment) if inside else []
    return sorted(name for name in set(names or _walk(place if inside else path)) if not os.path.islink(name))


def _unignored(folder: str, ignore: str, environment: dict[str, str]) -> list[str]:
    import subprocess
    import tempfile

    def listed(top: str, under: str) -> Iterator[str]:
        command = ["git", "--literal-pathspecs", "-c", "core.fsmonitor=false", "--work-tree=."]
        listing = ["ls-files", "-zco", "--exclude-standard", f"--exclude-from={spare}/ignore", "--", under]
        # The agent's repository knows which ignored files are tracked. The spare one serves where that is unusable.
        for git_dir in (".git", spare):
            done = subprocess.run(
                [*command, f"--git-dir={git_dir}", *listing], cwd=top, env=environment, capture_output=True
            )
            if done.returncode == 0:
                break
        for name in os.fsdecode(done.stdout).split("\0")[:-1]:
            whole = os.path.normpath(os.path.join(top, name))
            yield from listed(whole, ".") if name.endswith("/") else [whole]

    try:
        with tempfile.TemporaryDirectory() as spare:
            for name in ("objects", "refs"):
                os.mkdir(os.path.join(spare, name))
            files.write(os.path.join(spare, "HEAD"), b"ref: refs/heads/main\n")
            files.write(os.path.join(spare, "ignore"), os.fsencode(ignore))
            return list(listed(".", folder))
    except OSError:
        return []


def _walk(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for name in names:
            yield os.path.normpath(os.path.join(folder, name))
