"""What a verdict costs: how often the checks run, and a session's time beside one run of the same check by hand.

The check is a real pytest suite that first calls a counter on loopback. The model is scripted, and answers at once.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from statistics import median

from fixtures import git, make_repository
from report import print_table, spread

from tackroom import Agent
from tackroom.testing import ScriptedModel, say, shell

MODULES = 200
SOURCE = "echo '# more' >> module0.py"
CHANGES = {
    "Source alone, the first session at a commit": SOURCE,
    "Source alone, a later session": SOURCE,
    "Source and a new test": f"{SOURCE}; echo 'def test_new(): pass' > tests/test_new.py",
}


class Counter(BaseHTTPRequestHandler):
    calls = 0

    def do_GET(self) -> None:
        Counter.calls += 1
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None: ...


def project_in(folder: Path) -> Path:
    files = {f"module{n}.py": "def total(n):\n    return sum(range(n))\n" for n in range(MODULES)}
    test = "from module{} import total\n\ndef test_total():\n    assert total(10**6)\n"
    return make_repository(folder, files | {f"tests/test_{n}.py": test.format(n) for n in range(MODULES)})


def measure(runs: int, folder: Path, place: str) -> None:
    project = project_in(folder / "project")
    check = f"curl -fsS http://{place} && python -B -m pytest -q -p no:cacheprovider"
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    by_hand: list[float] = []
    seconds: dict[str, list[float]] = {name: [] for name in CHANGES}
    counts: dict[str, set[int]] = {name: set() for name in CHANGES}
    for _ in range(runs):
        git(project, "commit", "--allow-empty", "-qm", "Another base")
        began = time.perf_counter()
        subprocess.run(check, shell=True, cwd=project, env=os.environ | variables, check=True, capture_output=True)
        by_hand.append(time.perf_counter() - began)
        for name, change in CHANGES.items():
            agent = Agent(
                ScriptedModel([shell(change), say("Done.")]),
                repo=project,
                store=folder / "home",
                checks=[check],
                permissions={"allow": [f"net({place})"]},
                runtime={"env": variables},
            )
            before = Counter.calls
            began = time.perf_counter()
            result = agent.run("Go")
            seconds[name].append(time.perf_counter() - began)
            counts[name].add(Counter.calls - before)
            assert result.verdict == "accepted", result
    rows = [
        [name, ", ".join(map(str, counts[name])), spread(taken), f"{median(taken) / median(by_hand):.2f}"]
        for name, taken in seconds.items()
    ]
    header = ["The change", "Runs of the check", "The whole session, s", "Ratio to the check by hand"]
    print_table(header, [["None: the check by hand", "1", spread(by_hand), "1"], *rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    server = HTTPServer(("127.0.0.1", 0), Counter)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as name:
        measure(parser.parse_args().runs, Path(name), f"localhost:{server.server_port}")
