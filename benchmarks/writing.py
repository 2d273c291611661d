"""A step that changes one file of a large repository, from one request to the next, beside `git status` there.

The step has its command in a real sandbox, its snapshot, and all of its syncs. The model is scripted.
"""

import asyncio
import tempfile
import time
from pathlib import Path

from fixtures import git, make_repository
from goal import Goal, print_goals

from tackroom import Agent
from tackroom.core.model import ModelRequest, Reply
from tackroom.testing import ScriptedModel, say, shell

SIZES, FILES_PER_FOLDER = (5000, 50_000), 25


def path_of(number: int) -> str:
    folder = number // FILES_PER_FOLDER
    return f"part{folder // 40}/module{folder % 40}/file{number}.py"


class Timing(ScriptedModel):
    """Runs `git status` in the place of thinking, so that the two take turns."""

    def __init__(self, project: Path, steps: int) -> None:
        super().__init__([*(shell(f"echo '# more' >> {path_of(step * 97)}") for step in range(steps)), say("Done.")])
        self._project, self._answered = project, 0.0
        self.steps: list[float] = []
        self.statuses: list[float] = []

    async def ask(self, request: ModelRequest, on_text) -> Reply:
        asked = time.perf_counter()
        git(self._project, "status")
        if self._answered:
            self.steps.append((asked - self._answered) * 1000)
            self.statuses.append((time.perf_counter() - asked) * 1000)
        self._answered = time.perf_counter()
        return await super().ask(request, on_text)


async def at_size(files: int, steps: int, folder: Path) -> Goal:
    project = make_repository(folder / "project", {path_of(n): f"VALUE = {n}\n" * 40 for n in range(files)})
    git(project, "gc")
    # git reads a file again until its index is a second younger, which would flatter us.
    await asyncio.sleep(1.1)
    git(project, "status")
    result = await Agent(model := Timing(project, steps), repo=project, store=folder / "home").arun("Go")
    assert len(result.changed_files) == steps, result
    return Goal(f"A writing step at {files:,} files, ms", model.steps, "`git status`", model.statuses, 3, 30)


async def measure(runs: int) -> list[Goal]:
    with tempfile.TemporaryDirectory() as folder:
        return [await at_size(files, min(runs * 5, 50), Path(folder, str(files))) for files in SIZES]


if __name__ == "__main__":
    print_goals(asyncio.run(measure(5)))
