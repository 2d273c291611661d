"""Measure an embedded model: `python -m tests.models.local.measure MODEL SET`.

Each command runs under bubblewrap with no network, where only the task's own temporary folder is writable. A task
passes when the files are exactly right and the model has stopped by itself. It gets no feedback from checks.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tackroom.core.messages import AssistantMessage, ToolMessage, UserMessage
from tackroom.core.model import Model, Prompt
from tests.models.local.tasks import SETS
from tests.models.talk import SHELL, Talk

STEPS = 5


def run(command, folder):
    system = [part for path in ("/usr", "/bin", "/lib", "/lib64") for part in ("--ro-bind-try", path, path)]
    sandbox = ["bwrap", "--unshare-all", "--die-with-parent", *system, "--bind", folder, "/task", "--chdir", "/task"]
    done = subprocess.run(
        [*sandbox, "--remount-ro", "/", "timeout", "5", "bash", "-c", command],
        env={"PATH": os.environ["PATH"]},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    return f"{done.stdout}[exit code {done.returncode}]", done.returncode != 0


async def attempt(model, task, before, after):
    """Whether the task passed, and the commands that the model ran."""
    commands = []
    with tempfile.TemporaryDirectory() as folder:
        for name, text in before.items():
            Path(folder, name).write_text(text + "\n")
        async with Talk(Model(model), [UserMessage(task)], prompt=Prompt("", "", (SHELL,))) as talk:
            for step in range(STEPS):
                reply = await talk.ask(max_output=100)
                calls = AssistantMessage(reply.parts).calls
                if not calls:
                    break
                commands.append(json.loads(calls[0].arguments)["command"])
                result = ToolMessage(f"call{step}", *run(commands[-1], folder))
                talk.messages += [AssistantMessage((replace(calls[0], id=result.call_id),)), result]
        files = {file.name: file.read_text().removesuffix("\n") for file in Path(folder).iterdir() if file.is_file()}
    return files == after and not calls and reply.stop == "end", commands


async def main(model, *names):
    for name in names:
        passes = 0
        for task, before, after in SETS[name]:
            start = time.monotonic()
            passed, commands = await attempt(model, task, before, after)
            passes += passed
            print(f"{'pass' if passed else 'FAIL'} {time.monotonic() - start:5.1f} s  {task}  {commands}", flush=True)
        print(f"{name}: {passes} of {len(SETS[name])}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
