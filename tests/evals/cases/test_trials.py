"""`tackroom eval`, on real sessions. Every model here is scripted."""

import signal
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tackroom import UsageError
from tackroom.core.model import Price, Usage
from tackroom.evals.cases.reports import wilson
from tackroom.testing import StrictServer, call, reply, say, write_script
from tests.support.command import eventually, script, start, tackroom
from tests.support.repos import git, make_repository

SHOP = """
from tackroom import Agent, Flow, tool, workflow

ran = []

@tool(read_only=True)
def look_up(order: str) -> str:
    ran.append("look_up")
    return "damaged"

@tool(ask=lambda amount: amount > 100)
def refund(order: str, amount: int) -> str:
    ran.append("refund")
    return "refunded"

def wipe() -> str:
    ran.append("wipe")

helper = Agent("anthropic:needs-a-key", name="helper", description="Helps.", tools=[look_up])
agent = Agent(
    "anthropic:needs-a-key", name="shop", tools=[look_up, refund, wipe, "ask_user"], subagents=[helper],
    permissions={"deny": ["wipe"]},
)
writer = Agent("anthropic:needs-a-key", name="writer")

@workflow
async def complaint(flow: Flow, order: str) -> str:
    state = await flow.call(look_up, order)
    if await flow.approve("Refund?"):
        await flow.call(refund, order, 5)
    return f"{state}: {(await flow.run(writer, 'Write.')).output}"
"""
SLOW = "cases: [{name: quick, task: Go., script: [Hi]}, {name: slow, task: Go., script: [{say: Hi, delay: 60}]}]"
FIX = """
defaults:
  task: Fix it.
  checks: [grep -q good a.txt]
  script: [{call: write, arguments: {path: a.txt, content: good}}, say: Done.]
cases:
  - {name: on HEAD, expect: {verdict: accepted, changed_files: a.txt}}
  - name: on its own files
    files: {a.txt: bad, deep/b.txt: here}
    checks: [grep -q good a.txt, test -f deep/b.txt -a ! -f ours.txt]
"""


def failures(report, contender=0):
    return {case["name"]: case["trials"][0]["failures"] for case in report["contenders"][contender]["cases"]}


@pytest.fixture
def shop(evaluate):
    Path("shop.py").write_text(SHOP)
    return lambda cases, *flags, app="agent": evaluate(cases, "--app", f"shop:{app}", *flags)


def test_trials_change_files_in_a_sandbox_and_leave_nothing_in_the_repository(evaluate):
    project = make_repository(Path.cwd(), {"a.txt": "bad", "ours.txt": ""})
    before = git(project, "for-each-ref"), git(project, "count-objects")
    code, report = evaluate(FIX)
    assert (code, failures(report)) == (0, {"on HEAD": [], "on its own files": []})
    assert report["contenders"][0]["score"]["scripted"] == 2
    assert (git(project, "for-each-ref"), git(project, "count-objects")) == before
    assert git(project, "status", "--porcelain") == "" and tackroom(project, "changes", "list", "--json").json == []
    assert "scripted model" in tackroom(project, "show", "last", code=0).out


