"""What a fleet keeps in its database and on its machines' disks goes, once nothing needs it."""

import os
import shutil
import time
from contextlib import closing

import pytest

from tackroom.core.config.agent import DEFAULT_TOOLS, AgentConfig
from tackroom.core.workspace import DEFAULT_BRANCHES
from tackroom.journal.log import Journal
from tackroom.journal.storage.store import HistoryPruned
from tackroom.policy.grants import grants_for
from tackroom.runtime.git.project import find_project
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.workspace.lifecycle import seed_for_elsewhere
from tackroom.sessions.inputs import user_message
from tackroom.sessions.opening import open_store
from tackroom.sessions.storage.cache_expiry import expire_cache
from tackroom.sessions.storage.queue import Job, JobQueue, SessionStart
from tackroom.sessions.storage.snapshot_packs import DatabasePackStore, drop_unused_packs
from tackroom.testing import say, shell
from tests.fleet.test_handover import manifest
from tests.support.command import script, tackroom
from tests.support.engines import sql
from tests.support.repos import commit, git, make_repository

CONFIG = AgentConfig("scripted:x", tools=DEFAULT_TOOLS, sandbox="bwrap")


@pytest.fixture
def url(postgres, home):
    os.environ["TACKROOM_DATABASE_URL"] = url = postgres.new_database()
    return url


def history_sizes(url):
    return [
        size for (size,) in sql(url, "SELECT LENGTH(content) FROM packs WHERE shelf LIKE 'history %' ORDER BY number")
    ]


def test_a_projects_history_is_stored_once_and_goes_with_its_last_session(url, tmp_path, home):
    project = make_repository(tmp_path / "project", {"large": os.urandom(20_000).hex()})
    model = script(project, shell("cp large copy"), say("Done."))
    old = tackroom(project, "run", "Go", *model, "--json", code=0).json["session"]
    tackroom(project, "changes", "reject", old, code=0)
    commit(project, {"later": ""})
    shutil.rmtree(home)
    waiting = tackroom(project, "run", "Go", *model, "--ask", "shell", "--json", code=4).json
    whole, added = history_sizes(url)
    assert added < 1000 < 20_000 < whole

    assert tackroom(project, "prune", "--older-than", "0", "--json", code=0).json["removed"] == [old]
    shutil.rmtree(home)
    tackroom(project, "approve", waiting["pending"][0]["id"], "--resume", code=0)
    assert git(project, "diff", "--name-only", "main", f"tackroom/{waiting['session']}") == "copy"
    tackroom(project, "changes", "reject", waiting["session"], code=0)
    tackroom(project, "prune", "--older-than", "0", code=0)
    assert sql(url, "SELECT COUNT(*) FROM packs") == [(0,)]


async def test_a_start_that_a_prune_overtakes_is_refused_and_a_queued_one_keeps_its_packs(url, tmp_path, home):
    project = find_project(make_repository(tmp_path / "project", {"a": "1\n"}))
    with closing(open_store(home, url)) as store:
        seeding = {"dirty": False, "branches": DEFAULT_BRANCHES, "grants": grants_for(CONFIG)}
        base, _ = await seed_for_elsewhere(home, "s1", project, **seeding)
        job = Job(session="s1", pool="default", start=SessionStart(CONFIG, base=base), message=user_message("Go"))
        queue = JobQueue(store.database)

        def pack():
            return DatabasePackStore(home, store.database).packs_of("s1", "s1", base, [("base", base.snapshot.commit)])

        packs = pack()
        await drop_unused_packs(store.database)
        with pytest.raises(HistoryPruned):
            await queue.submit(job, packs)
        assert await queue.submit(job, pack()) is job
        await drop_unused_packs(store.database)
        await DatabasePackStore(tmp_path, store.database).restore("s1", base)

        assert await queue.cancel_start("s1", "ada")
        await queue.drop_never_begun(None)
        await drop_unused_packs(store.database)
    assert sql(url, "SELECT (SELECT COUNT(*) FROM packs), (SELECT COUNT(*) FROM searchable)") == [(0, 0)]


async def test_a_cache_expires_unless_it_is_in_use_and_its_sessions_go_on(url, tmp_path, home):
    runtime = {"setup": ["mkdir built && echo made > built/it"]}
    files = {"tackroom.yaml": manifest(runtime=runtime, permissions={"ask": ["shell(cat *)"]}), ".gitignore": "built\n"}
    project = make_repository(tmp_path / "project", files)
    model = script(project, shell("echo one > log"), shell("cat built/it >> log"), say("Done."))
    waiting = tackroom(project, "run", "Go", *model, "--trust", "--json", code=4).json

    def cached():
        patterns = ("journal/snapshots/*", "journal/snapshots/*/views/*-*/pack", "work/setup/*/files", "work/used/*")
        return [len(list(home.glob(pattern))) > 0 for pattern in patterns]

    with closing(open_store(home, url)) as store:
        await expire_cache(store, before=time.time() - 3600)
        assert cached() == [True] * 4
        async with store.locks.hold(waiting["session"]):
            await store.restore((await Journal.open(store, waiting["session"])).state)
            await expire_cache(store, before=time.time())
        assert cached() == [True] * 4
        (home / "journal/journal.sqlite").touch()
        await expire_cache(store, before=time.time())
        assert cached() == [True] * 4
        (home / "journal/journal.sqlite").unlink()
        await expire_cache(store, before=time.time())
    assert cached() == [False] * 4 and not list(home.glob("work/sessions/*"))
    tackroom(project, "approve", waiting["pending"][0]["id"], "--resume", code=0)
    assert git(project, "show", f"tackroom/{waiting['session']}:log") == "one\nmade"
    tackroom(project, "verify", waiting["session"], code=0)


async def test_a_workers_copy_of_a_branch_expires_with_its_session(url, tmp_path, home):
    project = find_project(make_repository(tmp_path / "project", {"a": "1\n"}))
    with closing(open_store(home, url)) as store:
        for session in ("old", "new"):
            commit(project.root, {session: ""})
            seeding = {"dirty": False, "branches": DEFAULT_BRANCHES, "grants": grants_for(CONFIG)}
            base, _ = await seed_for_elsewhere(home, session, project, **seeding)
            await store.pack_store.restore(session, base)
            placeholder = SnapshotStore.of_base(home, base).placeholder_checkout()
            git(placeholder, "branch", session, base.snapshot.commit)
        os.utime(home / "work/used/old", (1, 1))
        await expire_cache(store, before=2)
    assert git(placeholder, "branch").split() == ["new"]
