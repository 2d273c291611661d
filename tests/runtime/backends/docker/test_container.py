import asyncio
import sys
import time
import uuid

import pytest

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Grants, Mount, Resources
from tackroom.runtime.backends.docker.settings import LABEL, ContainerImage, container_settings
from tackroom.testing.conformance.base import attempt, output
from tackroom.testing.conformance.commands import EchoListener

_WAIT = ("-c", "import sys; sys.stdin.read()")
_PARENT = """\
import asyncio, sys
from pathlib import Path
from tackroom.core.backend import SandboxSpec
from tackroom.core.grants import Grants
from tackroom.runtime.backends import backend_named
async def main(folder, image, word):
    spec = SandboxSpec(Path(folder), Path(folder), Path(folder, "state"), grants=Grants(image=image))
    await backend_named("docker").start(spec, ("-c", "import sys; sys.stdin.read()", word))
    print(flush=True)
    await asyncio.sleep(300)
asyncio.run(main(*sys.argv[1:]))
"""


async def test_the_container_is_locked_down_and_goes_with_its_volume(rig, engine, containers):
    word = uuid.uuid4().hex
    connection = await rig.backend.start(rig.spec(), (*_WAIT, word))
    try:
        (container,) = await containers(word)
        settings = await container.show()
    finally:
        await asyncio.gather(connection.close(), connection.close())
    host = settings["HostConfig"]
    assert (host["NetworkMode"], host["LogConfig"]["Type"], host["ReadonlyRootfs"]) == ("none", "none", True)
    assert not [entry for entry in settings["Config"]["Env"] if "example.com" in entry]
    assert [each.name for each in connection.enforced[:2]] == ["memory", "processes"]
    assert connection.enforced[2:] == (
        Enforcement("capabilities", "none", engine.name),
        Enforcement("seccomp", "on", engine.name),
        Enforcement("user namespaces", "off", "seccomp"),
    )
    (volume,) = (mount["Name"] for mount in settings["Mounts"] if mount["Type"] != "tmpfs")
    assert await containers(word) == []
    assert volume not in [found["Name"] for found in (await engine.client.volumes.list())["Volumes"] or ()]
    with pytest.raises(OSError):
        await connection.send(b"x")
    with pytest.raises(EOFError):
        await connection.receive(1)
    with pytest.raises(SandboxError, match="cannot be reached"):
        await connection.pull()


async def test_no_container_stays_when_tackroom_is_killed(rig, containers):
    word = uuid.uuid4().hex
    command = (sys.executable, "-c", _PARENT, rig.project, rig.grants.image, word)
    parent = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    await parent.stdout.readline()
    assert len(await containers(word)) == 1
    parent.kill()
    await parent.wait()
    async with asyncio.timeout(60):
        while await containers(word):
            await asyncio.sleep(0.05)


async def test_a_cancel_at_any_point_of_the_start_leaves_nothing(rig, containers):
    word, delay, before = uuid.uuid4().hex, 0.01, asyncio.all_tasks()
    while True:
        starting = asyncio.create_task(rig.backend.start(rig.spec(), (*_WAIT, word)))
        await asyncio.wait([starting], timeout=delay)
        if not starting.cancel():
            break
        with pytest.raises(asyncio.CancelledError):
            await starting
        assert (await containers(word), asyncio.all_tasks()) == ([], before)
        delay *= 2
    await starting.result().close()


async def test_a_container_that_was_made_and_never_started_is_removed_later(rig, engine, containers):
    old, new = uuid.uuid4().hex, uuid.uuid4().hex
    for word, age in ((old, 3600), (new, 0)):
        labels = {LABEL: str(int(time.time()) - age)}
        settings = {"Image": rig.grants.image, "Cmd": [word], "Labels": labels, "HostConfig": {"NetworkMode": "none"}}
        await engine.client.containers.create(settings)
    await rig.sandbox()
    assert await containers(old) == []
    (spared,) = await containers(new)
    await spared.delete()


async def test_limits_are_listed_and_their_breaches_counted(rig, engine):
    sandbox = await rig.sandbox(rig.granted(resources=Resources(memory=128 << 20, processes=30, cpus=1.5)))
    assert sandbox.enforced[:3] == (
        Enforcement("memory", "128 MiB", engine.name),
        Enforcement("processes", "30", engine.name),
        Enforcement("cpus", "1.5", engine.name),
    )
    connection = (await sandbox.start()).connection
    assert await connection.breaches() == {"memory": 0, "processes": 0}
    await attempt(sandbox, "python3 -c 'b\"x\" * (300 << 20)'")
    assert await connection.breaches() == {"memory": 1, "processes": 0}


