"""How `why` and `verify` grow with a session's steps, as whole commands in a clone that has only the refs.

The model's far end is scripted. Every step adds a line to one file, so `why` must blame through each snapshot.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tackroom import Agent, Limits
from tackroom.testing import ScriptedModel, reply, say, shell

STEPS, RUNS = (500, 1000, 2000), 5
TACKROOM = str(Path(sys.executable).with_name("tackroom"))


def git(folder: Path, *words: str) -> None:
    identity = ("-c", "user.name=Dev", "-c", "user.email=dev@example.com")
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def clone_after(steps: int, folder: Path) -> tuple[Path, str]:
    (project := folder / "project").mkdir(parents=True)
    git(project, "init")
    git(project, "commit", "--allow-empty", "-m", "Start")
    lines = (shell(f"echo 'value_{n} = {n}' >> values.py; seq {n} {n + 100}") for n in range(1, steps))
    model = ScriptedModel([*(reply(line, text="One more value.") for line in lines), say("Done.")])
    result = Agent(model, repo=project, store=folder / "home", limits=Limits(steps=steps * 2)).run("Write the values")
    assert result.branch, result
    git(folder, "clone", "--no-local", "--branch", result.branch, "project", "clone")
    git(folder / "clone", "fetch", "origin", "refs/tackroom/records/*:refs/tackroom/records/*")
    return folder / "clone", result.session


def seconds(clone: Path, *words: str, expect: str) -> float:
    environment = {"PATH": os.environ["PATH"], "HOME": str(clone.parent), "TACKROOM_HOME": str(clone.parent / "empty")}
    began = time.perf_counter()
    said = subprocess.check_output([TACKROOM, *words], cwd=clone, env=environment, text=True)
    assert expect in said, said
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        clones = {steps: clone_after(steps, Path(folder, str(steps))) for steps in STEPS}
        times: dict[tuple[str, int], list[float]] = {}
        for _ in range(RUNS):
            for steps, (clone, session) in clones.items():
                # The first line is the farthest back.
                times.setdefault(("why", steps), []).append(seconds(clone, "why", "values.py:1", expect="step 1:"))
                times.setdefault(("verify", steps), []).append(seconds(clone, "verify", session, expect="sealed tree"))
    for command in ("why", "verify"):
        small, middle, large = medians = [statistics.median(times[command, steps]) for steps in STEPS]
        print(
            f"{command}: "
            + ", ".join(f"{steps} steps {each:.2f} s" for steps, each in zip(STEPS, medians, strict=True))
        )
        print(
            f"  a step past 1,000, over one past 500: {(large - middle) / (middle - small) / 2:.2f}"
        )


if __name__ == "__main__":
    main()
