"""Parsing a makefile, and separating its source from its tests.

A makefile both builds and tests. Its build rules and lists of sources are source, and all the rest is tests.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from tackroom.contract.originals import layouts
from tackroom.core.frozen import frozen

# In the order in which make looks for them.
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")

_VARIABLE = re.compile(r"(\w+)\s*(?:[:+?]|::)?=(.*)", re.S)
_RULE = re.compile(r"([^\s:=][^:=]*?)\s*::?(?!=)([^;\n]*);?(.*)", re.S)
_REFERENCE = re.compile(r"\$[({](\w+)[)}]")
_BUILD_WORD = re.compile(r"[\w./*-]+\.(c|cc|cpp|cxx|h|hpp|s|S|o|a|py|js|ts|go|rs|java)|-[lLI]\S+|-std=\S+|-pthread")
_WILDCARD = re.compile(r"\$\(wildcard ([^$()]*)\)")
_RUNS_WHEN_READ = re.compile(r"\$[({](eval|shell|file)\b")
_SPECIAL_VARIABLE = re.compile(r"SHELL|PATH|VPATH|GNUMAKEFLAGS|MAKE\w*|\w+FLAGS|CC|CXX")

# A part's kind and name, and how many such came before it.
_Key = tuple[str, str, int]


@frozen
class _Part:
    """A rule with its recipe, an assignment, or any other line."""

    kind: str
    name: str
    text: str


@frozen
class Makefile:
    """A makefile, parsed as far as is needed to follow its targets."""

    parts: tuple[_Part, ...]

    @classmethod
    def parse(cls, content: bytes) -> "Makefile":
        lines = re.sub(r"\\\r?\n\s*", " ", content.decode(errors="surrogateescape")).splitlines()
        parts: list[_Part] = []
        for line in (line for line in lines if line.strip() and not line.lstrip(" ").startswith("#")):
            if line.startswith("\t") and parts and parts[-1].kind == "rule":
                parts[-1] = _Part("rule", parts[-1].name, f"{parts[-1].text}\n{line}")
            elif variable := _VARIABLE.match(line):
                parts.append(_Part("variable", variable[1], line))
            elif rule := _RULE.match(line):
                parts.append(_Part("rule", rule[1], line))
            else:
                parts.append(_Part("other", line, line))
        return cls(tuple(parts))

    @property
    def includes(self) -> list[str]:
        lines = (part.text.split() for part in self.parts if part.kind == "other")
        return [name for first, *names in lines if first in ("include", "-include", "sinclude") for name in names]

    def recipes_for(self, words: Collection[str]) -> dict[str, str]:
        """Return the targets that a command with these words makes, each with its recipe."""
        rules = self._rules()
        goals = [word for word in words if word in rules] or [name for name in rules if name[0] not in ".%"][:1]
        for goal in goals:
            goals += [name for name in dict.fromkeys(rules[goal][0]) if name in rules and name not in goals]
        return {goal: rules[goal][1] for goal in goals}

    def made_from_tests(self, targets: Collection[str]) -> set[str]:
        rules = self._rules()
        return {name for name in targets if any(layouts.matches(layouts.TESTS, each) for each in rules[name][0])}

    def leading_to(self, targets: set[str], among: Collection[str]) -> set[str]:
        rules = self._rules()
        while True:
            more = {name for name in among if name not in targets and not targets.isdisjoint(rules[name][0])}
            if not more:
                return targets
            targets = targets | more

    def _rules(self) -> dict[str, tuple[list[str], str]]:
        """Return each target's prerequisites and recipe."""
        values: dict[str, str] = {}
        rules: dict[str, tuple[list[str], str]] = {}

        def expanded(text: str) -> str:
            return _REFERENCE.sub(lambda found: values.get(found[1], found[0]), text)[:100_000]

        for part in self.parts:
            variable = _VARIABLE.match(part.text)
            if part.kind == "variable" and variable:
                values[part.name] = f"{values.get(part.name, '')} {expanded(variable[2])}".strip()
        for part in self.parts:
            if part.kind != "rule":
                continue
            if rule := _RULE.match(expanded(part.text)):
                for target in rule[1].split():
                    needs, recipe = rules.get(target, ([], ""))
                    rules[target] = (needs + rule[2].split(), recipe + rule[3])
        return rules


