"""Loading files of cases. Every mistake is named by its line before anything is spent."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from ruamel.yaml.scalarbool import ScalarBoolean

from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.util.yaml_reader import parse_yaml
from tackroom.evals.cases.keys import CaseKeys, Expected
from tackroom.manifest import FILE_NAME
from tackroom.manifest.load import read_bounded
from tackroom.manifest.problems import KeyPath, describe, line_of
from tackroom.manifest.values import Section
from tackroom.models.script_file import reply_of
from tackroom.models.scripted import ScriptedReply
from tackroom.policy.wildcards import wildcard_match

ANY_AGENT = "*"
_PROBLEMS_SHOWN = 10


@frozen
class Case:
    """A validated case."""

    keys: CaseKeys
    path: Path
    # The file and the line.
    where: str
    # The scripted replies, by agent.
    scripts: Mapping[str, Sequence[ScriptedReply]]

    @property
    def name(self) -> str:
        return self.keys.name

    @property
    def folder(self) -> Path | None:
        return (self.path.parent / self.keys.folder).resolve() if self.keys.folder else None


def load_cases(given: Sequence[Path], only: Sequence[str] = ()) -> list[Case]:
    """Load the cases in these files, or those of them that `only` names.

    A directory stands for the YAML files in it, other than a manifest.
    """
    cases: dict[str, Case] = {}
    for path in dict.fromkeys(file for each in given for file in _files(each)):
        for case in _CaseFile(path).cases():
            first = cases.setdefault(case.name, case)
            if first is not case:
                raise UsageError(f"{case.where}: the case at {first.where} is called '{case.name}' too. Rename one.")
    for pattern in only:
        if not any(wildcard_match(name, pattern) for name in cases):
            raise UsageError(f"There is no case called '{pattern}'. {did_you_mean(pattern, cases)}")
    return [case for name, case in cases.items() if not only or any(wildcard_match(name, each) for each in only)]


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(each for each in path.iterdir() if each.suffix in (".yaml", ".yml") and each.name != FILE_NAME)
    if not found:
        raise UsageError(f"{path} holds no YAML file of cases. Name one.")
    return found


class _CaseFile:
    """One file of cases, with the line numbers for its errors."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._data = read_bounded(path)
        self._document = parse_yaml(self._data, str(path))

    def _where(self, key_path: KeyPath) -> str:
        return f"{self._path}:{line_of(self._document, key_path)}"

    def cases(self) -> list[Case]:
        top = self._plain(self._document, ())
        if not isinstance(top, dict):
            raise UsageError(f"{self._path}:1: a file of cases needs `cases:`, with a list of them under it.")
        unknown = [key for key in top if key not in ("defaults", "cases") and not key.startswith("x-")]
        if unknown:
            key = unknown[0]
            raise UsageError(f"{self._where([key])}: unknown key '{key}'. {did_you_mean(key, ('cases', 'defaults'))}")
        listed = top.get("cases")
        defaults = top.get("defaults") or {}
        if not isinstance(listed, list) or not listed or not isinstance(defaults, dict):
            raise UsageError(f"{self._path}:1: `cases` must hold a list of cases, and `defaults` the keys of one.")
        cases = list[Case]()
        problems = dict[str, None]()
        for index, own in enumerate(listed):
            try:
                cases.append(self._case(index, CaseKeys.model_validate(_with_defaults(defaults, own))))
            except ValidationError as error:
                problems |= dict.fromkeys(self._problem(index, each) for each in error.errors())
        if problems:
            lines = list(problems)[:_PROBLEMS_SHOWN]
            if b"\xc2\xa0" in self._data:
                lines.append("The file has no-break spaces. Type ordinary ones in their place.")
            raise UsageError("\n".join(lines))
        return cases

    def _plain(self, value: Any, key_path: KeyPath) -> Any:
        """Convert a YAML value to JSON's types. A date, or a number with leading zeros, stays text."""
        match value:
            case dict():
                return {str(self._plain(key, key_path)): self._plain(value[key], (*key_path, key)) for key in value}
            case list():
                return [self._plain(each, (*key_path, index)) for index, each in enumerate(value)]
            case bool() | ScalarBoolean():
                return bool(value)
            case int() if _padded_width(value) > 1:
                return f"{value:0{_padded_width(value)}d}"
            case date():
                return value.isoformat()
            case str():
                # YAML leaves the two halves of an escaped character apart. This joins them.
                return str(value).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
            case int():
                return int(value)
            case float() if math.isfinite(value):
                return float(value)
            case None:
                return None
        raise UsageError(f"{self._where(key_path)}: this is no value that JSON has. Put it in quotes.")

    def _key_path(self, index: int, inside: KeyPath) -> KeyPath:
        """Return the path of a case's key: in the case itself, or in the defaults if they have more of it."""
        own = ("cases", index, *inside)
        shared = ("defaults", *inside)
        return shared if _depth(self._document, shared) - 1 > max(_depth(self._document, own) - 2, 0) else own

    def _problem(self, index: int, error: Mapping[str, Any]) -> str:
        inside = error["loc"]
        where = self._where(self._key_path(index, inside))
        if error["type"] != "extra_forbidden":
            return f"{where}: {describe({**error, 'loc': inside or ('the case',)}, CaseKeys)}"
        key = str(inside[-1])
        if len(inside) == 1 and key in Expected.model_fields:
            return f"{where}: '{key}' belongs under `expect`."
        return f"{where}: unknown key '{key}'. {did_you_mean(key.lower(), _section_at(inside[:-1]).model_fields)}"

    def _case(self, index: int, keys: CaseKeys) -> Case:
        scripts = {}
        if isinstance(keys.script, dict):
            for agent, replies in keys.script.items():
                scripts[agent] = list(self._replies(replies, self._key_path(index, ("script", agent))))
        elif keys.script is not None:
            scripts[ANY_AGENT] = list(self._replies(keys.script, self._key_path(index, ("script",))))
        case = Case(keys, self._path, self._where(("cases", index)), scripts)
        if case.folder and not case.folder.is_dir():
            raise UsageError(f"{self._where(self._key_path(index, ['folder']))}: there is no directory {case.folder}.")
        return case

    def _replies(self, replies: Any, key_path: KeyPath) -> Iterator[ScriptedReply]:
        if not isinstance(replies, list):
            raise UsageError(f"{self._where(key_path)}: a script is a list of replies, such as `- say: Hello`.")
        for index, reply in enumerate(replies):
            if isinstance(reply, dict) and isinstance(reply.get("say"), dict | list):
                reply = reply | {"say": json.dumps(reply["say"], ensure_ascii=False)}
            yield reply_of(reply, f"{self._where((*key_path, index))}: reply {index + 1}")


