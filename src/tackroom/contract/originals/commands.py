"""Tracing what a check command runs, through package scripts, make targets and shell scripts as they are at the base.

A script that judges is part of the tests. One that is the product, as in `python app.py`, is not: fixing it is the
task. Its name or its text tells the two apart.
"""

import json
import posixpath
import re
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise

from tackroom.contract.originals import layouts
from tackroom.contract.originals.makefiles import MAKEFILES, Makefile

Reader = Callable[[str], Awaitable[bytes]]

# Scripts that call scripts are followed this far, which ends any cycle too.
MAX_COMMANDS = 500

_WORD = re.compile(r"""[^\s;&|()<>'"`=,]+""")
_TEST_RUNNER = re.compile(
    r"\b(pytest|py\.test|unittest|nose2|tox|nox|jest|vitest|mocha|ava|tap|jasmine|karma|bats|ctest|nextest|gotestsum)\b"
    r"|\b(npm|yarn|pnpm|bun|deno|go|cargo|make|mvnw?|gradlew?|playwright)\b[^\n;&|]*\s(test|check|verify)\b|\s--test\b"
)
_STYLE_CHECKER = re.compile(r"\b(ruff|flake8|black|isort|pylint|eslint|prettier|gofmt|golangci-lint|clippy|fmt)\b")
# These may judge more than style, so they are never left out.
_MAY_CHECK_STYLE = re.compile(
    r"\b(mypy|(based)?pyright|pyre(fly)?|ty|pyflakes|py(code|doc)style|yapf|autopep8|pre-commit|tox|nox)\b"
    r"|lint|typecheck"
)
_ONLY_STARTS = re.compile(r"@?((npm|yarn|pnpm|make) .*(lint|format|style)|(cd|set|echo|test -z) )")
_BUILDS = re.compile(r"build|compile|bundle|generat|prepare|install|clean|^(all|deps|lib|dist)$|[./%]")
_COMPILES = re.compile(r"\s-o\s|\$@")
# In a script of Python or JavaScript.
_STARTS_A_RUNNER = re.compile(
    rb"\bpytest\.main\(|\b(subprocess\.\w+|os\.system|execSync|spawnSync)\(.{0,200}\b(pytest|unittest|jest|mocha)\b"
)
_HAS_TESTS = re.compile(rb"^(def test_|class Test|class \w+\(.*TestCase)", re.M)
_BEFORE_A_PROGRAM = (
    r"(\b(python[\d.]*|node|tsx|ts-node|bun|run|exec)|\$\S+)(\s+-[\w=-]+)*\s+"  # An interpreter and its options
    r"|(^|[;&|(\n])\s*(\w+=\S*\s+)*"  # The start of a command
)
_COMPARISON = re.compile(r"\b(diff|cmp|assert\w*)\b|\bgrep -\w*q|(\[|\btest) .*\$\(")
_JUDGING_TARGET = re.compile(r"test|check|verif|valid|lint|spec|smoke|e2e|cover|unit|integration|(^|\W)ci($|\W)", re.I)
_JUDGING_FILE = re.compile(
    r"(^|[/_.-])((run|self|unit)?tests?|specs?|smoke|e2e|expected|golden)($|[/_.-])"
    r"|(^|/)\.?(run[_-])?(checks?|verify|ci|grade|grader)($|[/_.-])",
    re.I,
)
_PACKAGE_MANAGERS = {"npm", "yarn", "pnpm", "bun", "npm-run-all", "run-s", "run-p", "turbo", "lerna", "nx"}
_EVERY_PACKAGE = {"--workspaces", "-ws", "--workspace", "-w", "workspaces", "-r", "--filter", "turbo", "lerna", "nx"}
_CHANGES_DIRECTORY = {"cd", "pushd", "-C", "--prefix", "--directory", "--dir", "--cwd"}
_TAKES_A_SUBCOMMAND = {*_PACKAGE_MANAGERS, "run", "make", "cargo", "go", "mvn", "gradle", "deno"}
_NAMES_CONFIGURATION = {"-c", "--config", "--config-file", "--rcfile"}
_NPM_PLACEHOLDER = "no test specified"


