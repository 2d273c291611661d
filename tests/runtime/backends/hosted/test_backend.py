"""What the vendors' real SDKs send. None of this says what the live services do with it."""

import asyncio
import contextlib
import json
import os
import random
import shutil
import sys
from dataclasses import replace

import pytest

from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Grants, Mount, Resources
from tackroom.runtime.backends import backend_named
from tackroom.runtime.backends.hosted import vm_lease
from tackroom.testing.conformance.base import Rig, output, until
from tests.runtime.backends.hosted.services import KEY, Daytona, E2b
from tests.support.environment import require

only_daytona = pytest.mark.parametrize("service", [Daytona], indirect=True)


@pytest.fixture(params=[E2b, Daytona])
async def service(request, home, tmp_path, monkeypatch):
    async with request.param(tmp_path / "machine").serving() as service:
        for name, value in service.variables.items():
            monkeypatch.setenv(name, value)
        yield service


@pytest.fixture
async def rig(service, tmp_path):
    async with contextlib.aclosing(Rig(backend_named(service.name), Grants(), tmp_path)) as rig:
        yield rig


@pytest.fixture
def as_root():
    require(shutil.which("bwrap") and os.path.exists("/usr/bin/python3"), "bubblewrap and the system's Python")
    if os.getuid() != 0:
        pytest.skip("the launcher starts as root")


_ORDERED = {
    "e2b": {
        "templateID": "tools",
        "timeout": 300,
        "autoPause": False,
        "allow_internet_access": False,
        "network": {"allowPublicTraffic": False},
        "metadata": {"tackroom": "sandbox", "tackroom-session": "s1"},
        "envVars": {},
        "cpuCount": 2,
        "memoryMB": 1024,
    },
    "daytona": {
        "image": "tools",
        "persistent": False,
        "lifecycle_policy": {"timeout_seconds": 300, "on_timeout": "delete", "idle_expiry_seconds": -1},
        "network_policy": {"block_all": True},
        "labels": {"tackroom": "sandbox", "tackroom-session": "s1"},
        "cpu": 1,
        "cores_max": 1,
        "memory_mib": 1024,
        "memory_max_mib": 1024,
        "wait_seconds": 120,
        "create_timeout_seconds": 120,
    },
}


async def test_a_sandbox_is_ordered_with_no_network_a_lease_and_its_limits(service, rig, monkeypatch):
    monkeypatch.setenv("E2B_DEBUG", "true")
    service.refusing["start"] = 400
    spec = rig.granted(image="tools", resources=Resources(memory=1_100_000_000, cpus=2.5), env={"GRANTED": "yes"})
    with pytest.raises(SandboxError, match="cannot start at"):
        await rig.sandbox(replace(spec, session="s1"))
    assert service.sent("create") == [_ORDERED[service.name]]
    assert len(service.sent("delete")) == 1


async def test_commands_and_files_cross_the_pipe_and_closing_deletes_the_sandbox(service, rig, as_root, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "of-this-machine")
    spec = rig.granted(resources=Resources(memory=2 << 30), env={"GRANTED": "yes"})
    sandbox = await rig.sandbox(spec)
    noise = random.Random(0).randbytes(600_000)
    await sandbox.write("noise", noise)
    assert await output(sandbox, "cat calc.py; cp noise copy") == "VALUE = 1\n"
    assert await sandbox.read("copy", limit=len(noise)) == noise
    await sandbox.pull()
    assert (spec.files / "copy").read_bytes() == noise

    assert await output(sandbox, "env | grep -E 'TOKEN|KEY|GRANTED|IMAGE' | sort") == "FROM_IMAGE=kept\nGRANTED=yes\n"
    guards = "id -u; echo $PPID; grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/self/status | cut -f2"
    assert (await output(sandbox, guards)).split() == ["65534", "1", "0" * 16, "1", "2"]
    machines, own = (await output(sandbox, "echo $MACHINES_NETWORK; readlink /proc/self/ns/net")).split()
    assert machines != own
    title = rig.backend.vendor.title
    assert sandbox.enforced[0] == Enforcement("memory", "1 GiB", f"{title}, as the machine's size")

    assert service.sent("delete") == []
    await sandbox.close()
    assert len(service.sent("delete")) == 1
    bodies = json.dumps([each.body for each in service.seen])
    assert KEY not in bodies and "of-this-machine" not in bodies
    # A request to the machine may be read by whatever runs there.
    assert {each.deed for each in service.seen if KEY in str(each.headers)}.isdisjoint({"start", "write", "logs"})


async def test_a_write_that_fails_ends_the_sandbox_and_is_never_sent_again(service, rig, as_root):
    sandbox = await rig.sandbox()
    service.refusing["write"], before = 500, len(service.sent("write"))
    with pytest.raises(SandboxError, match="has ended"):
        await output(sandbox, "true")
    assert (len(service.sent("write")) - before, len(service.sent("delete"))) == (1, 1)


