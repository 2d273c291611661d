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

from tackroom.api.threads import blocking
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.inputs import user_message
from tackroom.sessions.service import StartRequest
from tackroom.testing import call, say, shell
from tests.review import failures
from tests.review.scenes import add_remote, all_objects, project_with, state_of
from tests.support.command import warm
from tests.support.filters import use_base64, use_git_crypt, use_lfs
from tests.support.repos import commit, contents, git, write_files
from tests.support.sessions import scripted

SEEDS = range(int(os.environ.get("TACKROOM_TEST_SEEDS", "12")))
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
    for path in (*chance.sample(("kept.txt", "notes/todo.txt"), chance.randint(1, 2)), chance.choice(PLACES)):
        scene.put(path, f"{scene.line('uncommitted', path)}\n")
    if chance.random() < 0.2:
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


def run_agent(scene, home, dirty, record):
    chance = scene.chance
    write_files(scene.project, {".env": f"{scene.secret('denied')}\n"})
    if dirty:
        make_dirty(scene)
    told = scene.secret if record == "digests" else scene.line
    steps = [agents_step(scene) for _ in range(chance.randint(1, 3))]
    steps += [f"echo {scene.line('agent', path)} >> {path}" for path in ("vault/key", "t.tsv") if chance.random() < 0.7]
    scratch = call("write", path=f"{told('directory')}/notes", content=told("written"))
    steps += [f"echo {told('scratch')} | tee scratch; grep -r -e . . --exclude-dir=.git | head -c 9000", "rm scratch"]
    steps += [f"echo {scene.line('agent', 'vault/new')} > vault/new", "touch always"]
    agent, _ = scripted(
        scratch,
        shell("rm -r directory-*"),
        *map(shell, steps),
        say(scene.line("answer")),
        repo=scene.project,
        store=home,
        record=record,
        permissions={"deny": "read(.env)"},
        runtime={"filters": GRANTS if chance.random() < 0.5 else []},
    )
    binding, task = agent._binding, f"Change it\n\n{told('prompt')}"
    result = blocking(binding.service.start(StartRequest(user_message(task), dirty=dirty), RunCallbacks()))
    binding.store.close()
    assert result.status == "finished", result.error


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


def failing(scene, words, kind, effects, without):
    """Run the command under a failure. `effects` are those that it had without one."""
    chance, project = scene.chance, scene.project
    if kind == "disk":
        return failures.run_on_a_full_disk(project, *words, free_kib=chance.choice((0, 32, 64, 100, 200, 260, 400)))
    if kind == "hook":
        body = chance.choice(("exit 1", "kill -INT 0; sleep 60", "kill -KILL 0"))
        hooks = dict.fromkeys(chance.sample(("pre-merge-commit", "commit-msg", "post-merge"), 1), body)
        # A fast-forward runs only this one before the branch moves.
        hooks["reference-transaction"] = f'if [ "$1" = prepared ] && grep -q refs/heads/main; then {body}; fi'
        write_files(project, {f".git/hooks/{name}": f"#!/bin/sh\n{text}\n" for name, text in hooks.items()})
        return failures.run(project, *words, without=without)[0]
    moments = range(1, len(effects) + 1)
    backed_up, done = ([at for at in moments if mark in effects[at - 1]] for mark in ("plan.json", ".done"))
    if kind == "kill while files change" and backed_up and done:
        moments = range(backed_up[0] + 1, done[0] + 1)
    number = chance.choice((signal.SIGINT, signal.SIGTERM)) if kind == "signal" else signal.SIGKILL
    return failures.run(project, *words, signal=number, at=chance.choice(moments), without=without)[0]


def kinds_of_failure(chance, command):
    anywhere = chance.choice(("kill", "signal"))
    if command in ("checkout", "reject"):
        return [chance.choice((anywhere, "disk"))]
    return ["hook" if command == "merge" else "kill while files change", anywhere, "disk"]


def check_review_commands(scene, tmp_path, home, without):
    project = scene.project
    patch = failures.run(project, "changes", "show", "last", "--patch")[0].out
    before, rewind = state_of(project), failures.Rewind(tmp_path, project.parent, home)
    for command in COMMANDS:
        words = ("changes", command, "last", *([project.with_name("trial")] if command == "checkout" else []))
        effects = []
        for kind in (None, *kinds_of_failure(scene.chance, command)):
            # A command that is refused outright has no moment at which to fail.
            if kind and not effects:
                break
            rewind()
            if kind is None:
                done, effects = failures.run(project, *words, without=without)
            else:
                done = failing(scene, words, kind, effects, without)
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
    # These take turns with periods of 3, 4 and 5, so that a few seeds cover their combinations.
    dirty = seed % 5 == 4
    run_agent(scene, home, dirty, "full" if seed % 3 == 2 else "digests")
    if chance.random() < 0.6:
        commit(scene.project, {"later.txt": scene.text("later.txt")})
    make_dirty(scene)
    check_review_commands(scene, tmp_path, home, without)
    check_push(scene, dirty, without)


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_lost_and_nothing_leaks(seed, tmp_path, home):
    play(seed, tmp_path, home)


LEAKED = "private values were pushed"
GUARDS = {
    "files in the way": ({"runtime.review.obstacles.untracked_in_the_way": set()}, 10, "is not in the diff"),
    "undoing": ({"runtime.review.backups.Backups.restore": []}, 0, "left a trace"),
    "stored forms": ({"runtime.git.filters.refusals": {}}, 0, "has lost"),
    "content": ({"journal.codec.is_fact": True}, 0, LEAKED),
    "denied work": (
        {"runtime.workspace.seed._private_among": set(), "sessions.review.pushing._require_no_denied_work": None},
        4,
        LEAKED,
    ),
    "a full record": ({"runtime.workspace.filter_guard.FilterGuard.encrypting": []}, 8, LEAKED),
}


@pytest.mark.parametrize("name", GUARDS)
def test_the_property_fails_with_a_guard_taken_out(name, tmp_path, home, monkeypatch):
    functions, seed, complaint = GUARDS[name]
    without = [(f"tackroom.{function}", value) for function, value in functions.items()]
    for guard in without:
        failures.take_out(guard, monkeypatch.setattr)
    with pytest.raises(AssertionError, match=complaint):
        play(seed, tmp_path, home, without)