@dataclass
class CommandTrace:
    """All that one check command runs."""

    commands: list[str] = field(default_factory=list)
    # The files that judge, such as test scripts and a runner's configuration.
    files: set[str] = field(default_factory=set)
    # The other files that it names.
    programs: set[str] = field(default_factory=set)
    # The paths that it names and only the change has.
    absent: set[str] = field(default_factory=set)
    # Paths at which a new file would keep it from running its tests.
    shadows: set[str] = field(default_factory=set)
    # The package scripts that judge, by their package.json.
    scripts: dict[str, set[str]] = field(default_factory=dict)
    # The make targets that judge, by their makefile.
    targets: dict[str, set[str]] = field(default_factory=dict)
    runs_edited_script: bool = False

    @property
    def words(self) -> set[str]:
        return {posixpath.basename(word) for command in self.commands for word in _WORD.findall(command)}

    @property
    def checks_style(self) -> bool:
        """Whether it runs anything that judges layout, docstrings or type hints."""
        return any(_STYLE_CHECKER.search(each) or _MAY_CHECK_STYLE.search(each) for each in self.commands)

    @property
    def checks_style_only(self) -> bool:
        """Whether each of its commands is a formatter or a linter, or only starts one, as it did at the base."""
        if self.runs_edited_script:
            return False
        parts = [part.strip() for command in self.commands for part in re.split(r"[;&|\n]+|\$\(", command)]
        others = [part for part in parts if part and not _STYLE_CHECKER.search(part)]
        runs_tests = _TEST_RUNNER.search("\n".join(parts))
        has_checker = any(map(_STYLE_CHECKER.search, parts))
        return has_checker and not runs_tests and all(map(_ONLY_STARTS.match, others))


class CommandTracer:
    """Traces check commands through the base's files. `base` and `changed` are paths, and `read` reads the base."""

    def __init__(self, base: Collection[str], changed: Collection[str], read: Reader) -> None:
        self._base = base
        self._changed = set(changed)
        self._read = read
        # The commands that judge. Whatever they start judges too, unless it builds.
        self._judging: set[str] = set()
        self._added = {name for path in changed if path not in base for name in _with_parents(path)}
        if self._added:
            self._added -= {name for path in base for name in _with_parents(path)}

    async def trace(self, check: str) -> CommandTrace:
        trace = CommandTrace()
        queue = [("", check)]
        for directory, command in queue:
            trace.commands.append(command)
            words = _WORD.findall(command)
            moves = [after for word, after in pairwise(words) if word in _CHANGES_DIRECTORY]
            directories = list(dict.fromkeys([directory, *(_joined(directory, move) for move in moves)]))
            found = [
                *await self._files(trace, command, words, directories),
                *await self._package_scripts(trace, words, directories, command in self._judging),
                *await self._make_targets(trace, words, directories, command in self._judging),
            ]
            queue += [each for each in dict.fromkeys(found) if each not in queue][: MAX_COMMANDS - len(queue)]
        return trace

    async def without_linters(self, check: str) -> str:
        """Return a check of the form `lint && test` without its linters. Any other form stays as it is."""
        parts = check.split("&&")
        is_chain = not re.search(r"[;\n{`]|\|\|", check) and all(map(_is_balanced, parts))
        if not is_chain:
            return check
        kept = [part for part in parts if not (await self.trace(part)).checks_style_only]
        return "&&".join(kept).strip() or check

    async def _files(
        self, trace: CommandTrace, command: str, words: list[str], directories: list[str]
    ) -> list[tuple[str, str]]:
        found = []
        runs_tests = _TEST_RUNNER.search(command) is not None
        for before, word in pairwise(["", *words]):
            for directory, path in _paths_of(word, directories):
                if path in self._added and before not in _TAKES_A_SUBCOMMAND:
                    trace.absent.add(path)
                if path not in self._base or path in trace.files:
                    continue
                content = await self._read(path)
                script = _as_shell_script(path, content)
                is_configuration = before in _NAMES_CONFIGURATION and runs_tests
                is_runner = _starts_other_tests(content) and _is_executed(word, command)
                if is_configuration or is_runner or self._judges(path, script):
                    trace.files.add(path)
                else:
                    trace.programs.add(path)
                trace.runs_edited_script |= path in self._changed and bool(script or is_runner)
                if script and path in trace.files:
                    self._judging.add(script)
                if script:
                    found += [(directory, script), (posixpath.dirname(path), script)]
        return found

    def _judges(self, path: str, script: str) -> bool:
        if _JUDGING_FILE.search(path) or layouts.matches(layouts.TESTS, path) or _TEST_RUNNER.search(script):
            return True
        paths = (_joined("", word) for word in _WORD.findall(script))
        named = [other for other in paths if other in self._base and other != path]
        if any(layouts.matches(layouts.TESTS, other) for other in named):
            return True
        return bool(_STYLE_CHECKER.search(script) or (named and _COMPARISON.search(script)))

    async def _package_scripts(
        self, trace: CommandTrace, words: list[str], directories: list[str], is_tested: bool
    ) -> list[tuple[str, str]]:
        if _PACKAGE_MANAGERS.isdisjoint(words):
            return []
        packages = [_joined(directory, "package.json") for directory in directories]
        if not _EVERY_PACKAGE.isdisjoint(words):
            packages += [path for path in self._base if posixpath.basename(path) == "package.json"]
        wanted = ["test" if word in ("t", "tst") else word for word in words]
        found = []
        for package in dict.fromkeys(path for path in packages if path in self._base):
            scripts = _scripts_in(await self._read(package))
            for name, script in scripts.items():
                if any(fnmatchcase(name, word) for word in wanted) and _NPM_PLACEHOLDER not in script:
                    around = (f"pre{name}", name, f"post{name}")
                    found += [(posixpath.dirname(package), scripts[each]) for each in around if each in scripts]
                    if _is_judging(name, script) or (is_tested and not _builds(name, script)):
                        trace.scripts.setdefault(package, set()).update(around)
                        self._judging.update(scripts[each] for each in around if each in scripts)
        return found

    async def _make_targets(
        self, trace: CommandTrace, words: list[str], directories: list[str], is_tested: bool
    ) -> list[tuple[str, str]]:
        if {"make", "gmake", "MAKE"}.isdisjoint(words):
            return []
        chosen = [after for word, after in pairwise(words) if word in ("-f", "--file", "--makefile")]
        found = []
        for directory in directories:
            candidates = [_joined(directory, name) for name in (*chosen, *MAKEFILES)]
            path = next((candidate for candidate in candidates if candidate in self._base), None)
            if path is None:
                continue
            own = Makefile.parse(await self._read(path))
            included = [name for name in (_joined(directory, each) for each in own.includes) if name in self._base]
            whole = Makefile.parse(b"\n".join([await self._read(name) for name in (path, *included)]))
            recipes = whole.recipes_for(words)
            found += [(directory, recipe) for recipe in recipes.values()]
            judging = {name for name, recipe in recipes.items() if _is_judging(name, recipe)}
            judging |= whole.made_from_tests(recipes)
            below: dict[str, str] = {}
            if is_tested:
                below = recipes
            elif judging:
                below = whole.recipes_for(judging)
            judging |= {name for name, recipe in below.items() if not _builds(name, recipe)}
            if judging:
                self._judging.update(recipes[name] for name in judging)
                # A target that only leads to tests could be made to lead elsewhere.
                for name in (path, *included):
                    trace.targets.setdefault(name, set()).update(whole.leading_to(judging, recipes.keys()))
                # make prefers some names to others, and takes a target for made if a file has its name.
                trace.shadows.update(candidates[: candidates.index(path)])
                trace.shadows.update(filter(self._added.__contains__, (_joined(directory, name) for name in judging)))
        return found