async def test_an_image_without_python_is_named(service, rig, as_root):
    service.path = "/nowhere"
    with pytest.raises(SandboxError, match="The image 'bare' has no python3"):
        await rig.sandbox(rig.granted(image="bare"))
    assert len(service.sent("delete")) == 1


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"offline": False}, "does not confirm that the sandbox is cut off"),
        ({"memory_mib": 2048}, "did not hold the sandbox to the `memory` limit"),
        ({"cpus": 3}, "did not hold the sandbox to the `cpus` limit"),
    ],
)
async def test_a_sandbox_that_is_not_as_ordered_is_deleted_before_it_gets_anything(service, rig, fault, words):
    vars(service).update(fault)
    with pytest.raises(SandboxError, match=words):
        await rig.sandbox(rig.granted(resources=Resources(memory=1 << 30, cpus=2)))
    assert (service.sent("start"), len(service.sent("delete"))) == ([], 1)


async def test_a_start_that_is_cancelled_deletes_what_the_vendor_then_makes(service, rig):
    service.held["create"] = answer = asyncio.Event()
    starting = asyncio.create_task(rig.sandbox())
    await until(lambda: service.sent("create"))
    starting.cancel()
    await asyncio.sleep(0)
    answer.set()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert (service.sent("start"), len(service.sent("delete"))) == ([], 1)


async def test_the_lease_is_renewed_also_after_a_renewal_has_failed(service, rig, monkeypatch):
    monkeypatch.setattr(vm_lease, "RENEWAL_SECONDS", 0.01)
    service.refusing |= {"renew": 400, "start": 400}
    service.held["start"] = answer = asyncio.Event()
    starting = asyncio.create_task(rig.sandbox())
    await until(lambda: len(service.sent("renew")) >= 2)
    answer.set()
    with pytest.raises(SandboxError):
        await starting
    assert service.sent("renew")[1] == {"e2b": {"timeout": 300}, "daytona": {"timeout_seconds": 300}}[service.name]


async def test_a_deletion_that_fails_is_told_and_hides_no_other_error(service, rig, caplog):
    service.offline, service.refusing["delete"] = False, 403
    with pytest.raises(SandboxError, match="does not confirm"):
        await rig.sandbox()
    assert "did not delete a sandbox" in caplog.text and KEY not in caplog.text


async def test_a_refused_key_is_named_and_never_shown(service, rig):
    variable = f"{service.name.upper()}_API_KEY"
    assert [finding.ok for finding in await rig.backend.diagnose()] == [True] * 3
    service.refusing |= {"create": 401, "list": 401}
    with pytest.raises(SandboxError, match=rf"did not make a sandbox.*not for \${variable}.*\nCheck {variable}"):
        await rig.sandbox()
    (finding,) = await rig.backend.diagnose()
    assert not finding.ok and variable in finding.fix and KEY not in finding.detail


async def test_what_cannot_be_enforced_is_refused_before_any_request(service, rig, tmp_path):
    (tmp_path / "data").mkdir()
    for grants, words in (
        ({"mounts": (Mount(str(tmp_path / "data"), "/mnt/data", writable=False),)}, "cannot mount"),
        ({"oci_runtime": "runsc"}, "Remove `oci_runtime`"),
        ({"resources": Resources(processes=100)}, "cannot enforce the `processes` limit"),
        ({"resources": Resources(cpus=0.5)}, "Set `cpus` to 1 or more"),
        ({"resources": Resources(memory=100 << 20)}, "Set 128MiB or more"),
    ):
        with pytest.raises(SandboxError, match=words):
            await rig.sandbox(rig.granted(**grants))
    assert service.seen == []


async def test_a_missing_key_or_extra_is_named_with_its_fix(service, rig, monkeypatch):
    variable = f"{service.name.upper()}_API_KEY"
    monkeypatch.setenv(variable, "two\nlines")
    with pytest.raises(SandboxError, match=f"{variable} holds a character"):
        await rig.sandbox()
    monkeypatch.delenv(variable)
    with pytest.raises(SandboxError, match=f"needs an API key.*\nSet {variable}"):
        await rig.sandbox()
    monkeypatch.setitem(sys.modules, service.name, None)
    assert [finding.fix for finding in await rig.backend.diagnose()] == [
        f"Run: {sys.executable} -m pip install 'tackroom[{service.name}]'"
    ]
    assert service.seen == []


@only_daytona
async def test_a_sandbox_that_fails_to_boot_is_deleted(service, rig):
    service.status = "failed"
    with pytest.raises(SandboxError, match="did not make a sandbox"):
        await rig.sandbox()
    assert len(service.sent("delete")) == 1


@only_daytona
async def test_output_with_a_hole_in_it_is_not_used(service, rig, as_root):
    service.dropping = True
    with pytest.raises(SandboxError, match="dropped some of its output"):
        await rig.sandbox()


@only_daytona
async def test_an_address_that_the_sdk_would_ignore_is_refused(service, monkeypatch):
    monkeypatch.setenv("DAYTONA_API_URL", service.url)
    monkeypatch.delenv("DAYTONA_V2_API_URL")
    # This only makes a client, so even without the refusal nothing is sent.
    with pytest.raises(SandboxError, match="ignores DAYTONA_API_URL"):
        await backend_named("daytona").vendor.machine()
