import os

import pytest

from tackroom.core.errors import SandboxError, UsageError
from tackroom.runtime.backends import backend_named
from tackroom.runtime.backends.bubblewrap.diagnosis import HostFacts, explain, missing
from tests.support.repos import make_venv, write_files

REFUSED = "bwrap: No permissions to create new namespace, likely because the kernel does not allow it"


@pytest.mark.parametrize(
    ("said", "machine", "cause", "fix"),
    [
        (
            "bwrap: setting up uid map: Permission denied",
            HostFacts(apparmor_restricts=True),
            "AppArmor",
            '"/bin/bwrap"',
        ),
        ("bwrap: loopback: Failed RTM_NEWADDR: No", HostFacts(apparmor_restricts=True), "AppArmor", "apparmor_parser"),
        (REFUSED, HostFacts(in_container=True, apparmor_restricts=True), "container", "seccomp=unconfined"),
        (REFUSED, HostFacts(release="4.4.0-19041-Microsoft"), "WSL 1", "wsl --set-version"),
        (REFUSED, HostFacts(release="5.15.90.1-microsoft-standard-WSL2"), "kernel refused", "administrator"),
        (REFUSED, HostFacts(disabling_sysctl="user.max_user_namespaces=15000"), "switched off", "sysctl -w user.max"),
        ("bwrap: Can't mount proc on /newroot/proc: No", HostFacts(in_container=True), "/proc", "systempaths"),
        ("bwrap: Unknown option --overlay-src", HostFacts(), "too old for overlays", "0.11"),
        ("bwrap: Can't make overlay mount on /newroot/x: Invalid", HostFacts(), "refused an overlay", "TACKROOM_HOME"),
        ("bwrap: something new", HostFacts(in_container=True), "bubblewrap failed", "tackroom doctor"),
    ],
)
def test_each_known_failure_has_its_own_cause_and_fix(said, machine, cause, fix):
    finding = explain(said, "/bin/bwrap", machine)
    assert (finding.ok, cause in finding.detail, said in finding.detail, fix in finding.fix) == (
        False,
        True,
        True,
        True,
    )


def test_the_way_to_install_is_the_distributions_own():
    assert (
        missing(None, HostFacts(distribution="ID=ubuntu ID_LIKE=debian")).fix
        == "Run `sudo apt-get install bubblewrap`."
    )
    assert missing(None, HostFacts(kernel="Darwin")).detail == "bubblewrap needs Linux, and this is Darwin."


async def test_a_missing_bubblewrap_stops_the_start_and_nothing_stands_in(workspaces, repository):
    os.environ["TACKROOM_BWRAP"] = "/no/such/bwrap"
    workspace = await workspaces.create(repository)
    with pytest.raises(SandboxError, match="TACKROOM_BWRAP names /no/such/bwrap"):
        await workspace.sandbox.run("touch ran", timeout=60, keep=100)
    assert [(found.name, found.ok) for found in await backend_named("bwrap").diagnose()] == [("bubblewrap", False)]
    assert not (workspaces.files() / "ran").exists()


async def test_an_old_bubblewrap_fails_only_where_an_overlay_is_needed(workspaces, repository, tmp_path):
    old = '#!/bin/sh\ncase "$*" in *--overlay-src*) echo "bwrap: Unknown option --overlay-src" >&2; exit 1;; esac\n'
    real = next(found for found in await backend_named("bwrap").diagnose()).detail.split(" at ")[1]
    os.environ["TACKROOM_BWRAP"] = str(write_files(tmp_path, {"bwrap": f'{old}exec {real} "$@"\n'}) / "bwrap")
    await (await workspaces.create(repository)).start()
    make_venv(repository)
    with pytest.raises(SandboxError, match=r"too old for overlays.*\nInstall bubblewrap 0\.11"):
        await (await workspaces.create(repository)).start()
    findings = await backend_named("bwrap").diagnose()
    assert [(found.name, found.ok) for found in findings] == [
        ("bubblewrap", True),
        ("sandbox", True),
        ("overlays", False),
    ]


def test_an_unknown_backend_is_refused_with_the_nearest_name():
    with pytest.raises(UsageError, match="Did you mean 'bwrap'"):
        backend_named("bwarp")
