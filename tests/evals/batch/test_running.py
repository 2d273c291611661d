"""`tackroom batch`, against a strict server that plays a scripted model."""

import csv
import os
import re
import signal
import subprocess
from collections import Counter

import pytest

from tackroom.core.model import Usage
from tackroom.evals.concurrency import AdaptiveConcurrency
from tackroom.journal import events as e
from tackroom.testing import Status, StrictServer, call, reply, say
from tests.support.command import TACKROOM, tackroom
from tests.support.repos import make_repository

ROWS = int(os.environ.get("TACKROOM_TEST_ROWS", "150"))
MANIFEST = """
version: 1
providers:
  lab: {base_url: URL, key_env: LAB_KEY, max_output: 200, price: {input: 1, output: 1}}
agents:
  sorter:
    model: lab:scripted
    harness: {tools: [ask_user]}
    contract:
      input: {type: object, properties: {id: {type: string}, n: {type: integer, maximum: 99999}}, required: [id]}
      output: {type: object, properties: {label: {type: string}}, required: [label]}
      revisions: 0
"""
BATCH = "batch", "rows.csv", "--task", "Sort {id}", "--trust"


def project_for(server, folder, rows):
    os.environ["LAB_KEY"] = server.key
    return make_repository(
        folder, {"tackroom.yaml": MANIFEST.replace("URL", server.base_url("chat")), "rows.csv": rows}
    )


def row_of(request):
    return request.body["messages"][1]["content"].removeprefix("Sort ")


def test_each_row_is_a_session_and_again_does_only_what_is_left(tmp_path):
    def play(request):
        row, first = row_of(request), seen[row_of(request)] == 0
        seen[row] += 1
        if first and row in ("asks", "wrong", "refuses"):
            return {"asks": call("ask_user", question="?"), "wrong": say("Hm."), "refuses": reply(stop="refusal")}[row]
        return reply(text=f'{{"label": "={row}"}}', delay=0.2 * (row == "007"))

    seen = Counter()
    with StrictServer(play, faults={1: Status(429, headers={"retry-after": "0"})}) as server:
        project = project_for(server, tmp_path / "project", "ID;N\n007;1\nasks;2\nwrong;100000\nrefuses;x\n007;1\n")
        refused = tackroom(project, *BATCH, code=2).err
        assert "row 4: n: 100000 is greater" in refused and "row 5: column 'n'" in refused and not server.requests

        (project / "rows.csv").write_text("ID;N\n007;1\nasks;2\nwrong;3\nrefuses;4\n007;1\n")
        first = tackroom(project, *BATCH, "--json", code=1)
        assert [(each["row"], each["verdict"] or each["status"]) for each in first.json] == [
            *enumerate(["accepted", "waiting", "rejected", "failed", "accepted"], start=2)
        ]
        assert "row 6 repeats row 2" in first.err and first.json[0]["input"] == {"id": "007", "n": 1}
        tackroom(project, "answer", first.json[1]["pending"][0]["id"], "Yes", code=0)
        assert "An earlier run gave 3 results" in tackroom(project, *BATCH, code=1).out
        assert seen == {"007": 1, "asks": 2, "wrong": 1, "refuses": 1}
        tackroom(project, *BATCH, "--retry", "--results", "out.csv", code=0)
    assert seen == {"007": 1, "asks": 2, "wrong": 2, "refuses": 2}
    table = list(csv.DictReader((project / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["output.label"] for row in table] == ["'=007", "'=asks", "'=wrong", "'=refuses", "'=007"]
    assert [row["session"] for row in table] == [each["session"] for each in first.json]


@pytest.mark.timeout(120 + ROWS // 5)
def test_a_batch_that_is_killed_twice_runs_each_row_once_within_its_budget(tmp_path):
    def play(request):
        seen[row_of(request)] += 1
        if len(server.requests) in (ROWS // 4, ROWS // 2):
            process.kill()
        return reply(text='{"label": "x"}', usage=Usage(80, 20))

    seen = Counter()
    with StrictServer(play) as server:
        project = project_for(server, tmp_path / "project", "id\n" + "".join(f"{n}\n" for n in range(ROWS)))
        for _ in range(2):
            process = subprocess.Popen([TACKROOM, *BATCH, "--budget", "100"], cwd=project, stdout=subprocess.DEVNULL)
            assert process.wait() == -signal.SIGKILL
        # A request that was lost counts at its reservation. This leaves room for half of the rows that remain.
        (spent,) = tackroom(project, "cost", "--by", "agent", "--json").json
        short = spent["cost_usd"] + ROWS / 4 * 0.0001
        paused = tackroom(project, *BATCH, "--budget", short, "--json", code=5).json
        assert spent["cost_usd"] < sum(each["usage"]["cost_usd"] for each in paused if each["session"]) <= short
        assert paused[-1]["status"] == "not started"
        done = tackroom(project, *BATCH, "--budget", 100, "--json", code=0).json
    assert [(each["input"]["id"], each["steps"]) for each in done] == [(str(n), 1) for n in range(ROWS)]
    assert len(tackroom(project, "cost", "--limit", ROWS * 2, "--json").json) == ROWS
    # Only a request that was in flight at a kill is sent again.
    assert len(seen) == ROWS and 2 <= seen.total() - ROWS <= 8


def test_a_bad_key_stops_the_batch_and_a_workflow_can_take_the_rows(tmp_path):
    app = "from tackroom import Flow, workflow\n@workflow\nasync def double(flow: Flow, id: int) -> int: return id * 2"
    with StrictServer([]) as server:
        project = project_for(server, tmp_path / "project", "id\n" + "".join(f"{n}\n" for n in range(30)))
        assert re.search(r"2\d not started", tackroom(project, *BATCH, env={"LAB_KEY": "wrong"}, code=1).out)
    (project / "app.py").write_text(app)
    (project / "rows.csv").write_text("id,Remarks\n" + "".join(f"{n},fine\n" for n in range(30)))
    doubled = tackroom(project, "batch", "rows.csv", "--app", "app:double", "--json", code=0)
    assert [each["output"] for each in doubled.json] == list(range(0, 60, 2))
    assert "no part of the input: Remarks" in doubled.err and doubled.json[1]["input"] == {"id": 1, "Remarks": "fine"}


def test_a_burst_of_429s_halves_the_concurrency_once_and_replies_win_it_back():
    limiter = AdaptiveConcurrency(8)
    for _ in range(8):
        limiter.on_event(e.RequestFailed("429", 0, retry_in=60, fault="rate_limit"))
    assert limiter.allowed == 4
    for _ in range(100):
        limiter.on_event(e.Replied((), "end", Usage(), 0))
    assert limiter.allowed == 8
