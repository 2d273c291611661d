"""Commit messages, from answers written in the styles of real models."""

import subprocess
import time

import pytest

from tackroom.core.workspace import CommitText, FileChange
from tackroom.runtime.git.command import EMAIL, NAME
from tackroom.runtime.git.commits.inert import inert_words
from tackroom.runtime.git.commits.messages import change_message, squash_message, update_message

TRAILERS = (("Tackroom-Session", "abc"), ("Tackroom-Record", "123"))
BLOCK = f"Tackroom-Session: abc\nTackroom-Record: 123\nCo-authored-by: {NAME} <{EMAIL}>\n"


def edited(*paths, status="modified"):
    return [FileChange(path, status, 1, 1) for path in paths]


PAGER = edited("src/pager.py")


def message(answer, files=PAGER, history=(), request="", trailers=()):
    return change_message(CommitText(answers=(answer,), request=request, trailers=trailers), files, history)


def subject(answer, **more):
    return message(answer, **more).split("\n")[0]


def test_a_chatty_answer_becomes_a_subject_and_a_wrapped_body():
    answer = (
        "Perfect! I've fixed the off-by-one in `paginate`. Here's what changed:\n\n## Summary\n"
        "- **Fixed** the last page, which was dropped whenever the total was an exact multiple of the page size\n"
        "- Added a test for it ✅\n\n```python\nreturn pages + 1\n```\n\n---\n"
        "I could not run the browser tests. All 12 tests pass. Let me know if you'd like anything else!"
    )
    assert message(answer, trailers=TRAILERS) == (
        "Fix the off-by-one in paginate\n\n"
        "- Fix the last page, which was dropped whenever the total was an exact\n"
        "  multiple of the page size\n"
        "- Add a test for it\n\n"
        f"I could not run the browser tests.\n\n{BLOCK}"
    )


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("I fixed the loop and added a test.", "Fix the loop and add a test"),
        ("Added retries to the client.", "Add retries to the client"),
        ("No tests were added. The parser now accepts tabs.", "Make the parser accept tabs"),
        ("It crashed because the guard was removed in May. I restored the guard.", "Restore the guard"),
        ("I read the code. Then I fixed the last page.", "Fix the last page"),
        ("1. **`calc.py`**: Added a `mode` function\n2. **`test_calc.py`**: Added tests", "Add a mode function"),
        ("**Root cause:** it rounded.\n\n**Fix:** use true division.", "Use true division"),
        ("Done — I have rewritten the parser, as requested.", "Rewrite the parser"),
        ("Removed unused and deprecated functions.", "Remove unused and deprecated functions"),
        ("This change adds headers and filters to the table.", "Add headers and filters to the table"),
        ("Perfect! The function now returns an empty list.", "Make the function return an empty list"),
        ("`paginate` no longer drops the last page.", "paginate no longer drops the last page"),
        ("The typo in the banner has been fixed.", "Fix the typo in the banner"),
        ("The bug was in the loop. I ran the tests. I changed `<` to `<=`.", "Change < to <="),
        ("Debounce the search box\nIt fired on each key.", "Debounce the search box"),
        ("**Summary:** Renamed `add` to `plus`.", "Rename add to plus"),
        ("## Fix paging of empty lists\n\nThey raised.", "Fix paging of empty lists"),
        ("## Changes made\n\n1. Bumped requests to 2.32\n2. Updated the lock", "Bump requests to 2.32"),
        ("feat(pager)!: add a page size", "Add a page size"),
        ("Use `-v` to see it. I added a log of each retry.", "Add a log of each retry"),
        ("Summary of changes: added a retry loop", "Add a retry loop"),
        ("Fixed UTF-8 decoding.", "Fix UTF-8 decoding"),
        ("Corrige la pagination des listes vides", "Corrige la pagination des listes vides"),
    ],
)
def test_the_subject_is_what_the_answer_says_of_the_change(answer, expected):
    assert subject(answer) == expected


