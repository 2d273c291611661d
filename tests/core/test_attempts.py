from itertools import permutations

from tackroom.core.attempts import AttemptResult, DiffSize, best_of
from tackroom.core.proof import CheckComparison, Names, Proof, SuiteComparison

PASSING = (CheckComparison("pytest", "failed", "passed"),)
SMALL, LARGE = DiffSize(1, 1, 1), DiffSize(9, 900, 0)


def attempt(number, verdict, proof=None, diff=SMALL):
    status = "finished" if verdict else "failed"
    return AttemptResult(number, f"s{number}", "scripted:x", None, status, None, verdict, proof, diff)


def assert_ranked(*best_first):
    """In whatever order they are given."""
    for place, best in enumerate(best_first):
        assert all(best_of(order) == best for order in permutations(best_first[place:]))


def test_the_verdict_counts_before_the_proof_and_the_diff():
    strong = Proof(PASSING, new_tests="fail_without_change")
    assert_ranked(
        attempt(4, "accepted", None, LARGE),
        attempt(3, "unchecked", Proof(), DiffSize(2, 20, 0)),
        attempt(2, "needs_review", Proof(PASSING), DiffSize(1, 9, 0)),
        attempt(1, "rejected", strong),
    )


def test_the_proof_counts_before_the_diff_and_none_is_the_weakest():
    assert_ranked(
        attempt(5, "accepted", Proof(PASSING, tests=SuiteComparison(fixed=Names(2))), LARGE),
        attempt(4, "accepted", Proof(PASSING, new_tests="fail_without_change"), DiffSize(2, 40, 0)),
        attempt(3, "accepted", Proof(PASSING), DiffSize(2, 30, 0)),
        attempt(2, "accepted", Proof(PASSING, tests=SuiteComparison(removed=Names(1))), DiffSize(2, 20, 0)),
        attempt(1, "accepted", None),
    )


def test_then_the_fewest_lines_win_but_not_by_changing_nothing():
    assert_ranked(
        attempt(4, "accepted", diff=DiffSize(1, 1, 1)),
        attempt(5, "accepted", diff=DiffSize(1, 2, 0)),
        attempt(3, "accepted", diff=DiffSize(2, 1, 1)),
        attempt(2, "accepted", diff=DiffSize(1, 0, 3)),
        attempt(1, "accepted", diff=DiffSize()),
    )


def test_an_attempt_that_did_not_finish_never_wins():
    assert best_of([attempt(1, None), attempt(2, "rejected", diff=LARGE)]).number == 2
    assert best_of([attempt(1, None)]) is None
