"""Classifying a change's edits: to tests, their configuration, or the scripts and targets that a check runs."""

import posixpath
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from tackroom.contract.originals import harmless, inline, layouts, settings
from tackroom.contract.originals.commands import CommandTrace, CommandTracer
from tackroom.contract.originals.makefiles import mixed_makefile
from tackroom.core.config.agent import ContractConfig
from tackroom.core.workspace import Clones, Snapshot

# Gives the first file with the tests of the second.
Mixer = Callable[[bytes, bytes], bytes]

_DEPENDENCY_LISTS = ("*requirements*.txt", "package-lock.json", "yarn.lock", "pnpm-lock.yaml", "Cargo.lock", "go.sum")


@dataclass
class Overlay:
    """The files to lay over one side of a change from the other."""

    # Files that are taken whole.
    paths: set[str] = field(default_factory=set)
    # The merged contents of files that hold both source and tests.
    contents: dict[str, bytes] = field(default_factory=dict)

    @property
    def files(self) -> set[str]:
        return {*self.paths, *self.contents}


@dataclass
class EditsToTests:
    """What a change does to the tests."""

    # Puts the base's tests over the change.
    original: Overlay = field(default_factory=Overlay)
    # Puts the change's tests over the base.
    new: Overlay = field(default_factory=Overlay)
    # Those of the original's files that are not tests themselves.
    configuration: set[str] = field(default_factory=set)
    # Files whose tests have nowhere to be put back.
    lost: set[str] = field(default_factory=set)
    # The edits that `may_change` covers, and those that a person made.
    exempt: set[str] = field(default_factory=set)
    # Tests that look as if they do just what they did.
    restyled: set[str] = field(default_factory=set)
    # The checks that only run linters, and those that run one among other things.
    style_checks: set[str] = field(default_factory=set)
    linting_checks: set[str] = field(default_factory=set)
    # What stands in for a check on the original tests, so that their style does not keep them from running.
    without_linters: dict[str, str] = field(default_factory=dict)
    writes_tests: bool = False
    changes_source: bool = False
    # Whether the tests only gain files, and whether they only gain files and lines.
    only_new_files: bool = True
    only_adds: bool = True
    base_has_tests: bool = True

    def keeping_new_style(self) -> "EditsToTests":
        return replace(self, original=Overlay(self.original.paths - self.restyled, self.original.contents))


async def edits_to_tests(
    clones: Clones, contract: ContractConfig, base: Snapshot, change: Snapshot, by_hand: Collection[str] = ()
) -> EditsToTests:
    """Classify the edits between `base` and `change`. Those to the paths in `by_hand` are a person's."""
    before = await clones.files(base)
    after = await clones.files(change)
    changed = sorted({path for path, _ in before.items() ^ after.items()})
    if not changed:
        return EditsToTests()
    known: dict[str, bytes] = {}

    async def read(path: str) -> bytes:
        if path not in known:
            known[path] = (await clones.read(base, [path])).get(path, b"")
        return known[path]

    tracer = CommandTracer(before.keys(), changed, read)
    traces = {check: await tracer.trace(check) for check in contract.checks}
    classifier = _Classifier(contract, before.keys(), after.keys(), list(traces.values()))
    mixers = {}
    for path in changed:
        if mixer := classifier.mixer_of(path):
            mixers[path] = mixer
    modified_tests = [path for path in changed if path in before and path in after and classifier.is_test(path)]
    old = await clones.read(base, {*mixers, *modified_tests})
    new = await clones.read(change, {*mixers, *modified_tests})
    readable = [path for path in modified_tests if path in old and path in new]
    restyled = {
        path for path in readable if path.endswith(".py") and harmless.differs_only_in_style(old[path], new[path])
    }

    edits = EditsToTests(style_checks={check for check, trace in traces.items() if trace.checks_style_only})
    for path in changed:
        if path in restyled:
            # Even a type hint or a docstring can be what a test is about.
            edits.original.paths.add(path)
            edits.restyled.add(path)
        elif classifier.is_test(path) or classifier.is_configuration(path):
            _take_whole(edits, classifier, path)
        elif path in mixers:
            _take_mixed(
                edits, classifier=classifier, path=path, mixer=mixers[path], old=old.get(path), new=new.get(path)
            )
        else:
            edits.changes_source = True
    edits.lost = await _lost_rust_tests(clones, base=base, after=after.keys(), old=old, new=new)

    touched = (*edits.original.files, *edits.lost)
    edits.exempt = {path for path in touched if path in by_hand or layouts.matches(contract.may_change, path)}
    edits.original.paths -= edits.exempt
    edits.original.contents = {path: each for path, each in edits.original.contents.items() if path not in edits.exempt}
    edits.configuration -= edits.exempt
    edits.lost -= edits.exempt
    extended = {path for path in readable if harmless.only_gains(path, old[path], new[path])}
    edits.only_new_files = not any(path in before for path in edits.original.files)
    edits.only_adds = not any(path in before for path in edits.original.files - extended - restyled)
    edits.linting_checks = {check for check, trace in traces.items() if trace.checks_style}
    # With its settings put back, a linter judges the source too.
    if not edits.configuration:
        for check in edits.linting_checks - edits.style_checks:
            edits.without_linters[check] = await tracer.without_linters(check)
    if edits.original.files:
        has_inline_tests = any(path.endswith(".rs") for path in before)
        edits.base_has_tests = has_inline_tests or any(map(classifier.is_test, before))
    return edits


