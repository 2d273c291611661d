"""Swapping the test settings in files that configure both a project and its tests.

Each function returns `source` with the test settings of `tests`. It returns `source` itself, byte for byte, where those
are the same. A file that cannot be parsed raises `ValueError`.
"""

import configparser
import io
import json
import re
import tomllib
from collections.abc import Collection, Iterator
from typing import Any
from xml.etree import ElementTree

import tomli_w

from tackroom.core.util.text import decode_text

_KeyPath = tuple[str, ...]

_PYTHON_RUNNERS = ("pytest", "coverage", "tox", "nox", "poe", "taskipy")
_PYTHON_LINTERS = ("ruff", "mypy", "pyright", "pylint", "flake8", "black", "isort")
_PYPROJECT = (("tool", "pdm", "scripts"), ("tool", "hatch", "envs"), ("project", "entry-points", "pytest11"))
_CARGO = (
    *(("package", "autotests"), ("test",), ("profile", "test"), ("workspace", "default-members")),
    *(("lib", key) for key in ("test", "doctest", "harness")),
    *(("profile", "dev", key) for key in ("debug-assertions", "overflow-checks")),
    ("workspace", "exclude"),
)
_NODE_RUNNERS = ("jest", "mocha", "ava", "vitest", "nyc", "c8", "tap", "jasmine")
_NOT_FROM_THE_REGISTRY = re.compile(r"[:/]")
_MAVEN_SETTING = re.compile(r"skip\w*Tests?|skipITs|test|maven\.test\..*|(surefire|failsafe)\..*|testSourceDirectory")
_MAVEN_PLUGIN = re.compile(r"maven-(surefire|failsafe)-plugin")


def mixed_pyproject(source: bytes, tests: bytes, tools: Collection[str]) -> bytes:
    names = (*_PYTHON_RUNNERS, *(name for name in _PYTHON_LINTERS if name in tools))
    document = _toml(source)
    changed = _copy(_toml(tests), document, [*_PYPROJECT, *(("tool", name) for name in names)])
    return tomli_w.dumps(document).encode() if changed else source


def mixed_cargo(source: bytes, tests: bytes) -> bytes:
    document = _toml(source)
    other = _toml(tests)
    changed = _copy(other, document, _CARGO)
    originals = {target.get("name"): target for target in other.get("bin", ())}
    for target in document.get("bin", ()):
        changed |= _copy(originals.get(target.get("name"), {}), target, [("test",), ("harness",)])
    # Tests go unrun with the member or the default feature that they belong to.
    for key_path in (("workspace", "members"), ("features", "default")):
        lost = [name for name in _value_at(other, key_path) or () if name not in (_value_at(document, key_path) or ())]
        lost = [name for name in lost if key_path[0] == "workspace" or name in document.get("features", ())]
        if lost and key_path[0] in document:
            document[key_path[0]][key_path[1]] = [*(_value_at(document, key_path) or ()), *lost]
            changed = True
    return tomli_w.dumps(document).encode() if changed else source


def mixed_package(source: bytes, tests: bytes, scripts: Collection[str]) -> bytes:
    package = json.loads(source)
    other = json.loads(tests or b"{}")
    key_paths: list[_KeyPath] = [
        *((key,) for key in (*_NODE_RUNNERS, "eslintConfig")),
        *(("scripts", s) for s in scripts),
    ]
    # A runner may be added or upgraded, but not swapped for another package of the same name.
    key_paths += [
        (group, name)
        for group in ("dependencies", "devDependencies", "overrides")
        for name in _NODE_RUNNERS
        if _NOT_FROM_THE_REGISTRY.search(str(package.get(group, {}).get(name, "")))
    ]
    if not _copy(other, package, key_paths):
        return source
    return json.dumps(package, indent=2).encode() + b"\n"


def mixed_setup_cfg(source: bytes, tests: bytes, tools: Collection[str]) -> bytes:
    names = (*_PYTHON_RUNNERS, *(name for name in _PYTHON_LINTERS if name in tools))
    document = _ini(source)
    other = _ini(tests)
    key_paths: list[_KeyPath] = [
        (each,) for each in {*document, *other} if re.split(r"\W", each.removeprefix("tool:"))[0] in names
    ]
    if not _copy(other, document, [*key_paths, ("options.entry_points", "pytest11")]):
        return source
    parser = configparser.ConfigParser(interpolation=None)
    text = io.StringIO()
    parser.read_dict(document)
    parser.write(text)
    return text.getvalue().encode()


def mixed_pom(source: bytes, tests: bytes) -> bytes:
    project = _xml(source)
    other = _xml(tests or b"<project/>")
    own = list(_maven_settings(project, ()))
    theirs = list(_maven_settings(other, ()))
    own_settings = [(key_path, _canonical(each)) for key_path, _, each in own]
    their_settings = [(key_path, _canonical(each)) for key_path, _, each in theirs]
    if own_settings == their_settings:
        return source
    for _, parent, setting in own:
        parent.remove(setting)
    for key_path, _, setting in theirs:
        parent = project
        for tag in key_path:
            child = parent.find(tag)
            parent = ElementTree.SubElement(parent, tag) if child is None else child
        parent.append(setting)
    written: bytes = ElementTree.tostring(project, encoding="utf-8")
    return written


def _copy(origin: dict[str, Any], target: dict[str, Any], key_paths: Collection[_KeyPath]) -> bool:
    """Make each key of `target` as it is in `origin`, and return whether any differed."""
    differing = [key_path for key_path in key_paths if _value_at(origin, key_path) != _value_at(target, key_path)]
    for *outer, key in differing:
        table = target
        for name in outer:
            table = table.setdefault(name, {})
        table[key] = _value_at(origin, (*outer, key))
        if table[key] is None:
            del table[key]
    return bool(differing)


def _value_at(document: Any, key_path: _KeyPath) -> Any:
    for key in key_path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _toml(content: bytes) -> dict[str, Any]:
    return tomllib.loads(decode_text(content))


def _ini(content: bytes) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(decode_text(content))
    except configparser.Error as error:
        raise ValueError(str(error)) from None
    return {name: dict(parser[name]) for name in parser.sections()}


def _xml(content: bytes) -> ElementTree.Element:
    """Parse XML without its namespaces, which Maven does not need."""
    try:
        root = ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None
    root.attrib.clear()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _maven_settings(
    parent: ElementTree.Element, key_path: _KeyPath
) -> Iterator[tuple[_KeyPath, ElementTree.Element, ElementTree.Element]]:
    for child in parent:
        if _MAVEN_SETTING.fullmatch(child.tag) or _MAVEN_PLUGIN.fullmatch(child.findtext("artifactId", "").strip()):
            yield key_path, parent, child
        else:
            yield from _maven_settings(child, (*key_path, child.tag))


def _canonical(element: ElementTree.Element) -> list[tuple[str, str]]:
    return [(each.tag, (each.text or "").strip()) for each in element.iter()]
