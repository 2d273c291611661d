"""Why bubblewrap did not start, and the narrowest change that lets it."""

import os
from pathlib import Path

from tackroom.core.backend import Finding
from tackroom.core.frozen import frozen
from tackroom.runtime.host import GET_ONE_ELSEWHERE

_NEWER = (
    "Install bubblewrap 0.11 or later. If your distribution's updates have none, run `micromamba create -y -p ~/.bwrap "
    "-c conda-forge bubblewrap && export TACKROOM_BWRAP=~/.bwrap/bin/bwrap` (conda takes the same arguments), "
    "or use `--sandbox docker`."
)
_INSTALLERS = {
    "debian": "sudo apt-get install bubblewrap",
    "fedora": "sudo dnf install bubblewrap",
    "arch": "sudo pacman -S bubblewrap",
    "suse": "sudo zypper install bubblewrap",
    "alpine": "sudo apk add bubblewrap",
}
_NAMESPACE_REFUSALS = ("namespace", "uid map", "gid map", "RTM_NEW", "make / slave", "pivot_root", "mount tmpfs")


@frozen
class HostFacts:
    """The facts about this machine that tell apart the causes for which bubblewrap prints the same error."""

    kernel: str = "Linux"
    release: str = ""
    distribution: str = ""
    in_container: bool = False
    apparmor_restricts: bool = False
    disabling_sysctl: str | None = None

    @classmethod
    def here(cls) -> "HostFacts":
        switches = {
            "kernel.unprivileged_userns_clone=1": "/proc/sys/kernel/unprivileged_userns_clone",
            "user.max_user_namespaces=15000": "/proc/sys/user/max_user_namespaces",
        }
        marks = ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io")
        return cls(
            kernel=os.uname().sysname,
            release=os.uname().release,
            distribution=" ".join(line for line in _text("/etc/os-release").splitlines() if line.startswith("ID")),
            in_container=any(map(os.path.exists, marks)),
            apparmor_restricts=_text("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1",
            disabling_sysctl=next((fix for fix, path in switches.items() if _text(path) == "0"), None),
        )


def _text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def missing(named: str | None, machine: HostFacts) -> Finding:
    if machine.kernel != "Linux":
        detail = f"bubblewrap needs Linux, and this is {machine.kernel}."
        return Finding("bubblewrap", False, detail, GET_ONE_ELSEWHERE)
    if named:
        detail = f"TACKROOM_BWRAP names {named}, which is not a program that can be run."
        return Finding("bubblewrap", False, detail, "Set it to the path of `bwrap`, or unset it.")
    command = next((command for family, command in _INSTALLERS.items() if family in machine.distribution), None)
    fix = f"Run `{command}`." if command else _NEWER
    return Finding("bubblewrap", False, "bubblewrap is not installed: there is no `bwrap` on PATH.", fix)


def explain(output: str, program: str, machine: HostFacts) -> Finding:
    detail, fix = _cause(output, program, machine)
    return Finding("sandbox", False, f"{detail} ({output.splitlines()[-1]})" if output else detail, fix)


def _cause(output: str, program: str, machine: HostFacts) -> tuple[str, str]:
    """The cause of a failed start and its fix, from what bubblewrap printed."""
    if "Unknown option" in output:
        purpose = " for overlays, which show dependency directories such as .venv" if "overlay" in output else ""
        return f"{program} is too old{purpose}.", _NEWER
    if "SECCOMP" in output:
        return "The kernel refused a seccomp filter.", "Use a kernel that was built with CONFIG_SECCOMP_FILTER."
    if "mount proc" in output:
        return (
            "A new /proc cannot be mounted, because parts of the present one are covered, as in most containers.",
            "Start the container with `--security-opt systempaths=unconfined` (Docker) or "
            "`--security-opt unmask=/proc/*` (Podman).",
        )
    if "overlay" in output:
        return (
            "The kernel refused an overlay, which shows a large project or a dependency directory such as .venv.",
            "Use Linux 5.11 or later, and put TACKROOM_HOME on a local disk: in a container, on a volume.",
        )
    if machine.release.endswith("-Microsoft"):
        return "WSL 1 has no namespaces.", "In Windows, run `wsl --set-version DISTRIBUTION 2`."
    if any(phrase in output for phrase in _NAMESPACE_REFUSALS):
        if machine.in_container:
            return (
                "This is a container, and its profile forbids new namespaces.",
                "Start it with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
                "--security-opt systempaths=unconfined`. It does not need `--privileged`.",
            )
        if machine.disabling_sysctl:
            return "User namespaces are switched off.", f"Run `sudo sysctl -w {machine.disabling_sysctl}`."
        if machine.apparmor_restricts:
            profile = f'abi <abi/4.0>, profile tackroom-bwrap "{program}" flags=(unconfined) {{ userns, }}'
            return (
                "AppArmor allows user namespaces only to programs that have a profile.",
                f"Give bubblewrap one: `echo '{profile}' | sudo tee /etc/apparmor.d/tackroom-bwrap && "
                "sudo apparmor_parser -r /etc/apparmor.d/tackroom-bwrap`.",
            )
        return "The kernel refused new namespaces.", "Ask the machine's administrator to allow user namespaces."
    return "bubblewrap failed.", "Run `tackroom doctor` to see whether an empty sandbox starts."


def as_error(finding: Finding) -> str:
    return f"The sandbox cannot start. {finding.detail}\n{finding.fix}"
