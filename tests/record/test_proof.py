"""The words for a proof. The proofs here are made by hand."""

from dataclasses import replace

from tackroom.core.grants import SetupRun
from tackroom.core.proof import CheckComparison, Names, Proof, SuiteComparison
from tackroom.record.proof import proof_lines

FIXED = CheckComparison("pytest -q", "failed", "passed")
WHOLE = Proof(
    checks=(FIXED,),
    original_tests="failed",
    test_edits=("tests/test_a.py",),
    weakened=Names.of({"a::PRIVATE_weak"}),
    new_tests="pass_without_change",
    tests=SuiteComparison(
        total=90,
        fixed=Names.of({f"PRIVATE_{number:02}" for number in range(60)}),
        broken=Names.of({"PRIVATE_broken"}),
        removed=Names.of({"PRIVATE_gone", "PRIVATE_lost"}),
        newly_skipped=Names.of({"PRIVATE_skipped"}),
        already_failing=Names.of({"PRIVATE_old"}),
    ),
    rebuilt=(SetupRun("pip install PRIVATE", cached=False),),
)


def words(proof, **options):
    return [str(line) for line in proof_lines(proof, **options)]


def test_each_fact_has_one_line():
    assert words(WHOLE) == [
        "check            failed at the base, passes with the change: pytest -q",
        "original tests   do not all pass with the change",
        "weakened         1 test: a::PRIVATE_weak",
        "test edits       1 file: tests/test_a.py",
        "new tests        pass without the change too",
        "fixed            60 tests: PRIVATE_00, PRIVATE_01, PRIVATE_02, PRIVATE_03, PRIVATE_04 and 55 more",
        "broken           1 test: PRIVATE_broken",
        "removed          2 tests: PRIVATE_gone, PRIVATE_lost",
        "newly skipped    1 test: PRIVATE_skipped",
        "already failing  1 test: PRIVATE_old",
        "setup            1 step made from the change's files: pip install PRIVATE",
    ]


def test_nothing_is_said_of_what_is_empty():
    assert words(None) == words(Proof()) == []
    assert [line.topic for line in proof_lines(Proof(checks=(FIXED,), tests=SuiteComparison(total=3)))] == ["check"]


def test_new_tests_that_were_never_tried_are_mentioned_only_where_all_else_passed():
    unknown = Proof(checks=(FIXED,), new_tests="unknown")
    assert words(unknown)[-1] == "new tests        are not known to fail without the change"
    assert "new tests" not in "".join(words(replace(unknown, original_tests="failed")))


def test_without_content_there_are_counts_and_paths_but_no_names():
    lines = words(WHOLE, with_content=False)
    assert "PRIVATE" not in "".join(lines)
    assert {"fixed            60 tests", "test edits       1 file: tests/test_a.py"} <= set(lines)


def test_where_the_runner_names_no_test_the_weakened_are_files():
    assert "weakened         1 file: tests/test_a.py" in words(replace(WHOLE, weakened=Names.of({"tests/test_a.py"})))


def test_a_name_stays_on_its_line_and_cannot_act_on_a_terminal():
    (line,) = words(Proof(weakened=Names.of({"x\noriginal tests   pass\r\u2028\x1b[2J" + "y" * 10_000})))
    assert line.isprintable() and len(line) < 200
    assert "x\\noriginal tests   pass\\r\\u2028\\x1b[2J" in line
