"""Where a sandbox's group goes under cgroup v2, on plain files that stand in for the kernel's.

`scripts/systemd-vm` tries the same places on a real kernel, with a real systemd.
"""

import os

import pytest

from tackroom.core.grants import Resources
from tackroom.runtime.sandbox import delegation, systemd_scope
from tackroom.runtime.sandbox.cgroups import LEAF, CgroupParent
from tests.support.environment import require

SERVICE = "system.slice/agents.service"
SESSION = "user.slice/user-0.slice/session-1.scope"
LIMITS = [
    {"memory_max": "1000000\n"},
    {"memory_swap_max": "0\n"},
    {"cpu_max": "50000 100000\n"},
    {"cpuset_cpus": "0-1\n"},
    {"io_max": "8:0 rbps=max wbps=1000000 riops=max wiops=max\n"},
]


@pytest.fixture
def group(tmp_path):
    """Makes a group and those above it. A keyword names a control file, with `_` for its dot."""
    root = tmp_path / "cgroup"

    def make(path=".", *, delegated=False, **files):
        directory = root / path
        directory.mkdir(parents=True, exist_ok=True)
        for each in (directory, *directory.parents):
            if each.is_relative_to(root) and not (each / "cgroup.controllers").exists():
                (each / "cgroup.controllers").write_text("cpu memory pids\n")
        for name, text in files.items():
            (directory / name.replace("_", ".")).write_text(text)
        if delegated:
            try:
                os.setxattr(directory, "user.delegate", b"1")
            except OSError:
                require(False, "a temporary directory with extended attributes")
        return directory

    return make


@pytest.fixture
def systemd_run(tmp_path):
    """A file of that name on PATH. It is never run."""
    (tmp_path / "systemd-run").touch(mode=0o755)
    os.environ["PATH"] = str(tmp_path)


def test_a_delegated_service_is_divided_from_its_own_group_its_leaf_or_its_subgroup(group):
    service = group(SERVICE, delegated=True)
    for own in (service, group(f"{SERVICE}/{LEAF}"), group(f"{SERVICE}/main", pids_max="max\n", cpuset_cpus="\n")):
        assert delegation.delegated_group(own) == service
    assert delegation.parent_for("memory", CgroupParent(service, 2)) == CgroupParent(service, 2)
    assert (service / "cgroup.subtree_control").read_text() == "+memory"


@pytest.mark.parametrize("limit", [*LIMITS, {"pids_max": "100\n"}])
def test_sandboxes_stay_under_a_subgroup_that_has_a_limit(group, limit):
    group(SERVICE, delegated=True)
    own = group(f"{SERVICE}/small", **limit)
    assert delegation.delegated_group(own) == own


def test_a_containers_root_is_divided_and_a_machines_is_not(group):
    assert delegation.delegated_group(group()) is None
    assert delegation.delegated_group(group("sshd")) is None
    assert delegation.delegated_group(group(cgroup_type="domain\n")) == group()


@pytest.mark.parametrize("path", [SERVICE, SESSION, "user.slice/user@7.service/app.slice/terminal.scope"])
def test_a_unit_that_is_not_delegated_is_left_as_it_is_whatever_lies_above(group, path):
    group(cgroup_type="domain\n")
    group("user.slice/user@7.service", delegated=True)
    own = group(path, cgroup_procs="1\n")
    assert delegation.parent_for("memory", CgroupParent(own, 2)) is None
    assert sorted(file.name for file in own.iterdir()) == ["cgroup.controllers", "cgroup.procs"]


def test_no_controller_is_enabled_while_a_process_stays_in_the_group(group):
    own = CgroupParent(group(SERVICE, delegated=True, cgroup_procs="1\n"), 2)
    assert delegation.parent_for("pids", own) is None
    assert not (own.directory / "cgroup.subtree_control").exists()
    assert "holds processes that tackroom may not move" in delegation.obstacle("pids", own)


def test_each_obstacle_names_its_own_fix(group):
    def told(controller, own):
        return delegation.obstacle(controller, CgroupParent(own, 2))

    assert "Start tackroom in a group that its user owns" in told("cpu", group("sshd"))
    assert "does not delegate agents.service" in told("cpu", group(SERVICE))
    service = group(SERVICE, delegated=True, cgroup_controllers="memory pids\n")
    assert "Add it to `Delegate=` of agents.service" in told("cpu", service)
    group(cgroup_controllers="cpu pids\n")
    assert "has no memory controller" in told("memory", service)
    assert ("as root" in delegation.obstacle("cpu", CgroupParent(service, 1))) == (os.geteuid() != 0)


def test_roots_scope_comes_from_the_system_and_stays_in_its_slice(group, systemd_run):
    group("user.slice/user-0.slice", memory_max="1000000\n")
    command = systemd_scope.command_for(group(SESSION), 0)
    assert ("--user" in command, command[-1]) == (False, "--slice=user-0.slice")


@pytest.mark.parametrize("limit", LIMITS)
def test_no_scope_takes_a_sandbox_out_from_under_a_limit(group, systemd_run, limit):
    with pytest.raises(systemd_scope.NoScope, match=r"agents\.service has a limit.*`Delegate=yes`"):
        systemd_scope.command_for(group(SERVICE, **limit), 0)


def test_a_user_is_not_sent_to_another_users_manager(group, systemd_run, tmp_path):
    (tmp_path / "runtime/systemd/private").mkdir(parents=True)
    os.environ["XDG_RUNTIME_DIR"] = str(tmp_path / "runtime")
    other = os.getuid() + 1
    with pytest.raises(systemd_scope.NoScope, match="not through su or sudo"):
        systemd_scope.command_for(group(SESSION), other)
    with pytest.raises(systemd_scope.NoScope, match="give it `Delegate=yes`"):
        systemd_scope.command_for(group(SERVICE), other)


def test_a_lifted_limit_on_processes_is_not_replaced_by_systemds_default():
    prefix = systemd_scope.Scopes((), ("memory",)).prefix(["memory"], Resources(memory=1 << 30), may_swap=True)
    assert prefix[:2] == ["--property=TasksMax=infinity", "--property=MemoryMax=1073741824"]
