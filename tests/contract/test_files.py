import re

import pytest

from tackroom.contract.files import KEPT_OUTPUT
from tackroom.core.util.excerpts import failure_excerpt
from tackroom.testing import say, shell
from tests.support.sessions import notes, scripted


@pytest.mark.parametrize(
    ("made", "check", "outcome"),
    [
        ("touch test a", "nosuchtest -q", "could_not_start"),
        ("touch a", "python3 -m nosuchmodule -q", "could_not_start"),
        ("touch a", "./missing.sh", "could_not_start"),
        ("echo true > run.sh", "./run.sh", "failed"),
        ("echo nosuchprogram > run.sh", "bash run.sh", "failed"),
        ("mkdir src; touch src/tool.py", "python3 -m tool", "failed"),
    ],
)
def test_a_check_that_cannot_start_is_told_from_one_that_the_agent_broke(made, check, outcome):
    result = scripted(shell(made), say("Ok."), sandbox="bwrap", checks=[check], revisions=0)[0].run("Go")
    assert [each.outcome for each in result.checks] == [outcome]


CAUSE = "AssertionError: the cause"


def size_told_by(excerpt):
    """The size of the whole output, as an excerpt's own lines and its notes have it."""
    note = r"\[(\d+) bytes left out\]\n"
    return sum(map(int, re.findall(note, excerpt))) + len(re.sub(note, "", excerpt).encode())


@pytest.mark.parametrize(("before", "after"), [(500, 500), (20_000, 20_000), (500, 200_000)])
def test_a_long_failure_is_kept_and_the_model_is_shown_its_cause(before, after):
    check = (
        f"yes 0123456789 | head -{before}; echo 'Assertion''Error: the cause'; yes 0123456789 | head -{after}; false"
    )
    agent, model = scripted(say("Ok."), say("Ok."), sandbox="bwrap", checks=[check], revisions=1)
    (result,) = agent.run("Go").checks
    whole = "0123456789\n" * before + f"{CAUSE}\n" + "0123456789\n" * after
    assert (result.output == whole) == (len(whole) <= KEPT_OUTPUT)
    shown = notes(model)[-1].partition("exit code 1:\n")[2].partition("\n\n")[0] + "\n"
    assert CAUSE in shown and len(shown) <= 16_000 and (shown == whole) == (len(whole) < 16_000)
    # The kept output has one more line break, before its own note.
    assert size_told_by(shown) == len(whole) + (len(whole) > KEPT_OUTPUT)


def test_an_excerpt_has_the_first_line_the_surest_failure_and_the_end():
    lines = [
        "starting",
        "no error here",
        *["é ok"] * 50,
        "calling f",
        "\x1b[31merror:\x1b[0m bad",
        *["é ok"] * 50,
        "end",
    ]
    excerpt = failure_excerpt("\n".join(lines), characters=1000, lines=8)
    assert excerpt.split("\n") == [
        *("starting", "[314 bytes left out]", "calling f", "\x1b[31merror:\x1b[0m bad", "é ok", "é ok", "é ok"),
        *("[276 bytes left out]", "é ok", "end"),
    ]
    assert size_told_by(excerpt) == len("\n".join(lines).encode())


def test_an_excerpt_finds_a_failure_inside_one_huge_line():
    excerpt = failure_excerpt(f"{'.' * 100_000}{CAUSE}{'.' * 100_000}", characters=2000)
    assert CAUSE in excerpt and len(excerpt) <= 2000
