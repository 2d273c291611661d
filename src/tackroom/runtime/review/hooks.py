"""Which of the user's git hooks would run code that a change has written.

A hook runs on the host, as the user, once the merged files are in place. It is the agent's if the change touches the
hook itself, a link on the way to it, or any file that it names or imports, directly or through another such file.
Naming is judged by words alone and errs towards yes, which costs the user one flag.
"""

import json
import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tackroom.runtime import safe_files
from tackroom.runtime.git import project
from tackroom.runtime.git.command import Git

_PACKAGE_MANAGERS = ("npm", "npx", "pnpm", "yarn", "bun")
# These programs read their instructions from files that a hook need not name.
_READ_BY = {
    **dict.fromkeys(_PACKAGE_MANAGERS, ("package.json", ".npmrc")),
    "make": ("Makefile", "GNUmakefile", "makefile"),
    "just": ("justfile", "Justfile"),
    "bundle": ("Gemfile",),
    "pre-commit": (".pre-commit-config.yaml",),
    "pre_commit": (".pre-commit-config.yaml",),
    "overcommit": (".overcommit.yml", ".git-hooks"),
    "lefthook": (
        ".lefthook",
        *(
            f"{name}.{suffix}"
            for name in ("lefthook", ".lefthook", ".config/lefthook", "lefthook-local")
            for suffix in ("yml", "yaml", "toml", "json")
        ),
    ),
}
_COMMAND_SETTING = re.compile(r"filter\..*\.(clean|smudge|process)|core\.fsmonitor|gpg\.(.*\.)?program")
_WORD = re.compile(r"[\w.@+/-]+")
_COMMENT = re.compile(r"^\s*#(?!!).*", re.MULTILINE)
_PROSE = (".md", ".rst", ".txt", ".lock")
_MODULE_ENDINGS = (
    ".py",
    "/__init__.py",
    "/__main__.py",
    *(f"{part}.{suffix}" for part in ("", "/index") for suffix in ("js", "mjs", "cjs", "ts")),
    ".rb",
)
_IMPORTING = re.compile(r"^.*(?:\b(?:import|from|require|require_relative|node)\b|\s-m\s).*$", re.MULTILINE)
_ENTRY = re.compile(r"\bentry\b.*(?:[>|]-?\n.*)?")
_INSTALLING = ("preinstall", "install", "postinstall", "prepare")
_MAX_BYTES = 256 << 10
_MAX_LINKS = 40


def touched_hooks(user: Git, names: Iterable[str], changed: Collection[bytes]) -> dict[str, Path]:
    """Those of these hooks that the change adds, or whose code it changes, each with a path that makes it so."""
    directory = _hooks_directory(user)
    touched = {}
    for name in names:
        starts = [directory / name]
        # Husky's hooks are stubs in `_`, and each runs the script of its name one directory up.
        if directory.name == "_":
            starts.append(directory.parent / name)
        if found := _touches(user.directory, changed, starts):
            touched[name] = found.relative_to(user.directory)
    return touched


def touched_settings(user: Git, changed: Collection[bytes]) -> list[str]:
    """The settings, such as a filter's, that name a command whose code the change changes."""
    root = user.directory
    commands = {
        key: value for key, value in project.settings(Git.as_user(root)).items() if _COMMAND_SETTING.fullmatch(key)
    }
    return [key for key, command in commands.items() if _touches(root, changed, _named_in(command, root, root))]


def without_hooks(user: Git, names: Iterable[str], skipped: Collection[str], scratch: Path) -> Path:
    """A hooks directory that runs the user's own, but for the skipped. Each still sees its own path as `$0`."""
    scratch.mkdir()
    directory = _hooks_directory(user)
    for name in names:
        if name not in skipped and os.access(directory / name, os.X_OK):
            (scratch / name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(str(directory / name))} "$@"\n'))
            (scratch / name).chmod(0o700)
    return scratch