@pytest.mark.parametrize(
    "answer",
    [
        *("", "Done.", "Fixed it.", "ok", "All tests pass!", "I've made the requested changes.", "Please fix"),
        *("The task is complete. Anything else?", "Perfect! Everything now works.", "The issue has been fixed."),
    ],
)
def test_an_answer_that_says_nothing_leaves_the_subject_to_the_files(answer):
    assert message(answer, request="Please fix") == "Update src/pager.py\n"


def test_an_answer_in_a_language_without_spaces_is_kept_as_the_body():
    assert message("修复了分页中的错误。") == "Update src/pager.py\n\n修复了分页中的错误。\n"


def test_a_task_that_the_model_repeats_is_no_subject():
    task = "hey can you please do thing 1, thanks"
    assert subject(task, request=task) == "Update src/pager.py"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (edited("a.py", "b.py", status="added"), "Add a.py and b.py"),
        (edited("old.txt", status="deleted"), "Remove old.txt"),
        ([FileChange("new.py", "renamed", 0, 0, "old.py")], "Rename old.py to new.py"),
        (edited(*(f"src/api/{n}.py" for n in range(5))), "Update 5 files in src/api"),
        (edited("deep/" * 20 + "a.py"), "Update a.py"),
        (edited("x" * 200), "Update 1 file"),
        (edited("[skip ci]\n\x1b[2Ja"), "Update (skip ci) a"),
    ],
)
def test_subjects_from_the_files(files, expected):
    assert subject("Done.", files=files) == expected


def test_a_long_sentence_is_cut_between_clauses_or_words_and_stays_whole_in_the_body():
    clauses = "I fixed the race in the upload queue by taking the lock before the length of the queue is read."
    assert message(clauses) == (
        "Fix the race in the upload queue\n\n"
        "Fix the race in the upload queue by taking the lock before the length of\nthe queue is read.\n"
    )
    words = "Added validation of the shipping address of every international order to the `check out` form."
    assert subject(words) == "Add validation of the shipping address of every international order"


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (["feat: add a", "fix: b", "Merge branch 'x'", "Initial commit"], "feat: add a page size"),
        (["feat(pager): add a", "fix(db): b (#4)"], "feat(pager): add a page size"),
        (["feat(api): Add a", "fix(db): Mend b"], "feat: Add a page size"),
        (["db: add a", "net/http: drop b"], "pager: add a page size"),
        (["[db] Add a", "[ui] Drop b"], "[pager] Add a page size"),
        (["PROJ-1: Add a", "PROJ-2: Drop b"], "Add a page size"),
        (["Fixed a.", "Added b.", "Tidy"], "Added a page size."),
        (["add a", "drop b", "fix: c"], "add a page size"),
    ],
)
def test_the_subject_follows_most_of_the_recent_ones(history, expected):
    files = edited("src/pager.py", "tests/test_pager.py")
    assert subject("I added a page size.", files=files, history=history) == expected


@pytest.mark.parametrize(
    ("answer", "path", "expected"),
    [
        ("Fixed the off-by-one in `f`.", "a.py", "fix: fix the off-by-one in f"),
        ("Renamed `f` to `g`.", "a.py", "refactor: rename f to g"),
        ("Added a section on paging.", "README.md", "docs: add a section on paging"),
        ("Added a case for no pages.", "tests/test_a.py", "test: add a case for no pages"),
        ("perf: read the index once", "a.py", "perf: read the index once"),
        ("Done.", "a.py", "chore: update a.py"),
    ],
)
def test_the_type_of_a_conventional_commit(answer, path, expected):
    assert subject(answer, files=edited(path), history=["fix: a", "feat: b"]) == expected