def test_stand_ins_and_answers_take_the_place_of_the_world(shop):
    code, report = shop("""
        defaults: {task: Go.}
        x-refund: &refund {call: refund, arguments: {order: 007, amount: 250}}
        x-look: &look {call: look_up, arguments: {order: 007}}
        cases:
          - name: faults and approvals
            tools:
              look_up: [{fails: Down., times: 1}, {when: {order: 007}, returns: {state: lost}}]
              refund: {when: {amount: 200}, returns: null}
            answers:
              - {answer: Yes.}
              - {tool: refund, when: {amount: 1}, deny: Not this one.}
              - {tool: refund, approve: true, edit: {amount: 200}}
            script: [*look, *look, {call: ask_user, arguments: {question: Sure}}, *refund, {call: wipe}, say: Done.]
            expect:
              output: Do*
              called:
                - {tool: look_up, outcome: failed, times: 1}
                - {tool: look_up, outcome: succeeded, times: 1}
                - {tool: refund, arguments: {amount: 200}, approved: true, outcome: succeeded}
                - {tool: wipe, outcome: denied}
              not_called: wipe
          - name: a call that no stand-in fits
            tools: {look_up: {when: {order: "8"}, returns: fine}}
            script: [*look, say: Done.]
            expect: {called: {tool: look_up, outcome: failed}}
          - name: an unknown outcome is settled
            tools: {refund: [{unknown: Timed out., times: 1}, {returns: ok}]}
            answers: [{approve: true, times: 2}, {settle: retry}]
            script: [*refund, say: Done.]
            expect: {called: {tool: refund, outcome: succeeded}}
          - name: nobody answers
            script: [*refund]
            expect: {status: waiting, reason: approval, not_called: refund}
          - name: interrupted
            tools: {look_up: {interrupts: true}}
            script: [*look]
            expect: {status: interrupted}
          - name: resumed
            resume: true
            tools: {look_up: [{interrupts: true}, {returns: fine}]}
            script: [*look, say: Done.]
          - name: in a subagent too
            tools: {look_up: {returns: fine}}
            script:
              shop: [{call: delegate, arguments: {agent: helper, task: Look.}}, say: Done.]
              helper: [*look, say: Fine.]
            expect: {called: look_up}
          - name: for a subagent
            tools: {delegate: {returns: Fine.}}
            script: [{call: delegate, arguments: {agent: helper, task: Look.}}, say: Done.]
            expect: {called: {tool: delegate, outcome: succeeded}}
        """)
    assert not any(failures(report).values()) and code == 0, failures(report)
    assert sys.modules["shop"].ran == [] and sys.modules["shop"].agent.pending() == []
    waited = report["contenders"][0]["cases"][3]["trials"][0]["result"]["session"]
    with pytest.raises(UsageError, match="cannot go on without its stand-ins"):
        sys.modules["shop"].agent.resume(waited)


def test_every_kind_of_expectation_can_fail(shop):
    expectations = {
        "{status: waiting}": "status is finished, not waiting",
        "{verdict: accepted}": "verdict is unchecked, not accepted",
        "{reason: budget}": 'reason is null, not "budget"',
        "{output: Bye}": 'output is "Done.", not "Bye"',
        "{failed_checks: cited}": 'failed_checks is [], without "cited"',
        "{changed_files: a}": 'changed_files is [], not ["a"]',
        "{max_steps: 1}": "it took 2 steps, and may take 1",
        "{called: wipe}": "wipe was not called\nThere was: wipe {}, denied",
        "{called: {tool: look_up, times: 2}}": "look_up was called 1 times, not 2",
        "{called: {tool: look_up, approved: true}}": 'look_up with {"approved": true} was not called',
        "{not_called: look_up}": 'look_up was called: look_up {"order": "7"}, succeeded',
    }
    head = (
        "defaults: {task: Go., script: [calls: [{call: look_up, arguments: {order: '7'}}, call: wipe], Done.]}\ncases:"
    )
    code, report = shop(head + "".join(f"\n- {{name: '{each}', expect: {each}}}" for each in expectations))
    assert code == 1
    for name, (failure,) in failures(report).items():
        assert failure.startswith(expectations[name])


def test_a_rejected_result_fails_a_case_that_names_no_verdict(evaluate):
    _, report = evaluate("cases: [{name: a, task: Go., files: {a: b}, checks: echo no; false, script: [A., B., C.]}]")
    assert failures(report) == {"a": ["verdict is rejected\necho no; false: no"]}


def test_a_workflow_gets_stand_ins_and_its_agents_get_the_script_or_the_named_model(shop, tmp_path):
    cases = """
        cases:
          - name: approved
            input: {order: "7"}
            tools: {look_up: {returns: lost}, refund: {real: true}}
            answers: {tool: approval, approve: true}
            script: [Sorry.]
            expect: {output: "lost: Sorry."}
          - {name: no order, input: {}, script: [], expect: {status: refused}}
        """
    assert shop(cases, app="complaint")[0] == 0 and sys.modules["shop"].ran == ["refund"]
    _, report = shop(cases, "--model", write_script(tmp_path / "other.json", [say("Hm.")]), app="complaint")
    assert failures(report) == {"approved": ['output is "lost: Hm.", not "lost: Sorry."'], "no order": []}


