"""`replay`. The recorded model was scripted, and the replay has none."""

import pytest

from tackroom import Limits, UsageError, tool
from tackroom.testing import assert_replays, call, say, shell, write_script
from tests.support.command import tackroom
from tests.support.records import exported
from tests.support.repos import make_repository, write_files
from tests.support.sessions import scripted

MANIFEST = "version: 1\nagents:\n  coder:\n    harness: {instructions: Be brief.}\n    permissions: {deny: [DENIED]}\n"


def test_the_command_reports_the_first_difference_and_has_no_effect(tmp_path, home):
    manifest = MANIFEST.replace("DENIED", "edit(kept)")
    project = make_repository(tmp_path / "project", {"tackroom.yaml": manifest, "RULES": "Be kind.", "kept": ""})
    (project / "AGENTS.md").symlink_to("RULES")
    write_files(project, {".agents/skills/sums/SKILL.md": "---\nname: sums\ndescription: Adds.\n---\nAdd."})
    steps = [shell("ln -s kept link; git log"), call("write", path="link", content=""), shell("rm x"), call("none")]
    model = write_script(tmp_path / "script.json", [*steps, say("Done."), shell("touch x"), say("Done.")])
    flags = "--model", model, "--dirty", "--deny", "shell(rm *)", "--check", "test -e x"
    tackroom(project, "run", "Work", *flags, code=0)
    (tmp_path / "script.json").unlink()
    same = tackroom(project, "replay", "last", "--json", code=0).json
    assert (same["steps"], same["calls"], same["difference"], same["not_compared"]) == (7, 5, None, [])

    write_files(project, {"tackroom.yaml": MANIFEST.replace("DENIED", "shell(git log *), edit(kept)")})
    differs = tackroom(project, "replay", "last", code=1).out
    assert (
        "call00001" in differs and "at step 1" in differs and "+deny by shell(git log *) (tackroom.yaml:5)" in differs
    )
    write_files(project, {"tackroom.yaml": manifest.replace("brief", "wordy")})
    assert "-Be brief.\n+Be wordy." in tackroom(project, "replay", "last", code=1).out


def agent_with(limit=100, amount_type=int, **settings):
    def refund(amount: amount_type) -> str:
        agent.refunds += 1
        return "refunded"

    helper, _ = scripted(
        call("refund", amount=50), say("Did."), name="helper", tools=[tool(ask=lambda amount: amount > limit)(refund)]
    )
    agent, _ = scripted(call("delegate", agent="helper", task="Refund"), say("Done."), subagents=[helper], **settings)
    agent.refunds = 0
    return agent


def test_a_test_can_hold_an_agent_to_an_exported_session(tmp_path, home):
    recorded = agent_with()
    (file := tmp_path / "refund.jsonl").write_bytes(exported(home, session := recorded.run("Refund").session))
    assert_replays(file, today := agent_with(store="memory"))
    assert (recorded.refunds, today.refunds) == (1, 0)
    for changed, said in [
        (agent_with(limit=10), r"call00001, refund(.|\n)*\+ask by refund: ask"),
        (agent_with(amount_type=str), r'the prompt(.|\n)*\+.*"string"'),
        (agent_with(limits=Limits(steps=1)), "pauses after 1"),
        (agent_with(permissions={"deny": "refund"}), r"\+deny by refund"),
    ]:
        with pytest.raises(AssertionError, match=said):
            assert_replays(session, changed)
    with pytest.raises(UsageError, match="belongs to a Python program"):
        assert_replays(session)
