"""Generated repositories and changes, through every review command, with and without a failure.

Two things must hold. Every byte that the user had is still there, unless the diff that they reviewed says otherwise.
And no planted private value is in any object on the remote. The model is scripted, and all else is real.
TACKROOM_TEST_SEEDS=200 makes a long run.
"""

import os
import random
import re
import signal
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tackroom.sessions import driving
from tackroom.sessions.api.threads import blocking
from tackroom.sessions.assembly import Watch
from tackroom.testing import say, shell
from tests.review import failures
from tests.review.scenes import add_remote, all_objects, project_with, state_of
from tests.support.command import warm
from tests.support.filters import use_base64, use_git_crypt, use_lfs
from tests.support.repos import commit, contents, git, write_files
from tests.support.sessions import scripted

SEEDS = range(int(os.environ.get("TACKROOM_TEST_SEEDS", "10")))
COMMANDS = ("merge", "apply", "checkout", "reject")
# Few names, so that the agent's files and the user's often meet, also as a file and a directory.
PATHS = ("a.txt", "b.txt", "src/c.txt", "src/d e.txt", "src/deep/f.txt", "data/raw.csv", "x.log", "vault/key", "t.tsv")
PLACES = (*PATHS, "src", "src/deep", "data", "data/new.csv", "a.txt/inner", "new.txt", "vault/new")
FILTERS = ((use_git_crypt, "vault/**"), (use_base64, "vault/**"), (use_lfs, "*.tsv"), None)
GRANTS = ["git-crypt", "base64"]


@dataclass
class Scene:
    project: Path
    remote: Path
    chance: random.Random
    encrypts: bool
    private: set[str] = field(default_factory=set)
    count: int = 0

    def line(self, kind, path=""):
        """A line that is in no other file. What is written in an encrypted directory is private, whoever writes it."""
        self.count += 1
        text = f"{kind}-{self.count:03d}"
        if self.encrypts and path.startswith("vault/"):
            self.private.add(text)
        return text

    def secret(self, kind):
        self.private.add(text := self.line(kind))
        return text

    def text(self, path):
        return "".join(f"{self.line('committed', path)}\n" for _ in range(12))

    def put(self, path, content):
        """As far as what is there already allows."""
        place = self.project / path
        if place.is_dir() or place.is_symlink() or any(up.is_file() or up.is_symlink() for up in place.parents):
            return
        write_files(self.project, {path: content + (place.read_text() if place.exists() else "")})


def generated_project(tmp_path, chance, seed):
    project = project_with(tmp_path, {".gitignore": "data/\n*.log\n", "README": "A project.\n"})
    if chance.random() < 0.4:
        commit(project, {".gitattributes": "b.txt text eol=crlf\n"})
    if chosen := FILTERS[seed % len(FILTERS)]:
        chosen[0](project, chosen[1])
    scene = Scene(project, None, chance, encrypts=bool(chosen and chosen[0] is not use_lfs))
    tracked = [path for path in PATHS if path not in ("data/raw.csv", "x.log") and chance.random() < 0.8]
    (project / "link").symlink_to(chance.choice(PLACES))
    git(project, "add", "link")
    commit(project, {path: scene.text(path) for path in (*tracked, "kept.txt")})
    scene.remote = add_remote(project)
    for path in ("data/raw.csv", "x.log", "src/deep/g.log"):
        scene.put(path, f"{scene.secret('ignored')}\n")
    return scene


def make_dirty(scene):
    chance = scene.chance
    for path in chance.sample((*PLACES, "kept.txt", "notes/todo.txt"), chance.randint(1, 3)):
        scene.put(path, f"{scene.line('uncommitted', path)}\n")
    if chance.random() < 0.3:
        write_files(scene.project, {"staged.txt": f"{scene.line('uncommitted')}\n"})
        git(scene.project, "add", "staged.txt")


def agents_step(scene):
    chance = scene.chance
    path = chance.choice(PLACES)
    room = f"""p='{path}'; test -d "$(dirname "$p")" || {{ rm -f "$(dirname "$p")"; mkdir -p "$(dirname "$p")"; }}"""
    return chance.choice(
        (
            f"{room}; echo {scene.line('agent', path)} >> '{path}'",
            f"{room}; echo {scene.line('agent', path)} >> '{path}'; git add --force '{path}'",
            f"{room}; rm -rf '{path}'; ln -s kept.txt '{path}'",
            f"{room}; rm -rf '{path}'; (echo {scene.line('agent', path)}; seq 30000) > '{path}'",
            f"rm -rf '{path}'",
        )
    )


def run_agent(scene, home):
    chance = scene.chance
    dirty, record = chance.random() < 0.3, chance.choice(("digests", "digests", "full"))
    write_files(scene.project, {".env": f"{scene.secret('denied')}\n"})
    if dirty:
        make_dirty(scene)
    told = scene.secret if record == "digests" else scene.line
    steps = [agents_step(scene) for _ in range(chance.randint(2, 5))]
    steps += [f"echo {told('scratch')} | tee scratch; grep -r -e . . --exclude-dir=.git | head -c 9000", "rm scratch"]
    steps += [f"echo {scene.line('agent', 'vault/new')} > vault/new", "touch always"]
    agent, _ = scripted(
        *map(shell, steps),
        say(told("answer")),
        repo=scene.project,
        store=home,
        record=record,
        permissions={"deny": "read(.env)"},
        runtime={"filters": GRANTS if chance.random() < 0.5 else []},
    )
    binding, task = agent._binding, f"Change it\n\n{told('prompt')}"
    result = blocking(driving.start(binding.store, binding.recipe, task, Watch(), dirty=dirty))
    binding.store.close()
    assert result.status == "finished", result.error
    return dirty