class _Classifier:
    """Tells whether a path is a test, configures tests, or holds both source and tests."""

    def __init__(
        self, contract: ContractConfig, before: Collection[str], after: Collection[str], traces: list[CommandTrace]
    ) -> None:
        self.before = before
        self.after = after
        self._traces = traces
        self._tests = (*layouts.TESTS, *contract.tests)
        self._tools = {word for trace in traces for word in trace.words}
        by_tool = (
            name for tool, names in layouts.CONFIGURATION_BY_TOOL.items() if tool in self._tools for name in names
        )
        self._configuration = (*layouts.CONFIGURATION, *by_tool)

    def is_test(self, path: str) -> bool:
        is_run = path in self.before and any(path in trace.files for trace in self._traces)
        return (is_run or layouts.matches(self._tests, path)) and not layouts.matches(_DEPENDENCY_LISTS, path)

    def is_configuration(self, path: str) -> bool:
        if layouts.matches(self._configuration, path):
            return True
        if path in self.before:
            # unittest looks for tests only in packages.
            is_deleted_package = posixpath.basename(path) == "__init__.py" and path not in self.after
            inside = f"{posixpath.dirname(path)}/"
            return is_deleted_package and any(each.startswith(inside) and self.is_test(each) for each in self.after)
        if posixpath.basename(path) == "go.mod":
            # `go test ./...` leaves out a directory that is a module of its own.
            inside = f"{posixpath.dirname(path)}/"
            return any(other.startswith(inside) and other.endswith("_test.go") for other in self.before)
        is_in_the_way = any(f"{path}/".startswith(f"{name}/") for trace in self._traces for name in trace.shadows)
        return is_in_the_way or layouts.matches(layouts.LOADED_BY_RUNNERS, path)

    def is_asked_for(self, path: str) -> bool:
        """Return whether a check names this path, or its directory, and the base has neither.

        Then writing it is the task.
        """
        is_named = any(f"{path}/".startswith(f"{name}/") for trace in self._traces for name in trace.absent)
        # `python -m unittest` names a module, and a new one of that name would take the runner's place.
        return is_named and not layouts.matches(layouts.LOADED_BY_RUNNERS, path)

    def mixer_of(self, path: str) -> Mixer | None:
        """Return the function that swaps the tests in this file, if it holds both source and tests."""
        if targets := {name for trace in self._traces for name in trace.targets.get(path, ())}:
            return partial(mixed_makefile, targets=targets)
        scripts = {name for trace in self._traces for name in trace.scripts.get(path, ())}
        by_name: dict[str, Mixer] = {
            "pyproject.toml": partial(settings.mixed_pyproject, tools=self._tools),
            "setup.cfg": partial(settings.mixed_setup_cfg, tools=self._tools),
            "package.json": partial(settings.mixed_package, scripts=scripts),
            "Cargo.toml": settings.mixed_cargo,
            "pom.xml": settings.mixed_pom,
            "build.gradle": inline.mixed_gradle,
            "build.gradle.kts": inline.mixed_gradle,
        }
        if path.endswith(".rs"):
            return inline.mixed_rust
        if path.endswith(".py") and any(path in trace.programs for trace in self._traces):
            return inline.mixed_python
        return by_name.get(posixpath.basename(path))


def _take_whole(edits: EditsToTests, classifier: _Classifier, path: str) -> None:
    edits.new.paths.add(path)
    is_test = classifier.is_test(path)
    edits.writes_tests |= is_test and path in classifier.after
    if not classifier.is_asked_for(path):
        edits.original.paths.add(path)
        if not is_test:
            edits.configuration.add(path)


def _take_mixed(
    edits: EditsToTests, classifier: _Classifier, path: str, mixer: Mixer, old: bytes | None, new: bytes | None
) -> None:
    is_code = path.endswith((".rs", ".py"))
    if is_code and new is None and path not in classifier.after:
        edits.changes_source = True
        return
    try:
        if new is None or (old is None and path in classifier.before):
            raise ValueError("it was deleted, is a link, or is too large")
        original = mixer(new, old or b"")
        if original == new:
            edits.changes_source = True
            return
        edits.original.contents[path] = original
        if old is not None:
            edits.new.contents[path] = mixer(old, new)
        edits.changes_source |= old is None or original.split() != mixer(edits.new.contents[path], old).split()
        edits.writes_tests |= is_code
    except (ValueError, RecursionError, TypeError, AttributeError):
        # What cannot be taken apart is put back whole.
        edits.original.contents.pop(path, None)
        edits.original.paths.add(path)
        edits.changes_source = True
    if not is_code:
        edits.configuration.add(path)


async def _lost_rust_tests(
    clones: Clones, base: Snapshot, after: Collection[str], old: Mapping[str, bytes], new: Mapping[str, bytes]
) -> set[str]:
    """Return the files whose tests went when their module was deleted or left out, and are in no other file now."""
    gone = {path: content for path, content in old.items() if path.endswith(".rs") and path not in after}
    left_out = []
    for path in (path for path in old if path.endswith(".rs") and path in new):
        for name in inline.rust_modules(old[path]) - inline.rust_modules(new[path]):
            places = (posixpath.dirname(path), path.removesuffix(".rs"))
            left_out += [posixpath.join(place, file) for place in places for file in (f"{name}.rs", f"{name}/mod.rs")]
    gone |= await clones.read(base, left_out)
    moved = {test for path in new if path.endswith(".rs") and path not in gone for test in inline.rust_tests(new[path])}
    return {path for path, content in gone.items() if inline.rust_tests(content) - moved}
