"""The real command, in a process of its own."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tackroom.core.util.ids import digest
from tackroom.testing import write_script
from tests.support import forking
from tests.support.environment import clean_environment

TACKROOM = str(Path(sys.executable).with_name("tackroom"))

_GROUPS = ("changes", "policy", "connectors", "memory", "knowledge", "prices", "store")
_READ_AT_EACH_USE = ("HOME", "TACKROOM_HOME", "TACKROOM_SERVER", "TACKROOM_TOKEN", "PYTEST_CURRENT_TEST")


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def _may_start_warm(command, environment):
    """Each command's first use starts from nothing, which shows that its own imports are enough.

    So does any use with a further variable: that may be read at import, or be looked for in /proc/PID/environ.
    """
    name = " ".join(command[1 : 3 if command[1:2] and command[1] in _GROUPS else 2])
    used = forking.uses / digest(name)
    is_first = not used.exists()
    used.touch()
    usual = clean_environment(Path()) | {name: environment.get(name) for name in _READ_AT_EACH_USE}
    return not is_first and all(usual.get(name) == value for name, value in environment.items())


def tackroom(folder, *words, env=None, stdin=b"", code=None):
    command, environment = [TACKROOM, *map(str, words)], os.environ | (env or {})
    if _may_start_warm(command, environment):
        done = forking.run_command(command, folder, environment, stdin)
    else:
        done = subprocess.run(command, cwd=folder, env=environment, input=stdin, capture_output=True)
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


def eventually(condition, what, pause=0.02):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never saw {what}"
        time.sleep(pause)
    return value


def workspace_has(home, name):
    return eventually(lambda: list(home.glob(f"work/sessions/*/files/{name}")), f"{name} in the workspace")


def warm(folder, *words, code=0, env=None):
    """Always as a fork, for a test of many commands that each start from nothing in some other test."""
    done = forking.run_command([TACKROOM, *map(str, words)], folder, os.environ | (env or {}), b"")
    result = Done(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert code is None or result.code == code, f"{words}: exit {result.code}\n{result.out}{result.err}"
    return result
