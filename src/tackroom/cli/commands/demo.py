"""`demo`: a scripted model drives the real runtime, through the same commands that a user types."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, print_json
from tackroom.cli.server_url import SERVER
from tackroom.core.errors import Hint, TackroomError
from tackroom.runtime.host import require_posix

_FILES = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\nassert add(2, 3) == 5, 'add(2, 3) should be 5'\n",
    "CHANGES": "0.1: first release\n",
}
_NOTE = "echo '0.2: fix add' >> CHANGES"
_SCRIPT = [
    {"say": "I will start from a clean tree.", "call": "shell", "arguments": {"command": "git clean -fdx"}},
    {
        "say": "That is denied, so I will run the test.",
        "call": "shell",
        "arguments": {"command": "python3 test_calc.py"},
    },
    {"say": "add subtracts.", "call": "edit", "arguments": {"path": "calc.py", "old": "a - b", "new": "a + b"}},
    {"say": "Now the list of changes.", "call": "shell", "arguments": {"command": f"{_NOTE} && sleep 600"}},
    {"say": "That was undone, so I will do it again.", "call": "shell", "arguments": {"command": _NOTE}},
    {"say": "I fixed add and noted it in CHANGES."},
]
_CHECK = "python3 test_calc.py && test $(grep -c fix CHANGES) = 1"
_TIMEOUT_SECONDS = 60


def demo(as_json: o.Json = False) -> None:
    """See a denial, an approval, a SIGKILL, a resume and an accepted change. It needs no key and leaves nothing."""
    require_posix()
    with tempfile.TemporaryDirectory(prefix="tackroom-demo-") as directory:
        result = _Demo(Path(directory).resolve(), as_json).play()
    if as_json:
        print_json(result)


class _Demo:
    """The demo's temporary project and home directory, and the commands that it runs there."""

    def __init__(self, directory: Path, as_json: bool) -> None:
        self._directory = directory
        self._project = directory / "calc"
        self._printer = Printer(stderr=as_json)
        self._stream = sys.stderr if as_json else sys.stdout
        # The user's git settings and hooks have no part in a repository that is not theirs.
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("GIT_", SERVER))
        } | {
            "TACKROOM_HOME": str(directory / "home"),
            "TACKROOM_COMMAND": "tackroom",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }

    def play(self) -> dict[str, Any]:
        self._printer.line(("The model is scripted. The sandbox, the journal, git and the kill are real.", "bold"))
        self._make_project()

        self._chapter("1. One rule denies a command. Another makes an edit wait, and the process exits.")
        rules = ("--deny", "shell(git clean *)", "--ask", "edit(calc.py)")
        self._expect(4, "run", "Fix the failing test", "--model", "scripted:../script.json", "--check", _CHECK, *rules)

        self._chapter("2. A person approves. The session goes on in a new process, which is killed mid-command.")
        driver = self._start("approve", self._query_json("pending")[0]["id"], "--resume")
        try:
            self._wait_for_half_done_write(driver)
        finally:
            driver.send_signal(signal.SIGKILL)
            driver.wait()
        status = self._query_json("show", "last")["status"]
        self._printer.line(
            (f"\nSent SIGKILL to process {driver.pid} after it wrote to CHANGES. Status: {status}.", "red")
        )

        self._chapter("3. Resume. The approved edit stays, the half-done command is undone, and the check runs.")
        self._expect(0, "resume", "last")

        self._chapter("4. The change waits on its branch. The line is in CHANGES once, and the checkout is untouched.")
        self._expect(0, "changes", "show", "last", "--patch")
        self._printer.line(("\nThe demo's project and sessions are now deleted.", "dim"))
        result: dict[str, Any] = self._query_json("show", "last")
        return result

    def _make_project(self) -> None:
        self._project.mkdir()
        for name, text in _FILES.items():
            (self._project / name).write_text(text)
        (self._directory / "script.json").write_text(json.dumps({"replies": _SCRIPT}))
        git = ["git", "-c", "user.name=tackroom demo", "-c", "user.email=demo@example.com"]
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add a calculator"]):
            subprocess.run(
                [*git, *arguments], cwd=self._project, env=self._environment, check=True, capture_output=True
            )

    def _chapter(self, title: str) -> None:
        self._printer.line((f"\n{title}", "bold magenta"))

    def _start(self, *arguments: str, capture: bool = False) -> "subprocess.Popen[bytes]":
        if not capture:
            self._printer.line((f"$ tackroom {shlex.join(arguments)}", "cyan"))
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "tackroom", *arguments],
            cwd=self._project,
            # A live status line would be left on the screen by the kill, and a prompt would wait for nobody.
            env=self._environment | {"TTY_INTERACTIVE": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if capture else self._stream,
        )

    def _expect(self, code: int, *arguments: str) -> None:
        if self._start(*arguments).wait() != code:
            raise TackroomError("The demo could not go on.", Hint("See what this machine lacks with", "doctor"))

    def _query_json(self, *arguments: str) -> Any:
        return json.loads(self._start(*arguments, "--json", capture=True).communicate()[0])

    def _wait_for_half_done_write(self, driver: "subprocess.Popen[bytes]") -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not any("fix add" in path.read_text() for path in self._directory.glob("home/work/*/*/*/CHANGES")):
            if driver.poll() is not None or time.monotonic() > deadline:
                raise TackroomError("The demo's command never ran.", Hint("See what this machine lacks with", "doctor"))
            time.sleep(0.05)