def mixed_makefile(source: bytes, tests: bytes, targets: Collection[str]) -> bytes:
    """Return the makefile of `tests`, with those edits of `source` that can only bear on how the product is built.

    make has many ways to pass without testing, so what may come through is listed, and not what may not.
    """
    edited = _keyed(Makefile.parse(source))
    original = _keyed(Makefile.parse(tests))
    used = set(_REFERENCE.findall(tests.decode(errors="replace")))

    def is_build_rule(part: _Part) -> bool:
        names = part.name.split()
        is_special = any(re.fullmatch(r"\.[A-Z_]+", name) for name in names)
        is_test = any(name in targets or "test" in name.lower() for name in names)
        return part.kind == "rule" and not is_special and not is_test and not _RUNS_WHEN_READ.search(part.text)

    def may_be_added(part: _Part) -> bool:
        if part.kind != "variable":
            return part.name == ".PHONY" or (is_build_rule(part) and "$" not in part.name)
        is_unused = part.name not in used and not _SPECIAL_VARIABLE.fullmatch(part.name)
        extends_a_list = _differs_in_build_words(part.text, f"{part.name} +=")
        return extends_a_list or (is_unused and not _RUNS_WHEN_READ.search(part.text))

    kept = {}
    for key, part in original.items():
        new = edited.get(key)
        if new and (is_build_rule(new) or _differs_in_build_words(new.text, part.text) or _adds_phonies(new, part)):
            kept[key] = new
        elif new or not is_build_rule(part):
            kept[key] = part
    # A new variable goes after the part that it follows, since make reads prerequisites as it meets them. A new rule
    # goes last, so that it cannot become the default goal.
    variables: dict[_Key | None, list[_Part]] = {}
    rules = []
    previous = None
    for key, part in edited.items():
        if key in kept:
            previous = key
        elif may_be_added(part) and part.kind == "variable":
            variables.setdefault(previous, []).append(part)
        elif may_be_added(part):
            rules.append(part)
    parts = variables.get(None, [])
    for key, part in kept.items():
        parts += [part, *variables.get(key, ())]
    added = set(rules)
    if parts == [part for part in edited.values() if part not in added] and _goal(parts) == _goal(edited.values()):
        return source
    parts += rules
    return "".join(f"{part.text}\n" for part in parts).encode(errors="surrogateescape")


def _goal(parts: Iterable[_Part]) -> str | None:
    return next((part.name for part in parts if part.kind == "rule" and part.name[0] not in ".%"), None)


def _adds_phonies(new: _Part, old: _Part) -> bool:
    """Return whether `.PHONY` only gains targets. One that it loses counts as made where a directory has its name."""
    return old.name == ".PHONY" and set(old.text.split()) <= set(new.text.split())


def _keyed(makefile: Makefile) -> dict[_Key, _Part]:
    seen: Counter[tuple[str, str]] = Counter()
    keyed = {}
    for part in makefile.parts:
        keyed[part.kind, part.name, seen[part.kind, part.name]] = part
        seen[part.kind, part.name] += 1
    return keyed


def _differs_in_build_words(one: str, other: str) -> bool:
    """Return whether two lines are the same except for names of source files and libraries."""

    def rest(text: str) -> list[str]:
        words = _WILDCARD.sub(r"\1", text).split()
        return [
            word for word in words if not _BUILD_WORD.fullmatch(word) or "test" in word.lower() or _is_run(word, words)
        ]

    return rest(one) == rest(other)


def _is_run(word: str, words: list[str]) -> bool:
    """Return whether a word is a script that a command runs, which could be swapped for one that does nothing."""
    before = words[words.index(word) - 1]
    is_script = word.endswith((".py", ".js", ".ts"))
    return layouts.matches(layouts.TESTS, word) or (is_script and not _BUILD_WORD.fullmatch(before))
