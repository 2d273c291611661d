"""Which parts of a pyproject.toml can change the result of an install."""

import json
import re
import tomllib

# The tables of a pyproject.toml that no installer acts on.
_OTHER_TOOLS = (
    *("pytest", "coverage", "tox", "ruff", "mypy", "pyright", "pylint", "flake8", "black", "isort", "bandit"),
    *("codespell", "towncrier", "cibuildwheel", "poe"),
)


def as_installers_read(pyproject: bytes) -> str:
    """Its content, less the project's description and the settings of test runners and linters."""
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
