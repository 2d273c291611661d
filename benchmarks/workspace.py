"""What the size of a repository costs: a whole `run`, a step that writes, and the disk and memory of many sessions.

Each session is a `tackroom run` of its own, with a real sandbox. The model is scripted, and answers at once.
"""

import asyncio
import itertools
import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from fixtures import git, make_repository
from goal import Goal, print_goals
from peers import bare_environment, tackroom_command

from tackroom import Agent
from tackroom.core.model import ModelRequest, Reply
from tackroom.testing import ScriptedModel, say, shell

LARGE = 50_000
FILES_PER_FOLDER = 25
AT_ONCE = 16
# As most real repositories have, so that the conversion of line endings is on the path too.
DOTFILES = {".gitignore": "build/\n*.log\n", ".gitattributes": "* text=auto\n*.bat eol=crlf\n"}


def path_of(number: int) -> str:
    folder = number // FILES_PER_FOLDER
    return f"part{folder // 40}/module{folder % 40}/file{number}.py"


def project_of(files: int, folder: Path) -> Path:
    sources = {path_of(number): f"VALUE = {number}\n" * 40 for number in range(files)}
    project = make_repository(folder / f"project-{files}", sources | (DOTFILES if files > 1 else {}))
    git(project, "gc")
    # git reads a file again until its index is a second younger.
    time.sleep(1.1)
    git(project, "status")
    return project


def disk_of(*paths: Path) -> float:
    """MiB of blocks, with a hard link counted once."""
    listing = subprocess.run(["du", "-sck", *paths], capture_output=True, text=True).stdout
    return int(listing.splitlines()[-1].split()[0]) / 1024


def start_run(project: Path, home: Path, *replies: object) -> subprocess.Popen[bytes]:
    home.mkdir(exist_ok=True)
    script = Path(tempfile.mkstemp(dir=home, suffix=".json")[1])
    script.write_text(json.dumps([*replies, "Done."]))
    command = [tackroom_command(), "run", "--model", f"scripted:{script}", "--check", "true", "Go"]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        command, cwd=project, env=bare_environment(str(home)), stdin=quiet, stdout=quiet, stderr=quiet
    )


def whole_run(project: Path, home: Path) -> float:
    began = time.perf_counter()
    assert start_run(project, home, {"shell": f"echo '# more' >> {path_of(0)}"}).wait() == 0
    return time.perf_counter() - began


def worktree(project: Path, place: Path) -> float:
    began = time.perf_counter()
    git(project, "worktree", "add", "--detach", str(place))
    seconds = time.perf_counter() - began
    git(project, "worktree", "remove", "--force", str(place))
    return seconds


def whole_runs(small: Path, large: Path, folder: Path, runs: int) -> list[Goal]:
    home = folder / "runs"
    first = [whole_run(large, folder / f"first-{number}") for number in range(3)]
    worktrees = [worktree(large, folder / "worktree") for _ in first]
    for project in (small, large):
        whole_run(project, home)
    os.sync()
    before = disk_of(home)
    seen, one_file = zip(*((whole_run(large, home), whole_run(small, home)) for _ in range(runs)), strict=True)
    # The sessions on one file count too, and their branches in the project do not.
    kept = (disk_of(home) - before) / runs
    moved = []
    for number in range(runs):
        for changed in range(10):
            (large / path_of(1 + number * 10 + changed)).write_text("MOVED = True\n")
        git(large, "commit", "-qam", "Move on")
        moved.append(whole_run(large, home))
    checkout = disk_of(large) - disk_of(large / ".git")
    return [
        Goal(f"A whole `run` at {LARGE:,} files, on a base already seen, s", seen, "on one file", one_file, 2),
        Goal("The same, on a new commit that changes ten files", moved, "on one file", one_file),
        Goal("The same, the first time for the repository", first, "`git worktree add`", worktrees),
        Goal("Disk that a finished session keeps, MiB", [kept], "a checkout", [checkout], 0.02),
    ]


class Timing(ScriptedModel):
    """Notes the time from each answer to the next request: the command, its snapshot, and all of its syncs."""

    def __init__(self, steps: int) -> None:
        super().__init__([*(shell(f"echo '# more' >> {path_of(step * 9)}") for step in range(steps)), say("Done.")])
        self._answered = 0.0
        self.steps: list[float] = []

    async def ask(self, request: ModelRequest, on_text) -> Reply:
        if self._answered:
            self.steps.append((time.perf_counter() - self._answered) * 1000)
        self._answered = time.perf_counter()
        return await super().ask(request, on_text)


async def writing_steps(medium: Path, large: Path, home: Path, runs: int) -> Goal:
    times: dict[Path, list[float]] = {large: [], medium: []}
    for _, project in itertools.product(range(runs), times):
        model = Timing(10)
        result = await Agent(model, repo=project, store=home).arun("Go")
        assert len(result.changed_files) == 10, result
        times[project] += model.steps
    return Goal(f"A writing step at {LARGE:,} files, ms", times[large], "at 500", times[medium], 1.5)


def memory_of(roots: set[int]) -> float:
    """MiB of these processes and their descendants, with each shared page divided among those that have it."""
    total = 0
    pending = list(roots)
    while pending:
        process = Path("/proc", str(pending.pop()))
        with suppress(OSError):
            for children in process.glob("task/*/children"):
                pending += map(int, children.read_text().split())
            lines = (process / "smaps_rollup").read_text().splitlines()
            total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total / 1024


def at_once(project: Path, home: Path, count: int) -> tuple[float, float]:
    """The disk of a new TACKROOM_HOME and the memory, once all sessions are in the step after an edit."""
    wait = "touch waiting.log; sleep 100"
    edits = ({"shell": f"echo '# more' >> {path_of(number)}"} for number in range(count))
    sessions = [start_run(project, home, edit, {"shell": wait}) for edit in edits]
    while len(list(home.glob("tackroom/work/sessions/*/files/waiting.log"))) < count:
        assert all(session.poll() is None for session in sessions)
        time.sleep(0.2)
    figures = disk_of(home), memory_of({session.pid for session in sessions})
    for session in sessions:
        session.kill()
        session.wait()
    return figures


async def measure(runs: int) -> list[Goal]:
    tackroom_command()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, medium, large = (project_of(files, folder) for files in (1, 500, LARGE))
        rows = whole_runs(small, large, folder, runs)
        rows.append(await writing_steps(medium, large, folder / "steps", runs))
        many, one = (at_once(large, folder / f"at-once-{count}", count) for count in (AT_ONCE, 1))
        rows.append(Goal(f"Disk of {AT_ONCE} sessions at once, MiB", [many[0]], "of one", [one[0]], 2))
        rows.append(Goal("Their memory, MiB", [many[1]], "of one", [one[1]]))
        return rows


if __name__ == "__main__":
    print_goals(asyncio.run(measure(5)))