def test_models_stand_side_by_side_in_every_report(shop, monkeypatch):
    def play(request):
        models.append(request.body["model"])
        right = models[-1] == "gpt-4o" or models.count(models[-1]) % 2
        return reply(text="Yes" if right else "<script>\x1b", usage=Usage(1000, 10))

    models, cases = [], "cases: [{name: <b>one</b>, task: Go., script: [No], expect: {output: 'Yes', max_cost: 0.001}}]"
    Path("shop.py").write_text(SHOP.replace("subagents=[helper],", ""))
    with StrictServer(play) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url("chat"))
        monkeypatch.setenv("OPENAI_API_KEY", server.key)
        mini, large = ("--model", "openai-chat:gpt-4o-mini"), ("--model", "openai-chat:gpt-4o")
        with pytest.raises(UsageError, match="ANTHROPIC_API_KEY"):
            shop(cases, *mini, "--model", "anthropic:x")
        assert not models
        code, report = shop(cases, *mini, *large, "--repeat", 4, "--junit", "r.xml", "--html", "r.html")
        assert shop(cases, *mini, "--repeat", 2, "--pass-rate", 0.5)[0] == 0
    first, second = (each["score"] for each in report["contenders"])
    assert (code, first["passed"], first["interval"], first["scripted"]) == (1, 2, [0.15, 0.85], 0)
    assert (first["input_tokens"], first["cost_usd"]) == (4000, pytest.approx(4 * (1000 * 0.15 + 10 * 0.6) / 1e6))
    assert second["passed"] == 0 and failures(report, 1) == {"<b>one</b>": ["it cost $0.0026, and may cost $0.001"]}
    suites = ElementTree.parse("r.xml").getroot()
    assert [(each.get("name"), each.get("failures"), len(each.findall("*/failure"))) for each in suites] == [
        (mini[1], "2", 2),
        (large[1], "4", 4),
    ]
    page = Path("r.html").read_text()
    assert "50% (15% to 85%)" in page and "&lt;script&gt;" in page and "<script>" not in page and "<b>one" not in page


def test_the_page_spells_out_marks_that_would_reorder_a_failure(shop):
    shop('cases: [{name: a, task: Go., script: ["so\\u202e"], expect: {output: other}}]', "--html", "r.html")
    page = Path("r.html").read_text()
    assert "so\\u202e" in page and "\u202e" not in page


def test_one_budget_covers_all_trials_and_those_that_it_stops_are_not_failures(shop, tmp_path):
    model = write_script(tmp_path / "m.json", [reply(text="Hi", usage=Usage(1, 1000))], price=Price(0, 100))
    code, report = shop(
        "cases: [{name: a, input: {order: '7'}, answers: {deny: No.}}]",
        *("--model", model, "--repeat", 20, "--budget", 0.5),
        app="complaint",
    )
    score = report["contenders"][0]["score"]
    assert (
        code == 1 and 0.3 <= score["cost_usd"] <= 0.5 and score["passed"] == score["trials"] == 20 - report["not_run"]
    )


def test_a_case_made_from_a_session_passes_after_the_project_has_moved_on(evaluate):
    project = make_repository(Path.cwd(), {"a.txt": " bad\r\n", "b.py": "x = 1\ny = 2\n"})
    model = script(project, call("edit", path="a.txt", old="bad", new="good"), say("Done."))
    tackroom(project, "run", "Fix it", "--check", "grep -q good a.txt", *model, code=0)
    cases = tackroom(project, "eval", "--from-session", "last", code=0).out
    git(project, "rm", "-q", "a.txt")
    git(project, "commit", "-qm", "Move on")
    assert evaluate(cases)[0] == 0
    assert failures(evaluate(cases.replace("new: good", "new: poor"))[1])["Fix it"]


def test_a_case_made_from_a_session_holds_no_file_that_the_agent_was_denied(evaluate):
    project = make_repository(Path.cwd(), {"a.txt": "open\n"})
    (project / ".env").write_text("PASSWORD=made-up-value\n")
    tackroom(project, "run", "Look", "--dirty", "--deny", "read(.env)", *script(project, say("Done.")), code=0)
    cases = tackroom(project, "eval", "--from-session", "last", code=0).out
    assert "a.txt" in cases and "made-up-value" not in cases
    assert evaluate(cases)[0] == 0


def test_a_case_made_from_a_session_repeats_none_of_its_effects(shop, tmp_path):
    replies = [call("look_up", order="007"), call("refund", order="007", amount=250), say("Done.")]
    model = write_script(tmp_path / "m.json", replies)
    Path("shop.py").write_text(SHOP.replace("anthropic:needs-a-key", model))
    shop("cases: [{name: load, task: Go., script: [Hi]}]")
    module = sys.modules["shop"]
    waiting = module.agent.run("Refund it", input={"day": "2026-01-31"})
    module.agent.approve(waiting.pending[0].id)
    assert module.agent.resume(waiting.session).status == "finished"
    code, report = shop(tackroom(".", "eval", "--from-session", waiting.session, code=0).out)
    assert (code, failures(report), module.ran) == (0, {"Refund it": []}, ["look_up", "refund"])


