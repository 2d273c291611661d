"""The edits to tests that a person must see before they take a change that needs review."""

from collections.abc import Sequence

from tackroom.core.checks import CheckResult
from tackroom.core.frozen import frozen
from tackroom.core.util.patches import diff_of
from tackroom.core.workspace import FileChange
from tackroom.journal.state.session import State

# What the journal and the audit log say of a merge that a person confirmed.
ACCEPTED_EDITS = "accepting its edits to the tests"


@frozen
class EditedTests:
    """The edits to tests that a person is shown."""

    # The files that were shown, so that a yes does not hold for a later revision.
    tree: str
    paths: tuple[str, ...]
    diff: str
    # The output of the run with the original tests.
    why: str
    diff_is_whole: bool = True


def needs_review(state: State) -> bool:
    """Whether a person must still accept the change's edits to the tests.

    That is so by its verdict, or if the original tests failed when a server checked it on a branch that had moved. Once
    it is merged, a person has accepted it.
    """
    if state.review.reviewed and state.review.reviewed.action == "merged":
        return False
    if state.status != "finished" or state.verdict.checked is None or state.verdict.checked.verdict == "rejected":
        return False
    return state.verdict.checked.verdict == "needs_review" or _weakening(state) is not None


def _weakening(state: State) -> CheckResult | None:
    results = (
        *(state.verdict.checked.results if state.verdict.checked else ()),
        *(state.review.rechecked.results if state.review.rechecked else ()),
    )
    return next((each for each in results if each.kind == "original_tests" and each.outcome == "failed"), None)


def edited_paths(state: State, files: Sequence[FileChange]) -> tuple[str, ...]:
    """The files of a change that needs review which a person must read."""
    checked = state.verdict.checked
    named = set(checked.proof.test_edits if checked and checked.proof else ())
    changed = tuple(file.path for file in files)
    # Source can silence a test too. Where the proof names no file, nothing may be left out.
    return tuple(path for path in changed if path in named) or changed


def edited_tests(state: State, files: Sequence[FileChange], diff: bytes) -> EditedTests | None:
    """The edits to show, or None unless the change needs review. `files` and `diff` are the whole change."""
    if not needs_review(state):
        return None
    assert state.verdict.checked and state.workspace.snapshot
    paths = edited_paths(state, files)
    shown = diff_of(set(paths), files, diff.decode(errors="replace"))
    weakening = _weakening(state)
    return EditedTests(state.workspace.snapshot.tree, paths, shown, weakening.output if weakening else "")
