"""A repository that people and scripted agents work on at once. Its one check is that all that is used is defined."""

import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tackroom import Agent
from tackroom.journal.storage.store import Store
from tackroom.record.why import why
from tackroom.runtime.git.command import Git
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.records.lookup import find_record
from tackroom.testing import ScriptedModel, say, shell
from tests.support.repos import commit, git, make_repository, set_identity
from tests.support.sessions import notes

CHECK = "sh check.sh"
FILES = {
    "check.sh": (
        "for name in $(cat *.txt | sed -n 's/^use //p'); do\n"
        '  cat *.txt | grep -qx "def $name" || { echo "$name is not defined"; exit 1; }\n'
        "done\n"
    ),
    "lib.txt": "def greet\n",
    "notes.txt": "one\ntwo\nthree\nfour\nfive\nsix\nseven\n",
}


class GrowingScript(ScriptedModel):
    """A scripted model that a test gives further replies as it goes."""

    def will(self, *steps, answer="Done."):
        self._replies += (*(shell(step) if isinstance(step, str) else step for step in steps), say(answer))


@dataclass
class Work:
    """One session, as its user works with it."""

    id: str
    model: GrowingScript
    service: LocalSessionService
    said: list = field(default_factory=list)

    @property
    def branch(self):
        return f"tackroom/{self.id}"

    @property
    def callbacks(self):
        return RunCallbacks(on_note=self.said.append)

    @property
    def told(self):
        """What the harness last told the model."""
        return notes(self.model)[-1]

    async def change(self, **options):
        return await self.service.get_change(self.id, **options)

    async def state(self):
        return (await self.change()).status.state

    async def update(self, *steps, answer="Done.", **options):
        if steps:
            self.model.will(*steps, answer=answer)
        return await self.service.update(self.id, self.callbacks, **options)

    async def revise(self, *steps, text="Please fix", answer="Done.", **options):
        self.model.will(*steps, answer=answer)
        return await self.service.revise(self.id, self.callbacks, text, **options)

    async def follow_up(self, *steps, answer="Done."):
        self.model.will(*steps, answer=answer)
        return await self.service.resume(self.id, self.callbacks, "Go on")

    async def merge(self, **options):
        return await self.service.merge(self.id, on_note=self.said.append, **options)


class Team:
    def __init__(self, folder, home, files=FILES):
        self.project = make_repository(folder / "project", files)
        set_identity(self.project)
        self.store = Store(home)
        self._elsewhere = folder / "elsewhere"

    async def start(self, *steps, answer="Done.", checks=(CHECK,), run=None, **settings):
        model = GrowingScript([])
        model.will(*steps, answer=answer)
        agent = Agent(model, repo=self.project, checks=checks, **settings)
        result = await agent.arun("Change it", **run or {})
        assert result.status == "finished", result.error
        return Work(result.session, model, LocalSessionService(self.store).for_agent(agent._binding.spec))

    def git(self, *words):
        return git(self.project, *words)

    def commit(self, files, message="Change files"):
        return commit(self.project, files, message)

    def commit_on(self, branch, files, message="Edit by hand"):
        """Commit on a branch that no worktree is on, as a person would."""
        self.git("worktree", "add", "-q", self._elsewhere, branch)
        made = commit(self._elsewhere, files, message)
        self.git("worktree", "remove", self._elsewhere)
        return made

    def read(self, name):
        return (self.project / name).read_text()

    def holds(self, newer, older):
        return subprocess.run(["git", "merge-base", "--is-ancestor", older, newer], cwd=self.project).returncode == 0

    def branches(self):
        return self.git("branch", "--format=%(refname:short)").split()

    def passes(self):
        return subprocess.run(CHECK, shell=True, cwd=self.project, capture_output=True).returncode == 0

    async def why(self, name, text):
        number = self.read(name).splitlines().index(text) + 1
        return await why(Git.users(self.project), name, number, self._record)

    async def _record(self, session):
        return await find_record(self.store, session, Path(self.project))
