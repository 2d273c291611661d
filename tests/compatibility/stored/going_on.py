"""What must work on a release's store. test_releases.py unpacks one at PLACE, and runs these there, in order."""

import json
import os
import runpy

import pytest

from tests.compatibility.stored.place import PLACE, PROJECT
from tests.support.command import warm
from tests.support.repos import commit, git
from tests.support.serving import running_server

THEN = {result["key"]: result for result in json.loads((PLACE / "sessions.json").read_text())}


def ask(*words, code=0):
    return warm(PROJECT, *words, "--json", code=code).json


def as_far_as(now, then):
    """`now` without the fields that have been added since `then`."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_far_as(now[key], then[key]) for key in now if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_far_as, now, then))
    return now


def approved_and_resumed(key):
    """An approval is bound to its tool's definition, so a release that rewords a tool asks about it again."""
    result = THEN[key]
    for _ in range(3):
        if result["status"] == "waiting":
            ask("approve", result["pending"][0]["id"])
            result = ask("resume", result["session"], code=None)
    assert result["status"] == "finished", result
    return result


def test_each_session_is_as_it_was_left():
    then = list(THEN.values())
    assert as_far_as(ask("sessions"), then) == then
    assert {result["status"] for result in then} == {"finished", "waiting", "interrupted"}


def test_a_finished_session_is_shown_verified_and_followed_up():
    session = THEN["finished"]["session"]
    shown = warm(PROJECT, "show", session, "--results").out
    assert "A limit is needed." in shown and "NOTES" in shown
    verified = ask("verify", session)
    assert verified["blobs"] and verified["snapshots"] and verified["children"] == 1
    assert ask("resume", session, "Is there more?")["answer"] == "Nothing more."


def test_a_record_whose_content_cannot_be_left_out_stays_here_when_its_branch_is_pushed(tmp_path):
    git(tmp_path, "init", "-q", "--bare")
    git(PROJECT, "remote", "add", "trial", tmp_path)
    pushed = ask("changes", "push", THEN["finished"]["session"], "--remote", "trial", "--no-pr")
    git(PROJECT, "remote", "remove", "trial")
    assert (pushed["record"], git(tmp_path, "branch", "--format=%(refname:short)")) == (
        None,
        THEN["finished"]["branch"],
    )


def test_a_waiting_session_goes_on_with_its_files_tables_and_knowledge():
    result = approved_and_resumed("waiting")
    assert (result["verdict"], result["changed_files"]) == ("accepted", ["LOG", "PRICES"])
    assert git(PROJECT, "show", f"{result['branch']}:LOG") == "Begun"
    assert result["usage"]["cost_usd"] > THEN["waiting"]["usage"]["cost_usd"] > 0
    told = [message.get("text", "") for message in ask("show", result["session"], "--context")["messages"][-3:]]
    assert '["lamp"]' in told[0] and "Lamps come on Mondays." in told[1]


def test_a_change_takes_in_a_persons_commit(tmp_path):
    result = THEN["waiting"]
    branch = f"tackroom/{result['session']}"
    git(PROJECT, "worktree", "add", "-q", tmp_path / "mine", branch)
    commit(tmp_path / "mine", {"MINE": "By hand\n"})
    git(PROJECT, "worktree", "remove", tmp_path / "mine")
    updated = ask("changes", "update", result["session"])
    assert (updated["change"]["state"], updated["changed_files"]) == ("ready", ["LOG", "MINE", "PRICES"])


def test_a_waiting_child_goes_on_and_its_change_reaches_its_parent():
    result = approved_and_resumed("parent")
    assert (result["children"], result["changed_files"]) == (THEN["parent"]["children"], ["TAXES"])


def test_an_interrupted_session_keeps_its_finished_call_and_loses_the_other():
    result = ask("resume", THEN["interrupted"]["session"])
    assert (result["verdict"], result["changed_files"]) == ("accepted", ["LOG"])


def test_memory_knowledge_trust_standing_approvals_and_pinned_tools_are_there():
    assert [memory["text"] for memory in ask("memory", "list")] == ["Sums are in calc.sh."]
    assert "a week" in ask("knowledge", "search", "handbook", "refund")[0]["text"]
    assert ask("validate")["untrusted"] == []
    assert [approval["approver"] for approval in ask("policy", "standing")] == ["ops"]
    assert [connector["pinned"] for connector in ask("connectors", "list")] == [1]


@pytest.fixture(scope="module")
def program():
    return runpy.run_path(PLACE / "program.py")


def test_a_workflow_goes_on_and_repeats_no_step(program):
    workflow, then = program["complaint"], THEN["workflow"]
    workflow.approve(then["pending"][0]["id"])
    assert workflow.resume(then["session"]).output == "We are sorry."
    assert program["LEDGER"].read_text() == "opened 7\nrefunded 7\n"


def test_an_unknown_outcome_is_settled(program):
    agent, then = program["teller"], THEN["unknown"]
    agent.settle(then["pending"][0]["id"], "done")
    assert agent.resume(then["session"]).answer == "Paid."


def test_a_server_has_its_roles_secrets_and_audit_and_goes_on():
    with running_server(PLACE, env=dict(os.environ), claimed=False) as server:
        server.link = ask("serve", "--admin-link", "--url", server.url)["admin_link"]
        server.claim()
        admin, session = server.admin, THEN["served"]["session"]
        assert ("service:ci", "operator") in [
            (each["principal"], each["role"]) for each in admin.get("/grants")["items"]
        ]
        for _ in range(2):
            if (result := admin.at_rest(session))["status"] == "waiting":
                admin.approve(result)
        # Its agent has a secret, and would not start if that did not open.
        assert admin.at_rest(session)["changed_files"] == ["SERVED"]
        admin.merge(session)
        assert git(PLACE / "team.git", "show", "main:SERVED") == "Served"
        assert admin.audit(session=session)[0]["actor"] == "service:ci"
        assert admin.get("/audit/chain")["intact"]
