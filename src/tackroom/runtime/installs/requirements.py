"""What a project's dependency files ask for, read without running any of its code."""

import ast
import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from tackroom.core.util.text import decode_text
from tackroom.runtime.toolchains.tables import parse_toml, table

NODE_LOCKS = ("pnpm-lock.yaml", "yarn.lock", "package-lock.json", "npm-shrinkwrap.json")
PYTHON_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock")
PYTHON_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py")
# How the name of a file ends that a requirements file takes in.
INCLUDABLE = (".txt", ".in", ".pip", ".lock")

_OTHERS = (
    *("package.json", "pnpm-workspace.yaml", "Pipfile", "Pipfile.lock", "Cargo.toml", "Cargo.lock", "go.mod", "go.sum"),
    *("pom.xml", "build.gradle", "build.gradle.kts", "Gemfile", "Gemfile.lock", "MANIFEST.in", ".npmrc"),
)
_REQUIREMENTS_FILE = re.compile(r"(.*/)?(requirements/[^/]+|[^/]*(requirements|constraints)[^/]*)\.txt")
_NODE_KEYS = (
    *("dependencies", "devDependencies", "optionalDependencies", "peerDependencies", "overrides", "resolutions"),
    "workspaces",
)
_FOR_CHECKS = re.compile("test|dev|lint|typ|check|^ci$")
_INCLUDE = re.compile(r"\s*(?:-r|--requirement)[\s=]*(\S+)")
_MAX_INCLUDES = 100
_NAME = re.compile(r"([A-Za-z0-9][\w.-]*)\s*($|[\[(<>=!~;@\\])")

# The tables of a pyproject.toml that no installer acts on.
_OTHER_TOOLS = (
    *("pytest", "coverage", "tox", "ruff", "mypy", "pyright", "pylint", "flake8", "black", "isort", "bandit"),
    *("codespell", "towncrier", "cibuildwheel", "poe"),
)


def is_dependency_file(path: str) -> bool:
    known = (*NODE_LOCKS, *PYTHON_LOCKS, *PYTHON_MANIFESTS, *_OTHERS)
    return posixpath.basename(path) in known or is_requirements_file(path)


def is_requirements_file(path: str) -> bool:
    return path.endswith(".txt") and _REQUIREMENTS_FILE.fullmatch(path) is not None


def node_dependencies(content: bytes) -> dict[str, Any]:
    """The parts of a package.json that decide what is installed."""
    try:
        package = json.loads(content)
        return {key: package[key] for key in _NODE_KEYS if package.get(key)}
    except (ValueError, RecursionError, AttributeError):
        return {}


def package_name(requirement: str) -> str | None:
    """The name of a requirement's package, normalised as package indexes do. None for an option, a path or a URL."""
    found = _NAME.match(requirement)
    return re.sub(r"[-_.]+", "-", found[1]).lower() if found else None


def python_requirements(path: str, content: bytes) -> set[str]:
    """All lines of a requirements file, or the requirements in a manifest. Of its extras, only those for checks."""
    text = decode_text(content, errors="replace")
    if is_requirements_file(path):
        lines = (re.sub(r"(^|\s)#.*", "", raw).strip() for raw in text.splitlines())
        return {line for line in lines if line}
    read = {"pyproject.toml": _of_pyproject, "setup.cfg": _of_setup_cfg, "setup.py": _of_setup_py}
    # A file that cannot be parsed asks for nothing. Whatever else reads it will say what is wrong.
    with suppress(ValueError, SyntaxError, RecursionError, configparser.Error, AttributeError, TypeError):
        found = read[posixpath.basename(path)](text)
        return {each.strip() for each in found if isinstance(each, str) and package_name(each.strip())}
    return set()


def with_includes(path: str, read: Callable[[str], bytes]) -> bytes:
    """A requirements file, with the lines of what it takes in by `-r` under names that are not known as such."""
    seen = {path}

    def lines_of(name: str) -> Iterator[str]:
        for line in decode_text(read(name), errors="replace").splitlines():
            other = _included_by(line, name)
            if other is None or is_requirements_file(other) or len(seen) > _MAX_INCLUDES or not read(other):
                yield line
            elif other not in seen:
                seen.add(other)
                yield from lines_of(other)

    return "\n".join(lines_of(path)).encode()


def _included_by(line: str, path: str) -> str | None:
    """The project's file that a line of this requirements file takes in."""
    if not (include := _INCLUDE.match(line)):
        return None
    other = posixpath.normpath(posixpath.join(posixpath.dirname(path), include[1]))
    is_inside = not other.startswith(("/", "..")) and other.isprintable()
    return other if is_inside and other.endswith(INCLUDABLE) else None


