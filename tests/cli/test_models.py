"""Effort, reasoning, retries and the cached share, as the command shows them."""

import os

import pexpect

from tackroom.core.model import Usage
from tackroom.testing import Status, StrictServer, reply, say
from tests.support.command import TACKROOM, script, tackroom

THINKS = reply(say("Four."), reasoning="Two and two.\x1b]0;title\x07\n\nSo four.")


def test_an_effort_is_chosen_for_a_run_a_resume_and_a_fork_and_the_record_tells_it(project):
    model = script(project, *[say("Done.")] * 4)
    assert "Did you mean 'high'" in tackroom(project, "run", "Go", *model, "--effort", "hihg", code=2).err
    assert "effort   high" in tackroom(project, "run", "Go", *model, "--effort", "High", code=0).out
    assert "would change nothing" in tackroom(project, "resume", "last", "--effort", "low", code=2).err
    assert tackroom(project, "resume", "last", "More", "--effort", "low", "--json", code=0).json["effort"] == "low"
    assert tackroom(project, "resume", "last", "More", "--json", code=0).json["effort"] == "low"
    shown = tackroom(project, "show", "last").out.splitlines()
    assert [line.split() for line in shown if "effort  " in line] == [["effort", "high"], ["effort", "low"]]
    assert "high, low" in tackroom(project, "export", "last", "--format", "html", code=0).out
    tackroom(project, "fork", "last", "--effort", "default", code=0)
    assert tackroom(project, "resume", "last", "More", "--json", code=0).json["effort"] is None


def test_piped_reasoning_goes_to_stderr_escaped_and_a_wait_is_one_line(project):
    with StrictServer([THINKS], faults={1: Status(429, headers={"retry-after": "0.6"})}) as server:
        done = tackroom(project, "run", "Go", env=server.environ("chat"), code=0)
    assert "Four." in done.out and "Two and two" not in done.out and done.out.count("retry    in 0.6s") == 1
    assert "  thinks   Two and two." in done.err and "           So four.\n" in done.err and "\x1b" not in done.err


def test_a_terminal_shows_reasoning_dim_and_counts_down_until_ctrl_c(project):
    first = reply(THINKS, stop="length", reasoning=THINKS.reasoning)
    with StrictServer([first], faults={2: Status(429, headers={"retry-after": "590"})}) as server:
        environment = os.environ | server.environ("chat") | {"TERM": "xterm"}
        with pexpect.spawn(TACKROOM, ["run", "Go"], cwd=project, env=environment, encoding="utf-8") as child:
            child.expect_exact("\x1b[2m  thinks   Two and two.")
            child.expect(r"trying again in (9m\d+s)")
            child.expect(rf"trying again in (?!{child.match[1]})9m\d+s")
            child.sendintr()
            child.expect_exact("cancelled")
            child.expect(pexpect.EOF)
            assert child.wait() == 130


def test_cost_shows_the_cached_share(project):
    tackroom(project, "run", "Go", *script(project, reply(say("Done."), usage=Usage(1000, 5, cached_tokens=875))))
    header, row, _, total = tackroom(project, "cost").out.splitlines()
    assert row[header.index("SHARE") :].startswith("87%") and total.startswith("87% of the input")
    assert tackroom(project, "cost", "--json").json[0]["cached_share"] == 0.875
