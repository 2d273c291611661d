"""The evidence behind a verdict: what the checks said at the base, with the original tests, and without the change."""

from typing import Literal

from tackroom.core.checks import CheckOutcome
from tackroom.core.frozen import frozen
from tackroom.core.grants import SetupRun

# How many tests or files a list names. Its count is always whole.
MAX_NAMES = 50
OriginalTests = Literal["untouched", "passed", "failed", "inconclusive", "not_run"]
NewTests = Literal["none", "fail_without_change", "pass_without_change", "unknown"]


@frozen
class Names:
    """A list of names that is cut short: how many there are, and the first of them."""

    count: int = 0
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, names: set[str]) -> "Names":
        return cls(len(names), tuple(sorted(names)[:MAX_NAMES]))


@frozen
class CheckComparison:
    """One check command, before and after the change."""

    name: str
    at_base: CheckOutcome
    with_change: CheckOutcome


@frozen
class SuiteComparison:
    """Single tests before and after the change, from the JUnit XML that the checks wrote."""

    total: int = 0
    fixed: Names = Names()
    broken: Names = Names()
    removed: Names = Names()
    newly_skipped: Names = Names()
    already_failing: Names = Names()
    added: Names = Names()


@frozen
class Proof:
    """The evidence for a verdict. There is one wherever check commands have judged files."""

    checks: tuple[CheckComparison, ...] = ()
    """Each check command, in order."""

    original_tests: OriginalTests = "untouched"
    """How the checks ended with the tests as they were at the base. They are `not_run` after a check has failed.

    It is `inconclusive` where a check then fails for want of the change's new tests, or for the style of the old ones.
    """

    test_edits: tuple[str, ...] = ()
    """The files in which the change touches tests, their configuration or a check's scripts."""

    weakened: Names = Names()
    """The original tests that do not pass. Where the runner names none, the files whose edits let the checks pass."""

    new_tests: NewTests = "none"
    """How the tests that the change adds or edits end on the base's source."""

    tests: SuiteComparison | None = None
    """None where no check wrote JUnit XML."""

    rebuilt: tuple[SetupRun, ...] = ()
    """The setup steps and installs that were made from the change's own files."""

    @property
    def strength(self) -> tuple[int, ...]:
        """A sort key: of two proofs for one task, the greater shows more. Added tests are free, and do not count."""
        suite = self.tests or SuiteComparison()
        lost = suite.broken.count + suite.removed.count + suite.newly_skipped.count
        passing = sum(check.with_change == "passed" for check in self.checks)
        return (passing, -lost, suite.fixed.count, self.new_tests == "fail_without_change")
