"""A repository's convention for subjects, as most of its recent ones show it, and writing a subject in that."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Literal, Self

from tackroom.core.frozen import frozen
from tackroom.runtime.git.commits.prose import capitalised
from tackroom.runtime.git.commits.verbs import VerbForm, in_form, parse_verb

_TYPES = "feat|fix|docs|style|refactor|perf|test|build|ci|chore|revert"
_TYPED = re.compile(rf"(?P<type>{_TYPES})(?:\((?P<area>[^()]+)\))?!?: +(?P<rest>.+)")
_AREA = re.compile(r"(?P<area>[\w./-]+): +(?P<rest>.+)")
_BRACKETED = re.compile(r"\[(?P<area>[\w./-]+)\] +(?P<rest>.+)")
# git and the forges write these, so they show nothing of the team's habits.
_GENERATED = re.compile(r'Merge |Revert "|(?:fixup|squash|amend)! |Initial commit$')
_TICKET = re.compile(r"[A-Za-z]+-\d+")
_PULL_REQUEST = re.compile(r" \(#\d+\)$")

# A change whose every path fits one of these is of that type, whatever its subject says.
_TYPE_OF_PATHS = {
    "ci": re.compile(r"^\.(?:github/workflows/|gitlab-ci|circleci/|ci/)"),
    "test": re.compile(r"(?:^|/)(?:tests?/|__tests__/|test_[^/]*$)|[._](?:test|spec)\.\w+$"),
    "docs": re.compile(r"^docs?/|\.(?:md|rst|adoc)$|(?:^|/)README[^/]*$"),
    "build": re.compile(r"(?:^|/)(?:Makefile|Dockerfile|requirements[^/]*\.txt|[^/]*[.-]lock(?:\.\w+)?|go\.sum)$"),
}
_TYPE_OF_WORDS = {
    "fix": re.compile(r"^(?:fix|correct|repair|resolve|solve|address|prevent|avoid|guard|handle|stop|patch|restore) "),
    "feat": re.compile(r"^(?:add|implement|introduce|create|support|allow|enable|expose|provide|extend|let) "),
    "perf": re.compile(r"^(?:speed|optimi[sz]e|cache|memoi[sz]e) "),
    "refactor": re.compile(r"^(?:refactor|rename|move|extract|simplify|split|inline|restructure|rewrite|clean|tidy) "),
    "style": re.compile(r"^(?:re)?format "),
}
_TELLS_OF_A_FAULT = re.compile(r"\b(?:bug|crash|off-by-one|regression|leak|no longer|instead of)\b|^make ")

Prefix = Literal["none", "type", "area", "bracketed"]
_PREFIXES: dict[Prefix, re.Pattern[str]] = {"type": _TYPED, "area": _AREA, "bracketed": _BRACKETED}


@frozen
class Convention:
    """How a repository's subjects are written. The defaults are git's own advice."""

    _: KW_ONLY
    # "type" is Conventional Commits, "area" is as in `parser: fix`, and "bracketed" as in `[parser] Fix`.
    prefix: Prefix = "none"
    # The scopes or areas that it has used, the commonest first.
    areas: tuple[str, ...] = ()
    is_capitalised: bool = True
    has_full_stop: bool = False
    quotes_code: bool = False
    verb_form: VerbForm = "imperative"

    @classmethod
    def of(cls, recent_subjects: Sequence[str]) -> Self:
        subjects = [_PULL_REQUEST.sub("", each) for each in recent_subjects if each and not _GENERATED.match(each)]
        if not subjects:
            return cls()
        prefix: Prefix = "none"
        areas: list[str] = []
        for name, pattern in _PREFIXES.items():
            found = list(filter(None, map(pattern.fullmatch, subjects)))
            if _is_most(len(found), subjects):
                # A ticket's number cannot be told from the files, so no prefix is better than a wrong one.
                areas = [each["area"] for each in found if each["area"] and not _TICKET.fullmatch(each["area"])]
                prefix = name if name == "type" or _is_most(len(areas), found) else "none"
                subjects = [each["rest"] for each in found]
                break
        forms = Counter(parsed[1] for each in subjects if (parsed := parse_verb(each.partition(" ")[0])))
        return cls(
            prefix=prefix,
            areas=tuple(area for area, _ in Counter(areas).most_common()),
            is_capitalised=not _is_most(sum(each[0].islower() for each in subjects), subjects),
            has_full_stop=_is_most(sum(each.endswith(".") for each in subjects), subjects),
            quotes_code=any("`" in each for each in subjects),
            verb_form=next((form for form, count in forms.items() if _is_most(count, subjects)), "imperative"),
        )

    def write(self, subject: str, paths: Sequence[str], stated_type: str | None = None) -> str:
        """An imperative subject in this convention. `stated_type` is the type that the agent gave its change."""
        area = self._known_area(paths)
        prefix = ""
        if self.prefix == "type":
            kind = stated_type or _type_of(subject, paths)
            # A linter may allow only some scopes, so none is made up.
            prefix = f"{kind}({area}): " if area else f"{kind}: "
        elif self.prefix != "none":
            area = area or _area_of(paths)
            prefix = f"{area}: " if self.prefix == "area" else f"[{area}] "
        if subject[0].islower():
            subject = in_form(subject, self.verb_form)
        if self.is_capitalised:
            subject = capitalised(subject)
        elif re.match(r"[A-Z][a-z]* ", subject):
            subject = subject[0].lower() + subject[1:]
        if not self.quotes_code:
            subject = subject.replace("`", "")
        return prefix + subject + ("." if self.has_full_stop else "")

    def _known_area(self, paths: Sequence[str]) -> str | None:
        """The area that most of the paths lie in. Tests go with the code that they test."""
        main = _without_tests(paths)
        counts = {area: sum(_lies_in(path, area) for path in main) for area in self.areas}
        best = max(counts, key=counts.__getitem__, default=None)
        return best if best and _is_most(counts[best], main) else None


def split_type(sentence: str) -> tuple[str | None, str]:
    """The Conventional Commits type that a sentence opens with, if any, and the rest."""
    found = _TYPED.fullmatch(sentence)
    return (found["type"], found["rest"]) if found else (None, sentence)


def _is_most(count: int, among: Sequence[object]) -> bool:
    return count * 2 > len(among)


def _without_tests(paths: Sequence[str]) -> Sequence[str]:
    return [path for path in paths if not _TYPE_OF_PATHS["test"].search(path)] or paths


def _lies_in(path: str, area: str) -> bool:
    return any(f"/{area.lower()}/" in f"/{each.lower()}/" for each in (path, posixpath.splitext(path)[0]))


def _area_of(paths: Sequence[str]) -> str:
    common = posixpath.commonpath(_without_tests(paths)) if paths else ""
    name = posixpath.splitext(posixpath.basename(common))[0]
    return name if re.fullmatch(r"[\w.-]{1,24}", name) else "all"


def _type_of(subject: str, paths: Sequence[str]) -> str:
    for kind, pattern in _TYPE_OF_PATHS.items():
        if paths and all(map(pattern.search, paths)):
            return kind
    for kind, pattern in _TYPE_OF_WORDS.items():
        if pattern.search(subject):
            return kind
    return "fix" if _TELLS_OF_A_FAULT.search(subject) else "chore"
