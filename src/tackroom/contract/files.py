"""Running a contract's checks on files: protected paths and check commands."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace

from tackroom.contract.reports import Outcome, Report, ReportCollector
from tackroom.core.checks import CheckResult
from tackroom.core.frozen import frozen
from tackroom.core.grants import SetupRun
from tackroom.core.sandbox import CommandResult, SandboxRefusal
from tackroom.core.util.excerpts import failure_excerpt, gap_note
from tackroom.core.util.globs import glob_matcher
from tackroom.core.util.tasks import raise_if_cancelled
from tackroom.core.util.units import format_duration
from tackroom.core.workspace import Clone, SetupFailed

# How many bytes of a check's output are kept whole. Of more, the start and the end are. Each view shows an excerpt.
KEPT_OUTPUT = 2**20
# A broken check's output becomes the session's error, which every front end shows uncut.
_ERROR_CHARACTERS = 8000
_LISTED_PATHS = 20
# The shell's own codes for "cannot execute" and "not found".
_NEVER_RAN = (126, 127)
_NO_MODULE = re.compile(r"\S*python[\d.]*: No module named (\w+)")
_NO_REPORT_OPTION = "unrecognized arguments: --junitxml"


@frozen
class CheckRun:
    """One run of a check command."""

    result: CheckResult
    # None where it wrote no report.
    tests: dict[str, Outcome] | None = None
    # The digest of each file that it changed.
    rewritten: dict[str, str] = field(default_factory=dict)


@frozen
class CheckRuns:
    """The runs of all checks on one set of files."""

    checks: tuple[CheckRun, ...]
    # The setup steps that were run again for those files.
    rebuilt: tuple[SetupRun, ...] = ()

    @property
    def results(self) -> tuple[CheckResult, ...]:
        return tuple(check.result for check in self.checks)

    @property
    def passed(self) -> bool:
        return all(result.outcome == "passed" for result in self.results)

    @property
    def report(self) -> Report | None:
        found = [check.tests for check in self.checks if check.tests is not None]
        if not found:
            return None
        return {name: outcome for tests in found for name, outcome in tests.items()}


def check_protected(patterns: Sequence[str], changed: Sequence[str]) -> Iterator[CheckResult]:
    for pattern in patterns:
        touched = list(filter(glob_matcher(pattern), changed))
        lines = touched[:_LISTED_PATHS]
        if len(touched) > _LISTED_PATHS:
            lines.append(f"and {len(touched) - _LISTED_PATHS} more")
        yield CheckResult(pattern, "protect", "failed" if touched else "passed", "\n".join(lines))


class CheckCommandRunner:
    """Runs check commands in one clone. `changed` are the paths that the agent changed.

    Without `asks_pytest`, pytest is not told to write a report, since the project's own settings name one.
    """

    def __init__(self, clone: Clone, changed: Sequence[str], timeout: float, *, asks_pytest: bool) -> None:
        self._clone = clone
        self._changed = changed
        self._timeout = timeout
        self._asks_pytest = asks_pytest

    async def run_all(self, commands: Sequence[str], evidence: bytes) -> CheckRuns:
        reports = await ReportCollector.begin(self._clone.sandbox)
        raise_if_cancelled()
        evidence_file = f"{reports.directory}/evidence.json"
        # Where it is too large to send, there is no file, and a check that needs it fails.
        with suppress(SandboxRefusal):
            await self._clone.sandbox.write(evidence_file, evidence)
        exports = f"{self._clone.exports}export TACKROOM_EVIDENCE={shlex.quote(evidence_file)}; "
        runs = [await self._run(command, exports, reports, asks_pytest=self._asks_pytest) for command in commands]
        return CheckRuns(tuple(runs), self._clone.rebuilt)

    async def _run(self, command: str, exports: str, reports: ReportCollector, *, asks_pytest: bool) -> CheckRun:
        script = exports + reports.exports(from_pytest=asks_pytest) + command
        ended = await self._clone.sandbox.run(script, timeout=self._timeout, keep=KEPT_OUTPUT)
        raise_if_cancelled()
        text = reports.without_mention(_output_text(ended, self._timeout))
        if asks_pytest and ended.exit_code and _NO_REPORT_OPTION in text:
            return await self._run(command, exports, reports, asks_pytest=False)
        result = CheckResult(
            name=command,
            kind="command",
            outcome="passed" if ended.exit_code == 0 else "failed",
            output=text,
            exit_code=ended.exit_code,
        )
        # What is missing from an environment that was built from the agent's files is the agent's to fix.
        if ended.exit_code and not self._clone.rebuilt and _never_ran(ended.exit_code, text, self._changed):
            cause = failure_excerpt(text, characters=_ERROR_CHARACTERS)
            result = replace(result, outcome="could_not_start", output=cause)
        tests = await reports.collect(await self._clone.places_written())
        raise_if_cancelled()
        return CheckRun(result, tests, await self._clone.rewritten())


def unless_rewritten(run: CheckRun, at_base: Mapping[str, str], changed: Collection[str]) -> CheckRun:
    """Fail a check that rewrote a file and then passed, since it has judged what is on no branch.

    A file is only the check's output if the change leaves it alone, and the check wrote something else to it
    `at_base`. No commit could hold what the next run will write.
    """
    rewritten = [
        path for path, digest in run.rewritten.items() if path in changed or at_base.get(path, digest) == digest
    ]
    if run.result.outcome != "passed" or not rewritten:
        return run
    text = f"It rewrote {', '.join(sorted(rewritten)[:_LISTED_PATHS])}. Run it yourself, so that it changes nothing."
    return replace(run, result=replace(run.result, outcome="failed", output=text))


def setup_result(failure: SetupFailed) -> CheckResult:
    text = _output_text(failure.result, None)
    if failure.refused:
        text += f"\n[the network refused {', '.join(failure.refused)}]"
    return CheckResult(
        name=failure.command, kind="setup", outcome="failed", output=text, exit_code=failure.result.exit_code
    )


def _output_text(result: CommandResult, timeout: float | None) -> str:
    output = result.output
    text = f"{output.head}\n{gap_note(output.omitted)}\n{output.tail}" if output.omitted else output.head
    for notice in result.services:
        text += f"\n[{notice}]"
    if result.limit:
        text += f"\n[it reached the sandbox's {result.limit} limit]"
    if result.timed_out:
        text += f"\n[stopped after {format_duration(timeout) if timeout else 'its time'}]"
    return text


def _never_ran(exit_code: int, output: str, changed: Sequence[str]) -> bool:
    """Return whether a check could not start, through no fault of the agent's.

    Where the shell complains of a file that the agent changed, the fault is the agent's and it can fix it.
    """
    if module := _NO_MODULE.fullmatch(output.strip()):
        return not any(module[1] in re.split(r"[/.]", path) for path in changed)
    return exit_code in _NEVER_RAN and _files_in_errors(output).isdisjoint(map(posixpath.basename, changed))


def _files_in_errors(output: str) -> set[str]:
    """Return the files that the shell's error messages name, which it does before a colon."""
    return {posixpath.basename(name) for line in output.splitlines() for name in line.split(": ")[:-1]}
