"""A whole session, as a script: the test runs it as a user without root's rights. It prints what it saw."""

import asyncio
import json
import os
from pathlib import Path

from repos import contents, make_repository, make_venv

from tackroom.runtime.backends import backend_named
from tackroom.runtime.changes import ChangeRequest
from tackroom.runtime.project import find_project
from tackroom.runtime.workspace import create_workspace, release_workspace

SHUT_OUT = """
echo VALUE = 2 > calc.py; touch .venv/planted
mkdir -p shut/in; echo deep > shut/in/file; echo unreadable > unreadable
chmod 000 unreadable shut/in shut
python -c 'import calc; print(calc.VALUE)'; ls -A ~; ls /proc/1/fd 2>/dev/null || echo shut
"""


async def main():
    home, backend = Path.home() / "state", backend_named("bwrap")
    repository = make_repository(Path.home() / "project", {"calc.py": "VALUE = 1\n"})
    make_venv(repository)
    workspace, _ = await create_workspace(home, "s1", find_project(repository), backend, dirty=False)
    seen = {"is_root": os.getuid() == 0, "healthy": [found.ok for found in await backend.diagnose()]}
    seen["printed"] = (await workspace.sandbox.run(SHUT_OUT, timeout=60, keep=1000)).output.head
    snapshot, seen["changed"] = await workspace.snapshot("edit")
    await workspace.sandbox.run(
        "echo later | tee shut/in/{file,extra}; chmod 500 shut/in; chmod 0 .", timeout=60, keep=9
    )
    await workspace.restore(snapshot)
    seen["restored"] = (await workspace.sandbox.run("cat shut/in/*", timeout=60, keep=1000)).output.head
    async with workspace.fresh(snapshot) as fresh:
        seen["planted"] = (
            await fresh.run("test -e .venv/planted; a=$?; chmod 0 shut; exit $a", timeout=60, keep=9)
        ).exit_code == 0
    branch = await workspace.publish(snapshot, "Edit", None)
    await workspace.close()
    await release_workspace(home, "s1")
    await ChangeRequest(home, "s1", workspace.base, snapshot, branch).merge()
    seen["merged"] = {name: data.decode() for name, data in contents(repository, skip=(".git", ".venv")).items()}
    print(json.dumps(seen | {"left": os.listdir(home / "work/sessions")}))


asyncio.run(main())
