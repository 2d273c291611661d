"""The scenario with many more places to die: also while git runs, while the sandbox works, and amid a request.

A point is named for what the process does and how often it has done that, as in `started git commit-tree #2`. So a
name means the same place on any machine and under any load.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from asyncio.selector_events import _SelectorSocketTransport
from collections import Counter

from tests.crash import scenario

_FILE_OPERATIONS = ("os.rename", "os.link", "os.symlink", "shutil.rmtree")


class Process(scenario.Process):
    def __init__(self, plan):
        super().__init__(plan)
        self.passed = Counter()
        self.lock = threading.Lock()

    def point(self, name):
        with self.lock:
            self.passed[name] += 1
            numbered = f"{name} #{self.passed[name]}"
            with open(self.plan.folder / "points", "a") as file:
                file.write(f"{numbered}\n")
            if numbered == self.plan.die_at:
                os.kill(os.getpid(), signal.SIGKILL)

    def instrument(self):
        super().instrument()
        self._add_point_after(subprocess.Popen, "__init__", lambda process: f"started {_program(process.args)}")
        self._add_point_after(_SelectorSocketTransport, "write", lambda transport: f"wrote to {_peer(transport)}")
        sys.addaudithook(self._before_file_operation)

    def _add_point_after(self, kind, method, name_of):
        original = getattr(kind, method)

        def with_point(instance, *arguments, **options):
            original(instance, *arguments, **options)
            self.point(name_of(instance))

        setattr(kind, method, with_point)

    def _before_file_operation(self, event, _):
        if event in _FILE_OPERATIONS:
            self.point(f"before {event}")


def _program(command):
    """The program's name, and for git its subcommand too."""
    program, *words = map(os.fsdecode, command)
    if program != "git":
        return os.path.basename(program)
    subcommand = next(word for word in words if not word.startswith("-") and "=" not in word)
    return f"git {subcommand}"


def _peer(transport):
    return "the sandbox" if transport.get_extra_info("socket").family == socket.AF_UNIX else "the model"
