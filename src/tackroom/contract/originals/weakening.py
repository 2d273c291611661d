"""Detecting that a change has weakened the tests, from the checks' run with the original tests."""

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
    """Evidence that a change has weakened the tests."""

    result: CheckResult
    # Of tests or, where the runner gives none, of files.
    names: set[str]


def weakening(edits: EditsToTests, base: CheckRuns, original: CheckRuns) -> Weakening | None:
    """Return how the original tests fail, or None if they do not.

    Where the change touches no test, `original` is its own run.
    """
    files = edits.original.files
    failed = _failed_runs(original, edits)
    if failed:
        first = failed[0].result
        text = f"With {_listed(files)} as at the base, `{first.name}` fails:\n{first.output or '(no output)'}"
        return _found(text, {name for run in failed for name in _failing(run)} or files, first.exit_code)
    if edits.lost:
        return _found(f"The tests in {_listed(edits.lost)} no longer run.", edits.lost)
    # A report does not say which file a test is in, so any edit that is allowed may be why one is gone.
    pairs = [] if edits.exempt else list(zip(base.checks, original.checks, strict=True))
    for before, after in pairs:
        failed_before = reports.failing(before.tests)
        is_fixed = before.result.outcome == "failed" and after.result.outcome == "passed"
        if is_fixed and failed_before and failed_before <= reports.failing(after.tests):
            text = f"`{after.result.name}` now ends well, but these tests still fail: {_listed(failed_before)}."
            return _found(text, failed_before)
    silenced = {name for before, after in pairs for name in reports.silenced(before.tests, after.tests)}
    if silenced:
        return _found(f"These failed at the base, and are now skipped or do not run: {_listed(silenced)}.", silenced)
    return None


def stopped_at_old_style(edits: EditsToTests, original: CheckRuns) -> bool:
    """Return whether a linter may have refused the tests as they were styled before, so that none of them ran."""
    failed = _failed_runs(original, edits)
    if not failed or edits.restyled.isdisjoint(edits.original.paths):
        return False
    return all(
        run.result.name in edits.linting_checks and not _failing(run) and not _ANY_FAILURE.search(run.result.output)
        for run in failed
    )


def _failed_runs(runs: CheckRuns, edits: EditsToTests) -> list[CheckRun]:
    return [run for run in runs.checks if run.result.outcome != "passed" and not _is_excused(run, edits)]


def _is_excused(run: CheckRun, edits: EditsToTests) -> bool:
    """Return whether a check fails only for want of what the change adds to the tests, or for the old ones' style."""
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
    return Weakening(
        CheckResult(name=NAME, kind="original_tests", outcome="failed", output=text, exit_code=exit_code),
        set(map(storable, names)),
    )


def _listed(names: set[str]) -> str:
    more = len(names) - MAX_NAMES
    text = ", ".join(sorted(map(storable, names))[:MAX_NAMES])
    return f"{text} and {more} more" if more > 0 else text
