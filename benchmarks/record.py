"""How `why` and `verify` grow with a session's steps, as whole commands in a clone that has only the refs.

The model's far end is scripted. Every step adds a line to one file, so the record's map names each snapshot.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fixtures import git, make_repository

from tackroom import Agent, Limits
from tackroom.testing import ScriptedModel, reply, say, shell

# The shortest session measures start-up.
STEPS, RUNS = (2, 500, 1000, 2000), 11
CLOCKS = ("elapsed", "processor")
TACKROOM = str(Path(sys.executable).with_name("tackroom"))


def clone_after(steps: int, folder: Path) -> tuple[Path, str]:
    project = make_repository(folder / "project", {})
    lines = (shell(f"echo 'value_{n} = {n}' >> values.py; seq {n} {n + 100}") for n in range(1, steps))
    model = ScriptedModel([*(reply(line, text="One more value.") for line in lines), say("Done.")])
    result = Agent(model, repo=project, store=folder / "home", limits=Limits(steps=steps * 2)).run("Write the values")
    assert result.branch, result
    git(folder, "clone", "--no-local", "--branch", result.branch, "project", "clone")
    git(folder / "clone", "fetch", "origin", "refs/tackroom/records/*:refs/tackroom/records/*")
    return folder / "clone", result.session


def now() -> tuple[float, float]:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), children.ru_utime + children.ru_stime


def seconds(clone: Path, *words: str, expect: str) -> list[float]:
    """By each of `CLOCKS`. Processor time includes git's, and suffers less from other work on the machine."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(clone.parent), "TACKROOM_HOME": str(clone.parent / "empty")}
    began = now()
    said = subprocess.check_output([TACKROOM, *words], cwd=clone, env=environment, text=True)
    assert expect in said, said
    return [end - start for start, end in zip(began, now(), strict=True)]


def compare(clones: dict[int, tuple[Path, str]]) -> None:
    times: dict[tuple[str, int], list[list[float]]] = {}
    for _ in range(RUNS):
        for steps, (clone, session) in clones.items():
            # The first line is the farthest back.
            times.setdefault(("why", steps), []).append(seconds(clone, "why", "values.py:1", expect="step 1:"))
            times.setdefault(("verify", steps), []).append(seconds(clone, "verify", session, expect="sealed tree"))
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores. Steps: {STEPS}")
    for command in ("why", "verify"):
        for place, clock in enumerate(CLOCKS):
            runs = [[run[place] for run in times[command, steps]] for steps in STEPS]
            cells = [f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in runs]
            print(f"| `{command}`, {clock}, s | {' | '.join(cells)} |")
        start_up, *others = map(statistics.median, runs)
        rates = [f"{(each - start_up) / steps * 1000:.2f}" for each, steps in zip(others, STEPS[1:], strict=True)]
        print(f"| `{command}`, processor past start-up, ms a step | | {' | '.join(rates)} |")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        compare({steps: clone_after(steps, Path(folder, str(steps))) for steps in STEPS})


if __name__ == "__main__":
    main()
