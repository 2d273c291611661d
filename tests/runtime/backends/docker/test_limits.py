import pytest

from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Grants, Mount, Resources
from tackroom.runtime.backends.docker.container import in_force

_BARE = {"capabilities": False}
_KEPT = {"Memory": 1 << 30, "PidsLimit": 50, "CpuQuota": 200_000}


@pytest.mark.parametrize("seen", [None, 1 << 40])
@pytest.mark.parametrize(("name", "asked"), [("memory", 1 << 30), ("processes", 50), ("cpus", 2.0)])
def test_a_limit_that_the_engine_took_and_the_kernel_does_not_hold_is_an_error(name, asked, seen):
    with pytest.raises(SandboxError, match=f"does not enforce the `{name}` limit"):
        in_force(Grants(resources=Resources(**{name: asked})), "Podman", _BARE | {name: seen}, _KEPT, Resources())


def test_under_a_runtime_with_its_own_kernel_the_engine_vouches_for_memory_but_not_for_processes():
    assert in_force(
        Grants(resources=Resources(memory=1 << 30), oci_runtime="runsc"), "Docker", _BARE, _KEPT, Resources()
    ) == (
        Enforcement("memory", "1 GiB", "Docker"),
        Enforcement("capabilities", "none", "Docker"),
        Enforcement("runtime", "runsc", "Docker"),
    )
    with pytest.raises(SandboxError, match="`processes`"):
        in_force(Grants(resources=Resources(processes=50), oci_runtime="runsc"), "Docker", _BARE, _KEPT, Resources())


def test_a_default_that_the_kernel_does_not_hold_is_left_out():
    defaults = Resources(memory=1 << 30, processes=4096)
    assert in_force(Grants(), "Podman", _BARE | {"processes": 4099}, _KEPT, defaults) == (
        Enforcement("processes", "4096 (default)", "Podman"),
        Enforcement("capabilities", "none", "Podman"),
    )


@pytest.mark.parametrize("lifted", [(), ("memory", "processes")])
async def test_a_container_has_default_limits_unless_they_are_lifted(rig, engine, lifted):
    sandbox = await rig.sandbox(rig.granted(resources=Resources(lifted=lifted)))
    files = "/sys/fs/cgroup/{memory.max,memory/memory.limit_in_bytes,pids.max,pids/pids.max}"
    memory, processes = (await sandbox.run(f"cat {files} 2>/dev/null", timeout=60, keep=99)).output.head.split()
    defaults = await engine.default_limits()
    named = [each.name for each in sandbox.enforced if each.value.endswith("(default)")]
    if lifted:
        assert (named, processes) == (["disk"], "max")
        assert memory == "max" or int(memory) > 1 << 60
    else:
        assert named == ["memory", "processes", "disk"]
        assert (int(memory), int(processes)) == (defaults.memory, defaults.processes + 3)


def test_a_container_that_kept_a_capability_is_refused():
    with pytest.raises(SandboxError, match="left the container with capabilities"):
        in_force(Grants(), "Docker", {"capabilities": True}, {}, Resources())


def test_a_kernel_on_which_a_timeout_would_miss_processes_is_refused():
    with pytest.raises(SandboxError, match="Use a newer gVisor"):
        in_force(Grants(), "Docker", _BARE | {"reaps": False}, {}, Resources())


def test_gvisor_gets_no_read_only_mount():
    seen = _BARE | {"gvisor": True}
    assert in_force(Grants(mounts=(Mount("/data", "/mnt/data", writable=True),)), "Docker", seen, {}, Resources())
    with pytest.raises(SandboxError, match="could empty the files of a read-only mount"):
        in_force(Grants(mounts=(Mount("/data", "/mnt/data"),)), "Docker", seen, {}, Resources())