def assert_nothing_lost(before, project, patch):
    """Each file is as it was, or has every line that the diff does not remove."""
    after = contents(project)
    named = {path.rstrip("\t") for path in re.findall(r"^diff --git a/(.*) b/\1$", patch, re.MULTILINE)}
    removed = {line[1:].strip() for line in patch.split("\n") if line.startswith("-")}
    for path, content in before.items():
        if path not in named:
            assert after.get(path) == content, f"{path} is not in the diff, and has changed"
        elif isinstance(content, bytes):
            now = after.get(path) if isinstance(after.get(path), bytes) else b""
            lost = set(content.decode().split()) - set(now.decode(errors="replace").split()) - removed
            # The diff shows a deleted file that was never decoded in its stored form, and git has it.
            is_deleted_unread = path.startswith("vault/") and not now and "uncommitted" not in content.decode()
            assert not lost or is_deleted_unread, f"{path} has lost {lost}"


def assert_whole(project, patch):
    """Every line that the diff adds can be read in the working tree."""
    there = b"".join(each for each in contents(project).values() if isinstance(each, bytes))
    assert [line for line in re.findall(r"^\+(agent-\d+)", patch, re.MULTILINE) if line.encode() not in there] == []


def failing(scene, words, effects, without):
    """Run the command under a failure of some kind."""
    chance, project = scene.chance, scene.project
    kind = chance.choice(("kill", "signal", "disk", "hook") if "merge" in words else ("kill", "signal", "disk"))
    if kind == "disk" and not without:
        return failures.run_on_a_full_disk(project, *words, free_kib=chance.choice((0, 16, 64, 200, 260)))
    if kind == "hook":
        name = chance.choice(("pre-merge-commit", "commit-msg", "post-merge"))
        body = chance.choice(("exit 1", "kill -INT 0; sleep 60", "kill -KILL 0"))
        write_files(project, {f".git/hooks/{name}": f"#!/bin/sh\n{body}\n"})
        return failures.run(project, *words, without=without)[0]
    number = chance.choice((signal.SIGINT, signal.SIGTERM)) if kind == "signal" else signal.SIGKILL
    return failures.run(project, *words, signal=number, at=chance.randint(1, effects), without=without)[0]


def check_review_commands(scene, tmp_path, home, without):
    project = scene.project
    patch = failures.run(project, "changes", "show", "last", "--patch")[0].out
    before, rewind = state_of(project), failures.Rewind(tmp_path, project.parent, home)
    for command in COMMANDS:
        words = ("changes", command, "last", *([project.with_name("trial")] if command == "checkout" else []))
        effects = 0
        for with_failure in (False, True):
            rewind()
            if not with_failure:
                done, effects = failures.run(project, *words, without=without)
            elif effects:
                done = failing(scene, words, effects, without)
            failures.run(project, "sessions", without=without)
            review = warm(project, "show", "last", "--json").json["review"]
            if review == "open" and not project.with_name("trial").exists():
                assert state_of(project) == before, f"{command} did not complete, and left a trace: {done}"
                assert done.code != 0
            elif review in ("merged", "applied"):
                assert_nothing_lost(before[0], project, patch)
                assert_whole(project, patch)
            else:
                assert state_of(project)[:3] == before[:3]
            assert "Nothing was changed" not in done.err or review == "open"
    rewind()


def check_push(scene, dirty, without):
    pushed = failures.run(scene.project, "changes", "push", "last", "--force", without=without)[0]
    assert pushed.code == 0, pushed
    objects = all_objects(scene.remote)
    assert [text for text in sorted(scene.private) if text.encode() in objects] == [], "private values were pushed"
    assert dirty or b"uncommitted" not in objects


def play(seed, tmp_path, home, without=()):
    chance = random.Random(seed)
    scene = generated_project(tmp_path, chance, seed)
    dirty = run_agent(scene, home)
    if chance.random() < 0.6:
        commit(scene.project, {"later.txt": scene.text("later.txt")})
    make_dirty(scene)
    check_review_commands(scene, tmp_path, home, without)
    check_push(scene, dirty, without)


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_lost_and_nothing_leaks(seed, tmp_path, home):
    play(seed, tmp_path, home)


@pytest.mark.parametrize(
    ("guard", "seed", "complaint"),
    [
        (("tackroom.runtime.review.obstacles.untracked_in_the_way", set()), 0, "has changed|left a trace"),
        (("tackroom.runtime.review.backups.Backups.restore", []), 0, "left a trace"),
        (("tackroom.runtime.filters.refusals", {}), 0, "has lost"),
        (("tackroom.journal.codec.is_fact", True), 0, "private values were pushed"),
        (("tackroom.runtime.seed._private_among", set()), 0, "pushed|denies reading"),
        (("tackroom.runtime.filter_guard.FilterGuard.encrypted_among", []), 0, "private values were pushed"),
    ],
    ids=["in the way", "undoing", "stored forms", "content", "denied work", "full record"],
)
def test_the_property_fails_with_a_guard_taken_out(guard, seed, complaint, tmp_path, home, monkeypatch):
    failures.take_out(guard, monkeypatch.setattr)
    with pytest.raises(AssertionError, match=complaint):
        play(seed, tmp_path, home, without=[guard])
