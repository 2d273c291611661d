"""Files that configure both a project and its tests. Each function gives `source` with the test settings of `tests`.

It gives `source` itself, byte for byte, where those are the same. A file that cannot be parsed raises `ValueError`.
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

_Place = tuple[str, ...]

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
    for place in (("workspace", "members"), ("features", "default")):
        lost = [name for name in _at(other, place) or () if name not in (_at(document, place) or ())]
        lost = [name for name in lost if place[0] == "workspace" or name in document.get("features", ())]
        if lost and place[0] in document:
            document[place[0]][place[1]] = [*(_at(document, place) or ()), *lost]
            changed = True
    return tomli_w.dumps(document).encode() if changed else source


def mixed_package(source: bytes, tests: bytes, scripts: Collection[str]) -> bytes:
    package = json.loads(source)
    other = json.loads(tests or b"{}")
    places: list[_Place] = [*((key,) for key in (*_NODE_RUNNERS, "eslintConfig")), *(("scripts", s) for s in scripts)]
    # A runner may be added or upgraded, but not swapped for another package of the same name.
    places += [
        (group, name)
        for group in ("dependencies", "devDependencies", "overrides")
        for name in _NODE_RUNNERS
        if _NOT_FROM_THE_REGISTRY.search(str(package.get(group, {}).get(name, "")))
    ]
    return json.dumps(package, indent=2).encode() + b"\n" if _copy(other, package, places) else source


def mixed_setup_cfg(source: bytes, tests: bytes, tools: Collection[str]) -> bytes:
    names = (*_PYTHON_RUNNERS, *(name for name in _PYTHON_LINTERS if name in tools))
    document = _ini(source)
    other = _ini(tests)
    places: list[_Place] = [
        (each,) for each in {*document, *other} if re.split(r"\W", each.removeprefix("tool:"))[0] in names
    ]
    if not _copy(other, document, [*places, ("options.entry_points", "pytest11")]):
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
    if [(place, _canonical(each)) for place, _, each in own] == [
        (place, _canonical(each)) for place, _, each in theirs
    ]:
        return source
    for _, parent, setting in own:
        parent.remove(setting)
    for place, _, setting in theirs:
        parent = project
        for tag in place:
            child = parent.find(tag)
            parent = ElementTree.SubElement(parent, tag) if child is None else child
        parent.append(setting)
    written: bytes = ElementTree.tostring(project, encoding="utf-8")
    return written


def _copy(origin: dict[str, Any], target: dict[str, Any], places: Collection[_Place]) -> bool:
    """Make each place of `target` as it is in `origin`, and say whether any differed."""
    differing = [place for place in places if _at(origin, place) != _at(target, place)]
    for *outer, key in differing:
        table = target
        for name in outer:
            table = table.setdefault(name, {})
        table[key] = _at(origin, (*outer, key))
        if table[key] is None:
            del table[key]
    return bool(differing)


def _at(document: Any, place: _Place) -> Any:
    for key in place:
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
    """Without namespaces, which Maven does not need."""
    try:
        root = ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None
    root.attrib.clear()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _maven_settings(
    parent: ElementTree.Element, place: _Place
) -> Iterator[tuple[_Place, ElementTree.Element, ElementTree.Element]]:
    for child in parent:
        if _MAVEN_SETTING.fullmatch(child.tag) or _MAVEN_PLUGIN.fullmatch(child.findtext("artifactId", "").strip()):
            yield place, parent, child
        else:
            yield from _maven_settings(child, (*place, child.tag))


def _canonical(element: ElementTree.Element) -> list[tuple[str, str]]:
    return [(each.tag, (each.text or "").strip()) for each in element.iter()]
