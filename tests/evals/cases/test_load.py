import re
from pathlib import Path

import pytest

from tackroom import UsageError
from tackroom.evals.cases.expectations import first_mismatch
from tackroom.evals.cases.load import load_cases

CASE = "cases:\n  - name: a\n    task: Go.\n"


def load(folder, text, *only):
    (folder / "c.yaml").write_bytes(text.encode())
    return load_cases([folder], only)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1: a file of cases needs `cases:`"),
        ("case: []", "1: unknown key 'case'. Did you mean 'cases'?"),
        ("cases:\n  - name: a", "2: the case: it needs a task"),
        (CASE + "    expect:\n      verdic: accepted", "5: unknown key 'verdic'. Did you mean 'verdict'?"),
        (CASE + "    expect:\n      max_cost:", "4: expect: max_cost has no value"),
        (CASE + "    verdict: accepted", "4: 'verdict' belongs under `expect`"),
        (CASE + "    expect: {status: waiting, output: x}", "4: expect: only a finished session"),
        (CASE + "    tools:\n      x: {retruns: 1}", "5: unknown key 'retruns'. Did you mean 'returns'?"),
        (CASE + "    tools:\n      x: {when: {a: 1}}", "5: tools.x: give exactly one of"),
        (CASE + "    tools:\n      x: []", "5: tools.x"),
        (CASE + "    answers:\n      - approve: false", "5: answers: give exactly one of"),
        (CASE + "    files: {../x: y}", "4: files.../x: a file's name must be a path inside the project"),
        (CASE + "    files: {a: y, a/b: z}", "2: the case: a cannot be a file"),
        (CASE + "    folder: gone", "4: there is no directory"),
        (CASE + "    input: .nan", "4: this is no value that JSON has"),
        (CASE + "    script:\n      - Hi\n      - sya: x", "6: reply 2: there is no key called 'sya'"),
        (CASE + "  - {name: a, task: Again.}", "4: the case at"),
        (CASE + "defaults:\n  limits: {steps: many}", "5: limits.steps must be a whole number"),
    ],
)
def test_a_mistake_is_named_by_its_line(tmp_path, text, message):
    with pytest.raises(UsageError, match=re.escape(f"c.yaml:{message}")):
        load(tmp_path, text)


def test_aliases_cannot_make_a_small_file_huge(tmp_path):
    levels = "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))
    with pytest.raises(UsageError, match="too large: its aliases"):
        load(tmp_path, f"x-0: &a0 x\n{levels}{CASE}")


def test_a_file_from_windows_reads_as_a_clean_one_and_codes_and_dates_stay_text(tmp_path):
    text = (
        CASE
        + "    input: {order: 007, day: 2026-01-31, n: 10, zero: 0}\n    files:\n      a: |\n        x\n        y\n"
    )
    (case,) = load(tmp_path, "\ufeff" + text.replace("\n", "\r\n"))
    assert case.keys.input == {"order": "007", "day": "2026-01-31", "n": 10, "zero": 0}
    assert case.keys.files == {"a": "x\ny\n"}


def test_defaults_give_way_key_by_key(tmp_path):
    text = (
        "defaults: {files: {a: x, b: x, c: x}, checks: one}\n"
        + CASE
        + "    files: {b: y, c: null}\n  - {name: b, task: Go.}"
    )
    (case,) = load(tmp_path, text, "a*")
    assert (case.keys.files, case.keys.checks) == ({"a": "x", "b": "y"}, ["one"])


def test_the_cases_in_the_manual_load(tmp_path):
    page = Path(__file__).parents[3] / "docs/guides/evals.md"
    blocks = re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    assert [len(load(tmp_path, block)) for block in blocks] == [1, 1]


def test_a_pattern_names_only_what_matters():
    value = {"a": [1, {"b": "one\ntwo", "c": None}], "d": True}
    assert first_mismatch(value, {"a": {"includes": [{"b": "*two"}, 1.0]}}) is None
    assert [first_mismatch(value, each) for each in ({"d": 1}, {"e": None}, {"a": [1, {"c": 0}]})] == [
        "it.d is true, not 1",
        "it has no e",
        "it.a[1].c is null, not 0",
    ]
