"""Updates of each kind of session and project. The models and the guest are scripted, and all else is real."""

import os
import shutil
from pathlib import Path

import pytest

from tackroom import Agent, Rubric, UsageError
from tackroom.core.change_state import ACTIONS
from tackroom.core.errors import GitError
from tackroom.core.workspace import BranchOptions
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.inputs import user_message
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.records.lookup import verify_named
from tackroom.sessions.service import StartRequest
from tackroom.testing import StrictServer, call, say, shell, write_script
from tests.contract.test_whole_contract import judging
from tests.review.team import CHECK, FILES, GrowingScript, Team, Work
from tests.review.test_updating import EDIT_TWO, MAINS_TWO, RESOLVE
from tests.support.filters import use_git_crypt, use_lfs
from tests.support.guests import hosting
from tests.support.repos import commit, git, write_files
from tests.support.sessions import results, scripted


def service_of(agent):
    return agent._binding.service


@pytest.mark.fast
def test_the_guide_lists_what_each_state_allows():
    guide = (Path(__file__).parents[2] / "docs/guides/updating.md").read_text()
    rows = (line.split("|") for line in guide.splitlines() if line.startswith("| `"))
    assert {row[1].strip(" `"): tuple(row[3].replace(",", " ").split()) for row in rows} == ACTIONS


async def test_the_chosen_attempt_resolves_a_conflict(team, tmp_path):
    losing = write_script(tmp_path / "a.json", [shell("echo 'use nothing' > a.txt"), *[say("No.")] * 3])
    winning = write_script(tmp_path / "b.json", [shell(EDIT_TWO), say("Done."), shell(RESOLVE), say("Resolved.")])
    agent = Agent(losing, repo=team.project, checks=CHECK)
    session = (await agent.arun("Go", attempts=2, models=[losing, winning])).session
    service = service_of(agent)
    team.commit({"other.txt": "x\n"})
    clean = await service.update(session, RunCallbacks())
    assert (clean.change.state, clean.changed_files, clean.answer) == ("ready", ["notes.txt"], "Done.")
    team.commit(MAINS_TWO)
    result = await service.update(session, RunCallbacks())
    assert (result.change.state, result.changed_files, result.answer) == ("ready", ["notes.txt"], "Resolved.")
    await service.merge(session)
    assert "by both" in (await team.why("notes.txt", "two, by both")).calls[0].arguments


async def test_a_guest_is_told_of_a_conflict_and_not_started_for_a_clean_update(tmp_path):
    work = "if grep -q '^<<<<' notes.txt; then echo both > notes.txt; else echo agent > notes.txt; fi"
    guest = {"command": ["sh", "-c", f'{work}; echo x >> turns; printf %s "$0"', "{prompt}"]}
    with StrictServer(lambda _: say("Hello")) as server:
        agent = hosting(tmp_path, server, guest)
        project = agent._binding.spec.project.root
        session = (await agent.arun("Write the notes")).session
        commit(project, {"other": ""})
        await service_of(agent).update(session, RunCallbacks())
        commit(project, {"notes.txt": "main\n"}, "Write notes on main")
        result = await service_of(agent).update(session, RunCallbacks())
    assert result.change.state == "ready" and "Write notes on main" in result.answer
    assert git(project, "show", f"{result.branch}:notes.txt", f"{result.branch}:turns") == "both\nx\nx"


async def test_a_clean_update_is_not_graded_again(team):
    judge, grading = scripted(judging(True, "Fine."))
    work = await team.start(EDIT_TWO, rubric=Rubric("It is tidy.", judge))
    team.commit({"other.txt": "x\n"})
    result = await work.update()
    assert (result.verdict, len(grading.requests)) == ("accepted", 1)
    assert sorted(check.kind for check in result.checks) == ["command", "rubric"]


async def test_a_subagent_starts_from_the_updated_files(team):
    helper, _ = scripted(shell("cp other.txt copy.txt"), say("Copied."), name="helper", repo=team.project)
    work = await team.start(EDIT_TWO, subagents=[helper])
    team.commit({"other.txt": "x\n"})
    result = await work.revise(call("delegate", agent="helper", task="Copy it"))
    assert (result.change.state, result.changed_files) == ("ready", ["copy.txt", "notes.txt"])


async def test_an_updated_session_replays(team):
    work = await team.start(EDIT_TWO)
    team.commit(MAINS_TWO | {"AGENTS.md": "Be brief.\n"})
    await work.update(RESOLVE)
    assert b"updated" in b"".join(await work.service.export(work.id, "jsonl"))
    assert b"main" in b"".join(await work.service.export(work.id, "html"))
    assert (await verify_named(team.store, work.id, team.project)).snapshots


async def test_setup_runs_again_on_what_the_target_has_changed(tmp_path, home):
    team = Team(tmp_path, home, FILES | {"deps.cfg": "old\n", ".gitignore": "vendor/\n"})
    setup = {"setup": ["mkdir -p vendor && cp deps.cfg vendor/installed"]}
    work = await team.start(EDIT_TWO, runtime=setup, checks=["cmp deps.cfg vendor/installed"])
    team.commit({"deps.cfg": "new\n"})
    assert (await work.service.check(work.id)).status.state == "ready"
    assert (await work.revise("cat vendor/installed")).verdict == "accepted"
    assert "new" in results(work.model)[-1]