async def test_git_and_threads_work_inside_and_the_listener_may_have_a_low_port(rig):
    workspace = await rig.workspace()
    commit = "echo 2 >calc.py && git commit -qam Change && git log --format=%s"
    assert await output(workspace.sandbox, commit) == "Change\nStart\n"
    await workspace.restore((await workspace.snapshot("commit"))[0])
    assert await output(workspace.sandbox, "git log --format=%s; node -p 1+1") == "Change\nStart\n2\n"
    sandbox = await rig.sandbox(egress=EchoListener(ports=(80,)))
    assert await output(sandbox, "exec 3<>/dev/tcp/127.0.0.1/80; echo hi >&3; head -1 <&3") == "hi\n"


@pytest.fixture
async def derive(engine, rig):
    """Makes an image from the test image by running a command in it."""
    made = []

    async def derive(command, **config):
        settings = {"Image": rig.grants.image, "Cmd": ["sh", "-c", command], "HostConfig": {"NetworkMode": "none"}}
        container = await engine.client.containers.create(settings)
        await container.start()
        await container.wait()
        changes = [f"{name.upper()} {value}" for name, value in config.items()]
        made.append((await container.commit(changes="\n".join(changes) or None, config={"Cmd": ["true"]}))["Id"])
        await container.delete()
        return made[-1]

    yield derive
    await rig.aclose()
    for name in made:
        await engine.client.images.delete(name)


async def test_the_images_own_user_and_variables_apply(rig, derive):
    spec = rig.granted(image=await derive("true", user="nobody", env="TOOL_HOME=/opt/tool"))
    sandbox = await rig.sandbox(spec)
    assert await output(sandbox, "whoami; echo $TOOL_HOME; echo 2 >calc.py; touch ~/a") == "nobody\n/opt/tool\n"
    await sandbox.pull()
    assert (spec.files / "calc.py").read_text() == "2\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rm /usr/bin/python3", "has no python3 on its PATH"),
        ("rm -r /usr/lib/python3*/ctypes", "cannot run the supervisor.*ctypes"),
        ("rm /usr/bin/bash", "no bash"),
    ],
)
async def test_an_image_that_lacks_something_says_what(rig, derive, command, message):
    with pytest.raises(SandboxError, match=message):
        await rig.sandbox(rig.granted(image=await derive(command)))


async def test_an_image_that_cannot_be_pulled_says_how_to_get_it(rig):
    registry = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0)
    async with registry:
        name = f"127.0.0.1:{registry.sockets[0].getsockname()[1]}/missing:1"
        with pytest.raises(SandboxError, match=f"(?s)has no image '{name}', and cannot pull it.* pull {name}` first"):
            await rig.sandbox(rig.granted(image=name))


@pytest.mark.parametrize(
    ("grant", "message"),
    [
        ({"image": None}, "needs an image"),
        ({"image": "../info?x="}, "is not the name of an image"),
        ({"oci_runtime": "no-such-runtime"}, "runtime.* 'no-such-runtime'"),
        ({"mounts": (Mount("/tmp/tackroom-no-such-folder", "/mnt/a"),)}, "does not exist"),
        ({"mounts": (Mount("/tmp/tackroom-no-such-folder", "/sandbox/home"),)}, "Nothing can be mounted at"),
        ({"mounts": (Mount("/tmp/a,rw", "/mnt/a"),)}, "has a comma"),
    ],
)
async def test_a_grant_that_cannot_be_met_is_an_error_with_its_fix(rig, grant, message):
    with pytest.raises(SandboxError, match=message):
        await rig.backend.start(rig.granted(**grant), _WAIT)


def test_a_mount_that_holds_the_engines_socket_is_refused(tmp_path):
    spec = SandboxSpec(tmp_path, tmp_path, tmp_path, grants=Grants(mounts=(Mount(str(tmp_path), "/mnt/run"),)))
    with pytest.raises(SandboxError, match="holds the engine's socket"):
        container_settings(
            spec, ContainerImage("a", "a", "amd64", "", {}), "", _WAIT, tmp_path / "run/engine.sock", Resources()
        )
