"""A whole session, as a script: the test runs it as a user without root's rights. It prints what it saw."""

import asyncio
import json
import os
from pathlib import Path

from repos import contents, make_repository, make_venv

from tackroom.core.errors import SandboxError
from tackroom.core.grants import Grants, Resources, SetupStep
from tackroom.core.workspace import CommitText
from tackroom.runtime.backends import backend_named
from tackroom.runtime.git.project import find_project
from tackroom.runtime.review.change_request import ChangeRequest
from tackroom.runtime.workspace.lifecycle import create_workspace, release_workspace

SHUT_OUT = """
echo VALUE = 2 > calc.py; touch .venv/planted
mkdir -p shut/in; echo deep > shut/in/file; echo unreadable > unreadable
chmod 000 unreadable shut/in shut
python -c 'import calc; print(calc.VALUE)'; ls -A ~; ls /proc/1/fd 2>/dev/null || echo shut
"""


LIMITED = {
    "memory": "python3 -c 'b\"x\" * (400 << 20)'",
    "processes": 'python3 -c \'import subprocess; [subprocess.Popen(["sleep", "9"]) for _ in range(60)]\'',
}


class Greeter:
    ports, environment, files = (80,), {}, {}

    async def serve(self, port, stream):
        await stream.write(b"hello")


async def limited(home, project, backend):
    """Whether each greedy command was held back, by whatever means this user has."""
    grants = Grants(resources=Resources(memory=128 << 20, processes=20))
    workspace, _ = await create_workspace(home, "s2", project, backend, dirty=False, grants=grants, egress=Greeter())

    async def run(command):
        return await workspace.sandbox.run(command, timeout=60, keep=1000)

    seen = {"low port": (await run("cat < /dev/tcp/127.0.0.1/80")).output.head}
    seen["nesting"] = (await run("unshare -U true 2>/dev/null || printf refused")).output.head
    seen |= {name: (await run(command)).exit_code != 0 for name, command in LIMITED.items()}
    seen["after"] = (await run("printf alive")).output.head
    await workspace.close()
    await release_workspace(home, "s2")
    return seen


async def by_default(home, project, backend):
    """This user has no control group, so memory has no default, and the start goes on without."""
    workspace, _ = await create_workspace(home, "s5", project, backend, dirty=False)
    printed = (await workspace.sandbox.run("ulimit -d; ulimit -u", timeout=60, keep=99)).output.head
    data, processes = printed.split()
    enforced = {each.name: each.value for each in workspace.enforced}
    await workspace.close()
    await release_workspace(home, "s5")
    told = {found.name: found.detail for found in await backend.diagnose()}
    return {
        "data": data,
        "processes": enforced["processes"] == f"{int(processes) - 3} (default)",
        "memory": ["memory" in enforced, told["memory limit"].partition(",")[0]],
    }


async def granted(home, project, backend):
    step = SetupStep("mkdir out; echo made > out/a; echo home > ~/b; chmod 0 out")
    grants = Grants(unreadable=("pyvenv.cfg",), setup=(step,))
    workspace, _ = await create_workspace(home, "s3", project, backend, dirty=False, grants=grants)
    await workspace.set_up(lambda step: None, lambda step: None)
    result = await workspace.sandbox.run("cat out/a ~/b; [ -e .venv/pyvenv.cfg ] || echo hidden", timeout=60, keep=999)
    await workspace.close()
    await release_workspace(home, "s3")
    return result.output.head


async def refusal(home, project, backend):
    grants = Grants(resources=Resources(cpus=1))
    workspace, _ = await create_workspace(home, "s4", project, backend, dirty=False, grants=grants)
    try:
        await workspace.start()
    except SandboxError as error:
        return str(error).split(":")[0]
    finally:
        await workspace.close()
        await release_workspace(home, "s4")


async def main():
    home, backend = Path.home() / "state", backend_named("bwrap")
    repository = make_repository(Path.home() / "project", {"calc.py": "VALUE = 1\n"})
    make_venv(repository)
    workspace, _ = await create_workspace(home, "s1", find_project(repository), backend, dirty=False)
    seen = {"is_root": os.getuid() == 0, "healthy": all(found.ok for found in await backend.diagnose())}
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
    for part in (limited, by_default, granted, refusal):
        seen[part.__name__] = await part(home, find_project(repository), backend)
    branch = await workspace.publish(snapshot, CommitText(answers=("Edit",)), None)
    await workspace.close()
    await release_workspace(home, "s1")
    await ChangeRequest(home, "s1", workspace.base, snapshot, branch).merge()
    seen["merged"] = {name: data.decode() for name, data in contents(repository, skip=(".git", ".venv")).items()}
    print(json.dumps(seen | {"left": os.listdir(home / "work/sessions")}))


asyncio.run(main())