def test_a_slip_in_the_name_of_a_tool_is_found_before_anything_runs(shop):
    for slip in ("tools: {refnud: {returns: ok}}", "expect: {not_called: refnud}"):
        with pytest.raises(
            UsageError, match=r"cases.yaml:1: no agent has a tool called 'refnud'. Did you mean 'refund'"
        ):
            shop(f"cases: [{{name: a, task: Go., script: [Hi], {slip}}}]")


def test_a_slip_is_found_for_a_workflow_too(shop):
    with pytest.raises(UsageError, match=r"no agent has a tool called 'refnud'\. Did you mean 'refund'"):
        shop("cases: [{name: a, input: {order: '7'}, script: [], tools: {refnud: {returns: ok}}}]", app="complaint")
    assert sys.modules["shop"].ran == []


def test_a_slip_in_an_argument_of_not_called_fails_the_trial(shop):
    script = "[{call: refund, arguments: {order: '7', amount: 5}}, Done.]"
    expect = "{not_called: [{tool: refund, arguments: {amuont: 5}}]}"
    code, report = shop(f"cases: [{{name: a, task: Go., script: {script}, expect: {expect}}}]")
    assert (code, failures(report)) == (
        1,
        {"a": ["not_called: refund has no argument 'amuont'. Did you mean 'amount'?"]},
    )


def test_the_interval_is_that_of_the_textbook():
    assert [wilson(81, 263), wilson(0, 20), wilson(29, 29)] == [(0.2553, 0.3662), (0, 0.1611), (0.883, 1)]


def test_manifests_and_agents_are_combined_and_labelled_by_what_differs(evaluate):
    for name, rule in (("open.yaml", "allow"), ("shut.yaml", "deny")):
        agent = f"{{permissions: {{{rule}: ['edit(a.txt)']}}, contract: {{revisions: 0}}}}"
        Path(name).write_text(f"version: 1\nagents: {{coder: {agent}}}")
    flags = "--manifest", "open.yaml", "--manifest", "shut.yaml", "--agent", "coder", "--case", "*own*"
    _, report = evaluate(FIX, *flags)
    scores = {each["label"]: each["score"]["passed"] for each in report["contenders"]}
    assert scores == {"open.yaml": 1, "shut.yaml": 0}


def test_ctrl_c_still_gives_a_report_and_leaves_no_session_to_take_up(tmp_path):
    project = make_repository(tmp_path / "project", {"cases.yaml": SLOW})
    process = start(project, "eval", "cases.yaml", "--concurrency", 1, "--junit", "r.xml")
    assert process.stdout.readline().startswith("pass  quick")
    eventually(lambda: len(tackroom(project, "sessions", "--json").json) == 2, "the second trial")
    process.send_signal(signal.SIGINT)
    assert "1 trial did not run" in process.communicate()[0] and process.returncode == 130
    assert ElementTree.parse(project / "r.xml").find("*").get("skipped") == "1"
    assert [each["status"] for each in tackroom(project, "sessions", "--json").json] == ["cancelled", "finished"]


def test_a_guest_stands_beside_the_built_in_harness(evaluate, monkeypatch):
    guest = "{harness: {guest: {command: [sh, -c, 'echo good >a.txt']}}}"
    Path("tackroom.yaml").write_text(f"version: 1\nagents: {{ours: {{}}, theirs: {guest}}}")
    both, model = ("--agent", "ours", "--agent", "theirs", "--case", "*own*"), ("--model", "openai-chat:gpt-4o")
    with StrictServer(lambda _: say("Done.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url("chat"))
        monkeypatch.setenv("OPENAI_API_KEY", server.key)
        _, report = evaluate(FIX, *both, *model, "--trust")
        with pytest.raises(UsageError, match="a guest runs its own tools"):
            evaluate("cases: [{name: own, task: Go., expect: {not_called: shell}}]", *both, *model)
    assert {each["label"]: each["score"]["passed"] for each in report["contenders"]} == {"ours": 0, "theirs": 1}