async def test_a_persons_edit_to_a_protected_file_is_not_held_against_the_agent(team):
    work = await team.start(EDIT_TWO, protect=["check.sh"])
    team.commit_on(work.branch, {"check.sh": FILES["check.sh"] + "true\n"})
    assert (await work.update()).verdict == "accepted"
    assert (await work.revise("echo true >> check.sh", say("Done."), say("Done."))).verdict == "rejected"


async def test_line_endings_lfs_and_encrypted_files_come_in_as_a_checkout_has_them(team):
    use_lfs(team.project, "*.tsv")
    use_git_crypt(team.project, "vault/**")
    team.commit({".gitattributes": team.read(".gitattributes") + "*.bat eol=crlf\n", "run.bat": "a\r\nb\r\nc\r\nd\r\n"})
    team.commit({"t.tsv": "old\n", "vault/key": "old secret\n"})
    work = await team.start("sed -i s/a/agent/ run.bat")
    team.commit({"t.tsv": "new table\n", "vault/key": "new secret\n", "run.bat": "a\r\nb\r\nc\r\nmain\r\n"})
    result = await work.revise("cat t.tsv; grep -c secret vault/key; od -c run.bat | head -2; echo row >> t.tsv")
    seen = results(work.model)[-1]
    assert seen.startswith("new table\n0\n") and "t  \\r  \\n" in seen
    assert result.changed_files == ["run.bat", "t.tsv"] and b"+row\n" in (await work.change()).diff
    await work.merge()
    assert (team.read("t.tsv"), team.read("vault/key")) == ("new table\nrow\n", "new secret\n")
    assert (team.project / "run.bat").read_bytes() == b"agent\r\nb\r\nc\r\nmain\r\n"


async def test_a_plain_directory_is_updated_from_its_files(team):
    shutil.rmtree(team.project / ".git")
    work = await team.start(EDIT_TWO)
    write_files(team.project, MAINS_TWO)
    assert (await work.update(RESOLVE)).change.actions == ("update", "revise", "reject")
    await work.service.apply(work.id)
    assert team.read("notes.txt") == FILES["notes.txt"].replace("two", "two, by both")


async def test_in_a_shared_store_each_step_can_be_on_a_machine_with_an_empty_disk(team, tmp_path, postgres):
    url = postgres.new_database()
    replies = [shell(EDIT_TWO), say("Done."), shell(RESOLVE), say("Resolved.")]
    model = write_script(tmp_path / "a.json", replies)
    agents = []

    def agent():
        os.environ["TACKROOM_HOME"] = str(tmp_path / f"home{len(agents)}")
        agents.append(Agent(model, repo=team.project, checks=CHECK, store=url))
        return agents[-1]

    first = await agent().arun("Go")
    theirs = team.commit_on(first.branch, {"mine.txt": "by hand\n"})
    team.commit(MAINS_TWO)
    assert (await service_of(agent()).update(first.session, RunCallbacks())).verdict == "accepted"
    team.commit({"other.txt": "x\n"})
    (listed,) = await service_of(agent()).list_sessions(9, None, with_changes=True)
    assert listed.change.state == "behind"
    await service_of(agent()).merge(first.session)
    assert team.holds("main", theirs) and "by both" in team.read("notes.txt")


async def start_with(team, branches):
    model = GrowingScript([])
    model.will(EDIT_TWO)
    service = LocalSessionService(team.store).for_agent(Agent(model, repo=team.project, checks=CHECK)._binding.spec)
    result = await service.start(StartRequest(user_message("Go"), branches=branches), RunCallbacks())
    return result, Work(result.session, model, service)


async def test_a_session_can_have_its_own_base_and_branch(team):
    team.git("branch", "release")
    team.commit({"unreleased.txt": "x\n"})
    result, work = await start_with(team, BranchOptions(base="release", branch="fix/notes"))
    assert (result.branch, team.git("rev-parse", "fix/notes^")) == ("fix/notes", team.git("rev-parse", "release"))
    with pytest.raises(GitError, match="git switch release"):
        await work.merge()
    team.commit_on("release", {"fix.txt": "x\n"})
    assert (await work.update()).branch == "fix/notes"
    team.git("switch", "-q", "release")
    await work.merge()
    assert "by the agent" in team.read("notes.txt") and not (team.project / "unreleased.txt").exists()


@pytest.mark.parametrize(
    ("options", "advice"),
    [({"base": "mian"}, "Did you mean 'main'"), ({"branch": "main"}, "already"), ({"branch": "a b"}, "not a name")],
)
async def test_a_wrong_base_or_branch_is_refused_before_anything_is_spent(team, options, advice):
    with pytest.raises(UsageError, match=advice):
        await start_with(team, BranchOptions(**options))


async def test_another_branch_that_takes_a_rejected_changes_name_is_left_alone(team):
    _, work = await start_with(team, BranchOptions(branch="fix"))
    await work.service.reject(work.id, "")
    team.git("branch", "fix")
    theirs = team.commit_on("fix", {"unrelated.txt": "x\n"})
    with pytest.raises(UsageError, match="has taken the name fix"):
        await work.service.reopen(work.id)
    result = await work.revise("echo more > more.txt")
    assert team.git("rev-parse", "fix") == theirs and "unrelated.txt" not in result.changed_files
    assert "has taken the name fix" in work.said[-1]