def test_a_models_words_act_on_neither_git_nor_a_forge():
    answer = (
        "fixup! Tidy the \x1b[31mpager\x1b[0m\u202e [skip ci]\n\n[CI SKIP] x***NO_CI*** here\n\n--- a/file\n\n"
        "diff --git a b\n\nCut ------------------------ >8 ------------------------ here\n\n#1 is a comment\n\n"
        "BREAKING CHANGE: all of it\n\nSee Tackroom-Session: zzz\n\nDepends-On: other thing\n\n"
        "Signed-off-by: Boss <b@example.com>\nCo-authored-by: Boss <b@example.com>"
    )
    assert message(answer) == (
        "Tidy the pager (skip ci)\n\n(CI SKIP) xNO_CI here\n\n --- a/file\n\n"
        " diff --git a b\n\nCut  here\n\n #1 is a comment\n\n"
        "Incompatible change: all of it\n\nSee Tackroom Session zzz\n\nDepends-On - other thing\n\n"
        "Signed off by Boss <b@example.com> Co authored by Boss <b@example.com>\n"
    )


@pytest.mark.parametrize("prefix", ["fixup!", "squash!", "amend!"])
def test_a_subject_is_never_taken_for_a_fix_to_another_commit(prefix):
    assert subject(f"{prefix} add paging to lists", history=["add a"]) == f"{prefix[:-1]} add paging to lists"


def test_only_an_issue_that_the_user_named_is_closed():
    answer = "Fixed #12 by clamping the page.\n\nCloses #1. Resolves: other/repo#12. It fixes #12, #7 and PROJ-9."
    assert message(answer, request="Look at issue 12") == (
        "Fix #12 by clamping the page\n\nAddresses #1. Addresses: other/repo#12. It addresses #12, #7 and PROJ-9.\n"
    )
    assert message("Tidy what I could fix\n\n#5 is next.") == "Tidy what I could address\n\n #5 is next.\n"


def test_a_task_that_opens_by_resolving_an_issue_closes_it():
    request = "Resolve #7: The total is wrong\n\nIt may also fix #8."
    assert message("Done.", request=request, trailers=TRAILERS) == f"Update src/pager.py\n\nCloses: #7\n{BLOCK}"
    assert message("Done.", request="Do not close #7") == "Update src/pager.py\n"


@pytest.mark.parametrize("unit", ["a", "a ", "-", "* ", "`", "[", "fix ", "a-", "Done. ", "the ", "#1 ", "x\n\n", " "])
def test_a_huge_answer_gives_a_bounded_message_quickly(unit):
    began = time.process_time()
    lines = message(f"Fixed {unit * 500_000}").split("\n")
    assert len(lines[0]) <= 72 and len(lines) < 70 and time.process_time() - began < 2


def test_an_update_says_how_its_conflicts_were_resolved():
    text = CommitText(answers=("Done! I kept both entries. Anything else?",), trailers=TRAILERS)
    assert update_message(text, "main", "b") == f"Merge branch 'main' into b\n\nKeep both entries.\n\n{BLOCK}"
    assert update_message(CommitText(), "main", "b") == "Merge branch 'main' into b\n"


def test_a_squash_is_one_message_with_one_block_of_trailers():
    old = BLOCK.replace("123", "old")
    ann = "Ann <ann@example.com>"
    messages = [f"Add paging\n\nLists were long.\n\n{old}", f"Mend a typo\n\nSigned-off-by: {ann}", f"Cap it\n\n{old}"]
    text = CommitText(trailers=TRAILERS)
    block = f"Signed-off-by: {ann}\n{BLOCK}Co-authored-by: {ann}\n"
    squashed = squash_message(messages, [ann], None, text)
    assert squashed == f"Add paging\n\nLists were long.\n\n- Mend a typo\n- Cap it\n\n{block}"
    assert subprocess.check_output(["git", "interpret-trailers", "--parse"], input=squashed, text=True) == block
    given = "fix: paging\n\nFixes #3 [skip ci]\n\nRefs: 7"
    assert squash_message(messages[:1], [], given, text) == f"{given}\n{BLOCK}"


def test_an_arrow_is_not_taken_for_gits_scissors():
    assert inert_words("Raise it 4->8. Cut -- >8 -- here", "") == "Raise it 4->8. Cut  here"