def _is_judging(name: str, command: str) -> bool:
    if _JUDGING_TARGET.search(name) or _TEST_RUNNER.search(command) or _STYLE_CHECKER.search(command):
        return True
    # A word may name a directory, as in `node test`.
    paths = (f"{_joined('', word)}{end}" for word in _WORD.findall(command) for end in ("", "/index"))
    return any(layouts.matches(layouts.TESTS, path) for path in paths)


def _starts_other_tests(script: bytes) -> bool:
    """Return whether a script starts a test runner on other files.

    A program that has its own tests, and starts a runner on them, is both source and tests.
    """
    return bool(_STARTS_A_RUNNER.search(script)) and not _HAS_TESTS.search(script)


def _is_executed(word: str, command: str) -> bool:
    """Return whether a command runs this file. It may also be named as something to measure or to lint."""
    return re.search(rf"""({_BEFORE_A_PROGRAM})['"]?{re.escape(word)}""", command) is not None


def _is_balanced(text: str) -> bool:
    return text.count("(") == text.count(")") and text.count('"') % 2 == 0 and text.count("'") % 2 == 0


def _builds(name: str, command: str) -> bool:
    return bool(_BUILDS.search(name) or _COMPILES.search(command))


def _paths_of(word: str, directories: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each directory with the paths that a word may stand for there: a path, one test in a file, or a module."""
    name = word.partition("::")[0].lstrip("@")
    module = name.replace(".", "/")
    for directory in directories:
        for each in dict.fromkeys((name, f"{name}.js", f"{module}.py", f"{module}/__main__.py")):
            yield directory, _joined(directory, each)


def _as_shell_script(path: str, content: bytes) -> str:
    """Return a shell script's commands, or "" for another kind of file."""
    if not path.endswith((".sh", ".bash")) and not re.match(rb"#!.*\b(ba|da|z)?sh\b", content):
        return ""
    return re.sub(r"(?m)^\s*#.*", "", content.decode(errors="replace"))


def _scripts_in(package: bytes) -> dict[str, str]:
    try:
        return {name: str(script) for name, script in json.loads(package)["scripts"].items()}
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError):
        return {}


def _joined(directory: str, name: str) -> str:
    path = posixpath.normpath(posixpath.join(directory, name))
    return "" if path == "." else path


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = posixpath.dirname(path)
