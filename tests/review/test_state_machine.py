"""Main moving, people's commits, revisions, updates, merges, rejections and kills, in a seeded random order.

No commit may be lost, the diff that is shown must be what the merge does, and main must pass its check after every
merge. The model is scripted, and all else is real. TACKROOM_TEST_SEEDS=50 makes a long run.
"""

import asyncio
import os
import random
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tackroom import Agent
from tackroom.core.errors import ChangeMoved
from tackroom.journal.storage.store import Store
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.records.lookup import verify_named
from tackroom.sessions.review.recovery import recover_reviews
from tackroom.testing import say, shell, write_script
from tests.review import failures
from tests.review.team import CHECK
from tests.support.forking import PROCESSES

# Between them, the usual seeds have changes that fail on the merged tree, and kills in each long command.
SEEDS = range(int(os.environ.get("TACKROOM_TEST_SEEDS", "0"))) or (2, 5, 9)
MOVES = 24
OPEN_SESSIONS = 3
# The scripted agent keeps both sides of a conflict, and has every use name something that is defined.
RESOLVE = "sed -i -e '/^|||||||/,/^=======/d' -e '/^<<<<<<</d' -e '/^>>>>>>>/d' *.txt"
MEND = """sed -i "s/^use .*/use $(sed -n 's/^def //p' lib.txt | head -1)/" *.txt"""
WEIGHTS = {
    "main moves": 4,
    "a person commits": 3,
    "revise": 3,
    "follow up": 1,
    "update": 3,
    "merge": 5,
    "squash": 3,
    "reject": 1,
    "merge by hand": 1,
}


def edit(chance, name):
    """A shell command. Edits of the notes conflict, and a rename and a use break the check together."""
    return chance.choice(
        (
            f"echo 'def {name}' > lib.txt",
            *[f"echo 'use nothing' > {name}.txt"] * 4,
            f"sed -i '{chance.choice((1, 4))}a {name}' notes.txt",
            f"sed -i '{chance.choice((1, 4))}a {name}' notes.txt; rm -f $(ls agent*.txt | head -1)",
            f"sed -i '0,/^agent/{{/^agent/d}}' notes.txt; mv $(ls agent*.txt | head -1) {name}.txt; touch {name}.txt",
        )
    )


async def act(home, action, session, commit):
    store = Store(home)
    service = LocalSessionService(store)
    callbacks = RunCallbacks()
    try:
        match action:
            case "revise":
                await service.revise(session, callbacks, "Do more", commit=commit)
            case "follow up":
                await service.resume(session, callbacks, "Go on")
            case "update":
                await service.update(session, callbacks, commit=commit)
            case "merge" | "squash":
                await service.merge(session, commit=commit, squash=action == "squash")
            case "reject":
                await service.reject(session, "", commit=commit)
            case "reopen":
                await service.reopen(session, commit=commit)
    finally:
        store.close()


def act_until_killed(environment, effects, *arguments):
    """Act in a process group that is killed just before its next process or rename, once it has had `effects`."""
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    left = iter(range(effects))

    def count(event, _):
        if event in ("subprocess.Popen", "os.rename") and next(left, None) is None:
            os.killpg(0, signal.SIGKILL)

    sys.addaudithook(count)
    with suppress(ChangeMoved):
        asyncio.run(act(*arguments))


