"""Test reports: collecting and parsing the JUnit XML that a check leaves, and comparing two runs."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal
from xml.etree import ElementTree

from tackroom.core.proof import Names, SuiteComparison
from tackroom.core.sandbox import SandboxHandle, SandboxRefusal
from tackroom.core.util.ids import digest

# `unloadable` is a module of tests that could not be imported, so none of its own is listed.
Outcome = Literal["passed", "failed", "skipped", "unloadable"]
Report = Mapping[str, Outcome]

MAX_REPORTS = 2000
MAX_REPORT_BYTES = 32 << 20
_NAME_CHARACTERS = 300
_SECONDS = 60
# A file's time moves in ticks of up to 10 ms, and a report must be newer than the mark.
_BEGIN = 'cd "$(mktemp -d)" && touch start && sleep 0.01; pwd'
_FIND = (
    "find {places} {directory} \\( -name .git -o -name node_modules -o -name .venv -o -name venv \\) -prune "
    "-o -type f -name '*.xml' -newer {directory}/start -print0 2>/dev/null"
)
# How runners that wrote no report name a test that failed: pytest, unittest, Go, Rust, TAP and Jest.
_FAILURE_IN_OUTPUT = re.compile(
    r"^(?:FAILED (\S+::\S+)|(?:FAIL|ERROR): (\w+ \([\w.]+\))|\s*--- FAIL: (\S+)|---- (\S+) stdout ----"
    r"|\s*not ok \d+ - (.+)|  ● (.+ › .+))",  # noqa: RUF001
    re.M,
)


class ReportCollector:
    """Finds the reports that each check writes: anywhere in the project, or in `directory`, which is new."""

    def __init__(self, sandbox: SandboxHandle, directory: str) -> None:
        self.directory = directory
        self._sandbox = sandbox
        self._seen: set[tuple[str, str]] = set()

    @classmethod
    async def begin(cls, sandbox: SandboxHandle) -> "ReportCollector":
        return cls(sandbox, (await sandbox.run(_BEGIN, timeout=_SECONDS, keep=4096)).output.head.strip())

    def exports(self, *, from_pytest: bool) -> str:
        """Return the shell commands that tell a check where to write its reports.

        pytest writes one if its environment says so, however deep in a script it is started.
        """
        exports = f"export TACKROOM_REPORTS={shlex.quote(self.directory)}; "
        # Its default dialect warns of `record_property`, and a project may make warnings errors.
        options = shlex.join([f"--junitxml={self.directory}/pytest.xml", "-o", "junit_family=xunit1"])
        if from_pytest:
            exports += f'export PYTEST_ADDOPTS={shlex.quote(options)}" ${{PYTEST_ADDOPTS-}}"; '
        return exports

    def without_mention(self, output: str) -> str:
        return re.sub(rf"(?m)^-+ generated xml file: {re.escape(self.directory)}/.*\n?", "", output)

    async def collect(self, places: Sequence[str]) -> dict[str, Outcome] | None:
        """Return the tests in all reports written since the last call, or None if there is no report.

        Of the project, only `places` are searched.
        """
        command = _FIND.format(places=shlex.join(places), directory=shlex.quote(self.directory))
        found = await self._sandbox.run(command, timeout=_SECONDS, keep=1 << 19)
        reports = []
        for path in sorted(found.output.head.split("\0")[:-1])[:MAX_REPORTS]:
            with suppress(SandboxRefusal):
                content = await self._sandbox.read(path, limit=MAX_REPORT_BYTES)
                version = (path, digest(content))
                if version not in self._seen:
                    self._seen.add(version)
                    reports.append(parse_junit(content))
        if not any(report is not None for report in reports):
            return None
        return {name: outcome for report in reports for name, outcome in (report or {}).items()}


def parse_junit(content: bytes) -> dict[str, Outcome] | None:
    """Parse a JUnit report, or return None for any other XML.

    A report has no use for a document type, whose entities could fill the memory.
    """
    if b"<testsuite" not in content or b"<!DOCTYPE" in content[: content.index(b"<testsuite")]:
        return None
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    if root.tag not in ("testsuite", "testsuites"):
        return None
    tests: dict[str, Outcome] = {}
    for case in root.iter("testcase"):
        name = "::".join(filter(None, (case.get("classname"), case.get("name"))))[:_NAME_CHARACTERS]
        # A name may come twice, as when a test passes and its teardown fails.
        if tests.get(name) != "failed":
            tests[name] = _outcome(case)
    return tests


def _outcome(case: ElementTree.Element) -> Outcome:
    if case.find("error[@message='collection failure']") is not None:
        return "unloadable"
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def failing(report: Report | None) -> set[str]:
    return {name for name, outcome in (report or {}).items() if outcome in ("failed", "unloadable")}


def passing(report: Report) -> set[str]:
    return {name for name, outcome in report.items() if outcome == "passed"}


def failing_in_output(output: str) -> set[str]:
    return {next(filter(None, found))[:_NAME_CHARACTERS] for found in _FAILURE_IN_OUTPUT.findall(output)}


def outcome_in(report: Report, name: str) -> Outcome | None:
    """Return a test's outcome in a report. A test whose module could not be loaded has failed."""
    if name in report:
        return report[name]
    parts = name.partition("::")[0].split(".")
    modules = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    return "failed" if any(report.get(module) == "unloadable" for module in modules) else None


def compare(before: Report, after: Report, original: Report | None, not_by_source: set[str]) -> SuiteComparison:
    """Compare the tests before and after a change.

    `original` is the run of the base's tests over the change, if there was one. It tells a new test from one that the
    base has and never reached, as when its module could not be loaded. `not_by_source` are the tests that pass because
    they were edited, which is no fix.
    """
    old = before.keys() | (original or {}).keys()
    earlier = {name: outcome_in(before, name) if name in old or original is None else None for name in after}
    # A run that failed may have stopped before a test, which is then not removed.
    is_whole = not failing(after)

    def having(now: tuple[Outcome, ...], then: tuple[Outcome | None, ...]) -> Names:
        return Names.of({name for name, outcome in after.items() if outcome in now and earlier[name] in then})

    gone = {name for name in old if outcome_in(after, name) is None and before.get(name) != "unloadable"}
    return SuiteComparison(
        total=len(after),
        fixed=Names.of({name for name in passing(after) - not_by_source if earlier[name] == "failed"}),
        broken=Names.of(
            {name for name in failing(after) if earlier[name] in ("passed", "skipped")}
            | {name for name, outcome in after.items() if outcome == "unloadable" and name not in before}
        ),
        removed=Names.of(gone if is_whole else set()),
        newly_skipped=having(("skipped",), ("passed", "failed")),
        already_failing=having(("failed", "unloadable"), ("failed", "unloadable")),
        added=Names.of({name for name in after if name not in old and earlier[name] is None}),
    )


def silenced(before: Report | None, original: Report | None) -> set[str]:
    """Return the tests that failed at the base, are unchanged, and that the source now keeps from running."""
    if not original:
        return failing(before)
    # The parameters of a test may come from the source, so they are no part of its name here.
    functions = {name.partition("[")[0] for name in original}
    # A check may start a runner twice, and then reports on other files once the first start no longer fails.
    files = set(map(_file_of, original))
    return {
        name
        for name in failing(before)
        if original.get(name) == "skipped"
        or ("::" in name and _file_of(name) in files and name.partition("[")[0] not in functions)
    }


def _file_of(name: str) -> str:
    """Return a test's module, without the classes, which a report appends to it and which begin with a capital."""
    return re.sub(r"(\.[A-Z]\w*)+$", "", name.partition("::")[0])
