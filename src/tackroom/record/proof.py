"""Summarising a proof in a few lines, which the terminal, the pages, an editor and a pull request all show.

The names of tests come from reports that the agent's code can write. They are plain text here, each on one line, and
every view must still escape them in its own way.
"""

from tackroom.core.checks import CheckOutcome
from tackroom.core.frozen import frozen
from tackroom.core.proof import CheckComparison, Names, Proof, SuiteComparison
from tackroom.core.util.text import plural, visible
from tackroom.record.page.view import Tone

NEEDS_REVIEW = "The checks pass, but the change weakens the tests: some of the originals fail, or no longer run."
_NAMES_LISTED = 5
_NAME_CHARACTERS = 160
_AT_BASE: dict[CheckOutcome, str] = {"passed": "passed", "failed": "failed", "could_not_start": "could not start"}
_WITH_CHANGE: dict[CheckOutcome, str] = {"passed": "passes", "failed": "fails", "could_not_start": "cannot start"}
_ORIGINAL_TESTS: dict[str, tuple[str, Tone]] = {
    "passed": ("pass with the change", "good"),
    "inconclusive": ("show no failure, though a check needs the change's edits to them", "warn"),
    "failed": ("do not all pass with the change", "bad"),
}
_NEW_TESTS: dict[str, tuple[str, Tone]] = {
    "fail_without_change": ("fail without the change", "good"),
    "pass_without_change": ("pass without the change too", "warn"),
    "unknown": ("are not known to fail without the change", "quiet"),
}


@frozen
class ProofLine:
    """One fact of a proof, as a line of text."""

    topic: str
    text: str
    tone: Tone
    # The commands, tests or files that `text` is about.
    names: str = ""

    @property
    def statement(self) -> str:
        return f"{self.text}: {self.names}" if self.names else self.text

    def __str__(self) -> str:
        return f"{self.topic:<16} {self.statement}"


def proof_lines(proof: Proof | None, *, with_content: bool = True) -> list[ProofLine]:
    """Return the lines that summarise a proof. What is empty gets no line.

    Without content it has only what a record of digests has: counts, check commands and the paths of edited tests.
    """
    if proof is None:
        return []

    def counted(topic: str, noun: str, tone: Tone, found: Names) -> list[ProofLine]:
        names = _listed(found) if with_content else ""
        return [ProofLine(topic, plural(found.count, noun), tone, names)] if found.count else []

    lines = [_check_line(check) for check in proof.checks]
    if proof.original_tests in _ORIGINAL_TESTS:
        lines.append(ProofLine("original tests", *_ORIGINAL_TESTS[proof.original_tests]))
    weakened_files = set(proof.weakened.names) <= set(proof.test_edits)
    lines += counted("weakened", "file" if weakened_files else "test", "bad", proof.weakened)
    if edits := proof.test_edits:
        lines.append(ProofLine("test edits", plural(len(edits), "file"), "quiet", _listed(Names(len(edits), edits))))
    # They are tried only once all else has passed.
    all_passed = proof.original_tests != "failed" and all(check.with_change == "passed" for check in proof.checks)
    if proof.new_tests in _NEW_TESTS and (all_passed or proof.new_tests != "unknown"):
        lines.append(ProofLine("new tests", *_NEW_TESTS[proof.new_tests]))
    suite = proof.tests or SuiteComparison()
    lines += counted("fixed", "test", "good", suite.fixed)
    lines += counted("broken", "test", "bad", suite.broken)
    lines += counted("removed", "test", "warn", suite.removed)
    lines += counted("newly skipped", "test", "warn", suite.newly_skipped)
    lines += counted("already failing", "test", "quiet", suite.already_failing)
    commands = tuple(step.command for step in proof.rebuilt)
    if commands:
        names = _listed(Names(len(commands), commands)) if with_content else ""
        lines.append(ProofLine("setup", f"{plural(len(commands), 'step')} made from the change's files", "info", names))
    return lines


def _check_line(check: CheckComparison) -> ProofLine:
    text = f"{_AT_BASE[check.at_base]} at the base, {_WITH_CHANGE[check.with_change]} with the change"
    return ProofLine("check", text, "good" if check.with_change == "passed" else "bad", _one_line(check.name))


def _listed(found: Names) -> str:
    shown = [_one_line(name) for name in found.names[:_NAMES_LISTED]]
    rest = found.count - len(shown)
    text = ", ".join(shown)
    if shown and rest:
        text += f" and {rest:,} more"
    return text


def _one_line(name: str) -> str:
    """Flatten a name to one short line, so that it cannot pose as another line of the proof."""
    flat = visible(name).replace("\n", "\\n").replace("\t", "\\t")
    return flat if len(flat) <= _NAME_CHARACTERS else f"{flat[: _NAME_CHARACTERS - 3]}..."