class Machine:
    def __init__(self, team, folder, seed):
        self.team = team
        self.folder = folder
        self.chance = random.Random(seed)
        self.service = LocalSessionService(team.store)
        self.sessions = []
        # By session: the files that a person has committed on its branch, each with its commit.
        self.by_hand = {}
        self.tips = {}
        # The tips that main has as a squash. Only from one of these may a branch begin again.
        self.squashed = set()
        self.names = iter(range(10**6))

    def name(self, who):
        return f"{who}{next(self.names)}"

    async def status(self, session):
        return (await self.service.get_change(session)).status

    async def start(self):
        replies = []
        for _ in range(MOVES * 2):
            name = self.name("agent")
            replies += [shell(f"{RESOLVE}; {edit(self.chance, name)}; {MEND}; touch {name}.md"), say(f"Add {name}.")]
        model = write_script(self.folder / f"{self.name('script')}.json", replies)
        result = await Agent(model, repo=self.team.project, checks=CHECK).arun("Work")
        self.sessions.append(result.session)
        self.by_hand[result.session] = {}

    async def move(self):
        states = {session: (await self.status(session)).state for session in self.sessions[-OPEN_SESSIONS - 2 :]}
        if sum(state != "merged" for state in states.values()) < OPEN_SESSIONS:
            await self.start()
            return
        (session,) = self.chance.choices(list(states), [1 if state == "merged" else 5 for state in states.values()])
        (action,) = self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        if states[session] == "rejected" and self.chance.random() < 0.6:
            action = "reopen"
        match action:
            case "main moves":
                self.commit_on_main()
            case "a person commits":
                self.commit_on_branch(session)
            case "merge by hand":
                await self.merge_by_hand(session)
            case _:
                await self.command(action, session, is_killed=self.chance.random() < 0.35)

    def commit_on_main(self):
        name = self.name("main")
        change = self.chance.choice((f"echo 'def {name}' > lib.txt", edit(self.chance, name)))
        command = f"{change}; {MEND}; git add -A; git commit -qm Move --allow-empty"
        subprocess.run(command, shell=True, cwd=self.team.project, capture_output=True, check=True)

    def commit_on_branch(self, session):
        if f"tackroom/{session}" in self.team.branches():
            name = f"{self.name('person')}.md"
            self.by_hand[session][name] = self.team.commit_on(f"tackroom/{session}", {name: f"{name}\n"})

    async def merge_by_hand(self, session):
        status = await self.status(session)
        if status.state == "ready":
            self.team.git("merge", "-q", "--no-edit", status.commit)
            assert self.team.passes() and (await self.status(session)).state == "merged"

    async def command(self, action, session, *, is_killed=False):
        team = self.team
        shown = await self.service.get_change(session, as_patch=True)
        state = shown.status.state
        before = team.git("rev-parse", "main")
        arguments = (team.store.home, action, session, shown.commit)
        outcome = "done"
        if is_killed:
            effects = self.chance.randrange(10, 30 if action in ("reject", "reopen") else 110)
            process = PROCESSES.Process(target=act_until_killed, args=(dict(os.environ), effects, *arguments))
            process.start()
            await asyncio.to_thread(process.join)
            assert process.exitcode in (0, -signal.SIGKILL)
            outcome = "killed" if process.exitcode else "ended before the kill"
            await recover_reviews(team.store, print)
        else:
            try:
                await act(*arguments)
            except ChangeMoved:
                outcome = "refused"
        print(action, session, state, outcome)

        now = (await self.status(session)).state
        if team.git("rev-parse", "main") != before:
            assert action in ("merge", "squash") and state in ("ready", "behind") and now == "merged"
            options = ("-r", "-p", "--find-renames", "--binary", "--full-index")
            effect = subprocess.run(
                ["git", "diff-tree", *options, before, "main"], cwd=team.project, capture_output=True
            )
            assert effect.stdout == shown.diff, "the merge did not do what the diff showed"
            assert team.passes(), "main is broken"
            if action == "squash":
                self.squashed.add(shown.commit)
            assert all((team.project / name).exists() for name in self.by_hand[session]), "a person's work is lost"
        elif action in ("merge", "squash") and not is_killed:
            assert (state, now) not in (("ready", "ready"), ("behind", "behind"))
        elif action in ("update", "revise") and not is_killed and outcome == "done":
            assert now in ("ready", "merged")

    def assert_no_commit_is_lost(self):
        team = self.team
        assert team.git("status", "--porcelain") == ""
        tips = dict(line.split() for line in team.git("branch", "--format=%(refname:short) %(objectname)").split("\n"))
        assert set(tips) <= {"main", *(f"tackroom/{session}" for session in self.sessions)}
        for name, tip in tips.items():
            before = self.tips.get(name, tip)
            assert team.holds(tip, before) or before in self.squashed, f"{name} was rewritten"
        self.tips |= tips
        for session, commits in self.by_hand.items():
            assert all(team.holds(f"tackroom/{session}", each) for each in commits.values()), (
                "a person's commit is lost"
            )

    async def finish(self):
        """Whatever has happened, every change can still reach main."""
        for session in self.sessions:
            if (await self.status(session)).state == "rejected":
                await self.command("reopen", session)
            if (await self.status(session)).state != "merged":
                await self.command("update", session)
                await self.command("merge", session)
            assert (await self.status(session)).state == "merged"
            assert all((self.team.project / name).exists() for name in self.by_hand[session])
            assert (await verify_named(self.team.store, session, self.team.project)).commits
            self.assert_no_commit_is_lost()


async def play(team, folder, seed):
    machine = Machine(team, folder, seed)
    for _ in range(MOVES):
        await machine.move()
        machine.assert_no_commit_is_lost()
    await machine.finish()


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_commit_is_lost_the_diff_is_the_merge_and_main_always_passes(team, tmp_path, seed):
    await play(team, tmp_path, seed)


async def test_main_breaks_if_the_merged_tree_is_not_checked(team, tmp_path, monkeypatch):
    failures.take_out(("tackroom.sessions.review.merging._Merge._needs_checking", False), monkeypatch.setattr)
    with pytest.raises(AssertionError, match="main is broken"):
        await play(team, tmp_path, 5)