def _padded_width(number: int) -> int:
    """Return how many digits a number was written with, if it had leading zeros, and otherwise 0."""
    if type(number).__name__ != "ScalarInt":
        return 0
    return getattr(number, "_width", 0) or 0


def _with_defaults(defaults: dict[str, Any], own: Any) -> Any:
    """Merge a case's keys over the defaults.

    A case's key replaces the default's. Where both hold keys of their own, each does, and null takes one away.
    """
    if not isinstance(own, dict):
        return own
    joined = defaults | own
    for key in (key for key in own if isinstance(own[key], dict) and isinstance(defaults.get(key), dict)):
        gone = {name for name in defaults[key] if own[key].get(name, True) is None and key != "input"}
        joined[key] = {name: each for name, each in (defaults[key] | own[key]).items() if name not in gone}
    return joined


def _depth(document: Any, key_path: KeyPath) -> int:
    for depth, step in enumerate(key_path):
        if step not in (getattr(getattr(document, "lc", None), "data", None) or {}):
            return depth
        document = document[step]
    return len(key_path)


def _section_at(key_path: KeyPath) -> type[Section]:
    def within(annotation: Any) -> type[Section] | None:
        if isinstance(annotation, type) and issubclass(annotation, Section):
            return annotation
        return next(filter(None, map(within, get_args(annotation))), None)

    section: type[Section] = CaseKeys
    for step in key_path:
        if field := section.model_fields.get(str(step)):
            section = within(field.annotation) or section
    return section
