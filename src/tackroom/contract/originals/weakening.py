"""Whether the checks' run with the original tests shows that the change has weakened them."""

import re

from tackroom.contract import reports
from tackroom.contract.files import CheckRun, CheckRuns
from tackroom.contract.originals.edits import EditsToTests
from tackroom.core.checks import CheckResult
from tackroom.core.frozen import frozen
from tackroom.core.proof import MAX_NAMES
from tackroom.core.util.text import storable

NAME = "the original tests"

_NO_TESTS = re.compile(r"no tests (ran|found|were found|to run)|no test files found|could not find '.*test", re.I)
_ANY_FAILURE = re.compile(
    r"\b[1-9]\d* (tests? )?fail|\bfail(ed|ures?)?[:=]? *[1-9]|\bnot ok\b|AssertionError|--- FAIL", re.I
)
_LOW_COVERAGE = re.compile(r"test coverage of .* not reached|coverage failure: total|coverage.*threshold", re.I)


@frozen
class Weakening:
    """How the original tests fail. `names` are of tests or, where the runner gives none, of files."""

    result: CheckResult
    names: set[str]


def weakening(edits: EditsToTests, base: CheckRuns, original: CheckRuns) -> Weakening | None:
    """Where the change touches no test, `original` is its own run."""
    files = edits.original.files
    if failed := [run for run in original.checks if run.result.outcome != "passed" and not _is_excused(run, edits)]:
        first = failed[0].result
        text = f"With {_listed(files)} as at the base, `{first.name}` fails:\n{first.output or '(no output)'}"
        return _found(text, {name for run in failed for name in _failing(run)} or files, first.exit_code)
    if edits.lost:
        return _found(f"The tests in {_listed(edits.lost)} no longer run.", edits.lost)
    # A report does not say which file a test is in, so any edit that is allowed may be why one is gone.
    pairs = [] if edits.exempt else list(zip(base.checks, original.checks, strict=True))
    for then, now in pairs:
        failed_before = reports.failing(then.tests)
        is_mended = then.result.outcome == "failed" and now.result.outcome == "passed"
        if is_mended and failed_before and failed_before <= reports.failing(now.tests):
            text = f"`{now.result.name}` now ends well, but these tests still fail: {_listed(failed_before)}."
            return _found(text, failed_before)
    if silenced := {name for then, now in pairs for name in reports.silenced(then.tests, now.tests)}:
        return _found(f"These failed at the base, and are now skipped or do not run: {_listed(silenced)}.", silenced)
    return None


def stopped_at_old_style(edits: EditsToTests, original: CheckRuns) -> bool:
    """Whether a linter may have refused the tests as they were styled before, so that none of them ran."""
    failed = [run for run in original.checks if run.result.outcome != "passed" and not _is_excused(run, edits)]
    if not failed or edits.restyled.isdisjoint(edits.original.paths):
        return False
    return all(
        run.result.name in edits.linting_checks and not _failing(run) and not _ANY_FAILURE.search(run.result.output)
        for run in failed
    )


def _is_excused(run: CheckRun, edits: EditsToTests) -> bool:
    """Whether it fails only for want of what the change adds to the tests, or for the style of the old ones."""
    result = run.result
    if result.kind != "command" or _failing(run):
        return False
    if _NO_TESTS.search(result.output) and (edits.only_adds or not edits.base_has_tests):
        return True
    if edits.configuration:
        return False
    if result.name in edits.style_checks or (edits.only_new_files and not edits.base_has_tests):
        return True
    # A test that fails lowers the coverage too.
    return edits.only_adds and bool(_LOW_COVERAGE.search(result.output)) and not _ANY_FAILURE.search(result.output)


def _failing(run: CheckRun) -> set[str]:
    return reports.failing(run.tests) or reports.failing_in_output(run.result.output)


def _found(text: str, names: set[str], exit_code: int | None = None) -> Weakening:
    return Weakening(CheckResult(NAME, "original_tests", "failed", text, exit_code), set(map(storable, names)))


def _listed(names: set[str]) -> str:
    more = len(names) - MAX_NAMES
    return ", ".join(sorted(map(storable, names))[:MAX_NAMES]) + (f" and {more} more" if more > 0 else "")