def python_pins(content: bytes) -> dict[str, str]:
    """The version of each package that a lock file takes from an index, unless that depends on the platform."""
    versions: dict[str, set[str]] = {}
    with suppress(ValueError, RecursionError, KeyError, TypeError, AttributeError):
        for package in tomllib.loads(decode_text(content))["package"]:
            source = package.get("source", {})
            if source and "registry" not in source:
                continue
            if name := package_name(package["name"]):
                versions.setdefault(name, set()).add(str(package["version"]))
    return {name: found.pop() for name, found in versions.items() if len(found) == 1}


def locked_names(content: bytes) -> set[str]:
    """The names of all the packages in a lock file of uv's or Poetry's."""
    with suppress(ValueError, RecursionError, KeyError, TypeError):
        names = (package_name(package["name"]) for package in tomllib.loads(decode_text(content))["package"])
        return set(filter(None, names))
    return set()


def for_checks(pyproject: bytes, *path: str) -> list[str]:
    """Those names in a table of extras or groups that checks may need."""
    found = table(parse_toml(decode_text(pyproject, errors="replace")), *path)
    return [name for name in found if _FOR_CHECKS.search(name) and package_name(name)]


def entry_points(pyproject: bytes) -> list[object]:
    with suppress(ValueError, RecursionError, AttributeError):
        project = tomllib.loads(decode_text(pyproject)).get("project", {})
        return [project.get(key) for key in ("scripts", "gui-scripts", "entry-points")]
    return []


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _of_pyproject(text: str) -> Iterator[object]:
    document = tomllib.loads(text)
    project = document.get("project", {})
    yield from _listed(project.get("dependencies"))
    for groups in (project.get("optional-dependencies", {}), document.get("dependency-groups", {})):
        yield from (each for name, group in groups.items() if _FOR_CHECKS.search(name) for each in _listed(group))
    tools = document.get("tool", {})
    yield from _listed(tools.get("uv", {}).get("dev-dependencies"))
    # Poetry has its own syntax for versions. Its lock file says which one it chose.
    poetry = tools.get("poetry", {})
    for group in (poetry, *(group for name, group in poetry.get("group", {}).items() if _FOR_CHECKS.search(name))):
        yield from (name for name in group.get("dependencies", {}) if name != "python")


def _of_setup_cfg(text: str) -> Iterator[object]:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    lists = [parser.get("options", key, fallback="") for key in ("install_requires", "tests_require")]
    if parser.has_section("options.extras_require"):
        lists += [value for name, value in parser.items("options.extras_require") if _FOR_CHECKS.search(name)]
    return (line for value in lists for line in value.splitlines())


def _of_setup_py(text: str) -> Iterator[object]:
    """The lists that are written out under a name such as `install_requires`."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.keyword):
            name = node.arg or ""
        elif isinstance(node, ast.Assign):
            name = ast.unparse(node.targets[0])
        else:
            continue
        if re.search("requir|depend|deps", name, re.I) and not re.match("setup_|python_|doc", name, re.I):
            lists = (inner for inner in ast.walk(node.value) if isinstance(inner, ast.List | ast.Tuple))
            yield from (item.value for each in lists for item in each.elts if isinstance(item, ast.Constant))


def as_installers_read(pyproject: bytes) -> str:
    """A pyproject.toml's content, less the project's description and the settings of test runners and linters."""
    try:
        document = tomllib.loads(pyproject.decode())
        project = document.get("project", {})
        dynamic = project.get("dynamic", [])
        document["project"] = {
            key: value for key, value in project.items() if key in dynamic or not _only_describes(key, value)
        }
        document["tool"] = {key: value for key, value in document.get("tool", {}).items() if key not in _OTHER_TOOLS}
        return json.dumps(document, sort_keys=True, default=str)
    except (ValueError, RecursionError, AttributeError, TypeError):
        return repr(pyproject)


def _only_describes(key: str, value: object) -> bool:
    """Whether it is descriptive and well formed. Build backends refuse one that is not."""
    match key, value:
        case "description", str(text):
            return "\n" not in text
        case "keywords", list(words):
            return all(isinstance(word, str) for word in words)
        case "urls", dict(links):
            return all(re.fullmatch(r"https?://[^/\s]+\S*", str(link)) for link in links.values())
        case "authors" | "maintainers", list(people):
            return all(map(_is_person, people))
    return False


def _is_person(person: object) -> bool:
    if not isinstance(person, dict) or not person or not person.keys() <= {"name", "email"}:
        return False
    has_address = "email" not in person or re.fullmatch(r"[\w.+-]+@[\w.-]+", str(person["email"])) is not None
    return has_address and isinstance(person.get("name", ""), str)