def _hooks_directory(user: Git) -> Path:
    """The user's hooks directory. tackroom's own calls of git switch hooks off, so this one is made as the user's."""
    return Git.as_user(user.directory).path_of("hooks")


def _touches(root: Path, changed: Collection[bytes], starts: Iterable[Path]) -> Path | None:
    """The first changed path that the files in `starts` are, or name, directly or not."""
    files = {root / os.fsdecode(path) for path in changed}
    directories = {root / os.fsdecode(parent) for path in changed for parent in safe_files.parents(path)}
    # A hook may run all that is in a directory of hooks. Any other directory that it names is only its input.
    files |= {each for each in directories if each.name.endswith(".d") or "hook" in each.name}
    pending = list(starts)
    seen = set[Path]()
    while pending:
        *on_the_way, target = _resolution(pending.pop())
        for place in (*(place for place in on_the_way if place not in directories), target):
            if place in files:
                return place
        if target not in seen:
            seen.add(target)
            pending += _named_by(target, root)
    return None


def _resolution(path: Path) -> list[Path]:
    """Every place that opening the path goes through, links among them. The last is where it leads."""
    here = Path("/")
    visited = [here]
    remaining = list(path.parts)
    links = 0
    while remaining:
        step = Path(os.path.normpath(here / remaining.pop(0)))
        visited.append(step)
        if os.path.islink(step) and links < _MAX_LINKS:
            links += 1
            remaining[:0] = step.readlink().parts
        else:
            here = step
    return visited


def _named_by(file: Path, root: Path) -> Iterator[Path]:
    # Of package.json, only the scripts that a hook calls are followed, which `_named_in` does.
    if file.suffix in _PROSE or file.name == "package.json":
        return
    text = _COMMENT.sub("", _text_of(file))
    if file.name == ".pre-commit-config.yaml":
        text = "\n".join(_ENTRY.findall(text))
    yield from _named_in(text, file.parent, root)


def _text_of(file: Path) -> str:
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return ""
    with file.open("rb") as opened:
        content = opened.read(_MAX_BYTES)
    return "" if b"\0" in content else os.fsdecode(content)


def _named_in(text: str, beside: Path, root: Path) -> Iterator[Path]:
    text = _with_package_scripts(text, root)
    tokens = set(_WORD.findall(text))
    for line in _IMPORTING.findall(text):
        tokens.update(_module_files(_WORD.findall(line)))
    for word in tokens:
        parts = word.split("/")
        yield from (root / name for name in _READ_BY.get(parts[-1], ()))
        if word.startswith("/") and Path(word).is_relative_to(root):
            yield Path(word)
        # The start of a path is often a variable, so each of its endings may be what it means.
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            if ending and not ending.startswith("/"):
                yield root / ending
                yield beside / ending


def _module_files(tokens: list[str]) -> Iterator[str]:
    """The files that a line with an import may mean, as `from tools import sync` may mean tools/sync.py."""
    package = tokens[1] if tokens[:1] == ["from"] and tokens[1:] else ""
    for word in (*tokens, *(f"{package}.{word}" for word in tokens if package)):
        parts = [word] if "/" in word else word.strip(".").split(".")
        for length in range(1, len(parts) + 1):
            yield from ("/".join(parts[:length]) + ending for ending in _MODULE_ENDINGS)


def _with_package_scripts(text: str, root: Path) -> str:
    """The text, and the scripts of package.json that it calls by way of npm or its kin."""
    tokens = set(_WORD.findall(text))
    if tokens.isdisjoint(_PACKAGE_MANAGERS):
        return text
    try:
        scripts = {
            name: str(command) for name, command in json.loads(_text_of(root / "package.json"))["scripts"].items()
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return text
    if not tokens.isdisjoint(("install", "i", "ci", "yarn")):
        tokens.update(_INSTALLING)
    while called := [name for name in scripts if {name, name.removeprefix("pre"), name.removeprefix("post")} & tokens]:
        text = "\n".join([text, *map(scripts.pop, called)])
        tokens.update(_WORD.findall(text))
    return text
