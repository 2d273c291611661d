"""`prune`. The model's far end is scripted."""

import os

import pytest

from tackroom import UsageError
from tackroom.core.config.agent import AgentConfig
from tackroom.journal.storage.store import Store
from tackroom.manifest.guests import presets
from tackroom.sessions.assembly.guest_install import install_directory, installed
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.pruning import prune
from tackroom.sessions.queries import list_results
from tackroom.sessions.records import forking
from tackroom.sessions.records.lookup import verify_named
from tackroom.testing import call, say, shell
from tests.support.command import tackroom
from tests.support.repos import commit, git, make_repository
from tests.support.sessions import scripted


async def test_unmerged_work_and_waiting_sessions_stay_and_go_on_afterwards(tmp_path, home):
    project, store = make_repository(tmp_path / "project", {"README": ""}), Store(home)

    def agent(name, **settings):
        steps = shell(f"head -c 300000 /dev/urandom > {name}"), shell("true"), say("Done."), say("More.")
        return scripted(*steps, repo=project, name=name, **settings)[0]

    agents = {name: agent(name) for name in ("open", "squashed", "rejected")}
    agents["waiting"] = agent("waiting", permissions={"ask": "shell(true)"})
    done = {name: await each.arun("Work", key="k") for name, each in agents.items()}
    fork = (await forking.fork(store, done["rejected"].session, 1)).state.id
    commit(project, {"other": ""})
    git(project, "merge", "-q", "--squash", done["squashed"].branch)
    git(project, "commit", "-q", "--no-edit")
    await LocalSessionService(store).reject(done["rejected"].session, "")

    listed = {each.session: each.review for each in await list_results(store, project=None, limit=9, before=None)}
    assert [listed[each.session] for each in done.values()] == ["open", "merged", "rejected", "open"]
    with pytest.raises(UsageError, match="already in main"):
        await LocalSessionService(store).reject(done["squashed"].session, "")
    assert (await prune(store, older_than=3600, max_size=None, dry_run=False)).removed == []
    trial = await prune(store, older_than=0, max_size=None, dry_run=True)
    pruned = await prune(store, older_than=0, max_size=None, dry_run=False)
    assert trial.removed == pruned.removed == [done["squashed"].session, done["rejected"].session]
    assert set(pruned.kept) == {done["open"].session, done["waiting"].session, fork}
    assert pruned.size_after < pruned.size_before - 600_000

    git(project, "gc", "-q", "--prune=now")
    await agents["waiting"].aapprove(done["waiting"].pending[0].id)
    assert (await agents["waiting"].aresume(done["waiting"].session)).changed_files == ["waiting"]
    assert git(project, "cat-file", "-s", f"{(await agents['rejected'].aresume(fork)).branch}:rejected") == "300000"
    assert (await verify_named(store, done["squashed"].session, project)).moved
    with pytest.raises(UsageError, match="was pruned"):
        await agents["squashed"].arun("Work", key="k")


def test_by_size_the_oldest_go_first_and_a_shared_blob_and_the_cost_stay(home):
    shared = os.urandom(10_000).hex()

    def look(own: bool) -> str:
        return os.urandom(500_000).hex() if own else shared

    agent, _ = scripted(call("look", own=True), call("look", own=False), say("Done."), tools=[look])
    sessions = [agent.run("Look").session for _ in range(4)]
    Store(home).database.query("PRAGMA wal_checkpoint(TRUNCATE)")
    assert "Would remove 2 sessions" in tackroom(home, "prune", "--max-size", "2.5MiB", "--dry-run", code=0).out
    pruned = tackroom(home, "prune", "--max-size", "2.5MiB", "--json", code=0).json
    assert pruned["removed"] == sessions[:2] and pruned["size_after"] < 2.5 * 2**20
    assert [each["session"] for each in tackroom(home, "sessions", "--json").json] == sessions[:1:-1]
    assert len(tackroom(home, "cost", "--json").json) == 4
    assert "has no unit" in tackroom(home, "prune", "--older-than", "30", code=2).err


async def test_a_guest_that_has_not_been_used_goes_unless_a_session_runs(home):
    store, config, (used, unused, *_) = Store(home), AgentConfig(""), presets().values()
    folders = [install_directory(home, guest, config) for guest in (used, unused)]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "program").write_text("12345")
        os.utime(folder, (0, 0))
    await installed(home, used, config, print)
    async with store.locks.hold((await scripted(say("Done."))[0].arun("Work")).session):
        assert (await prune(store, older_than=3600, max_size=None, dry_run=False)).guests == 0
    for dry_run in (True, False):
        pruned = await prune(store, older_than=3600, max_size=None, dry_run=dry_run)
        assert (pruned.guests, pruned.guests_size, [each.exists() for each in folders]) == (1, 5, [True, dry_run])
