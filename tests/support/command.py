"""The real command, in a process of its own."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tackroom.testing import write_script

TACKROOM = str(Path(sys.executable).with_name("tackroom"))


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def tackroom(folder, *words, env=None, stdin=b"", code=None):
    done = subprocess.run(
        [TACKROOM, *map(str, words)], cwd=folder, env=os.environ | (env or {}), input=stdin, capture_output=True
    )
    result = Done(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert "\nTraceback" not in f"\n{result.err}" and "has a bug" not in result.err, result.err
    assert code is None or result.code == code, result.out + result.err
    return result


def start(folder, *words):
    return subprocess.Popen(
        [TACKROOM, *map(str, words)], cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    )


def script(folder, *replies, price=None):
    """The flags that choose a scripted model, whose file lies beside the project."""
    return "--model", write_script(folder.parent / "script.json", replies, price=price)


def eventually(condition, what):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never saw {what}"
        time.sleep(0.02)
    return value


def workspace_has(home, name):
    return eventually(lambda: list(home.glob(f"work/sessions/*/files/{name}")), f"{name} in the workspace")
