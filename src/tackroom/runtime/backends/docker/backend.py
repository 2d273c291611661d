"""The backend itself. Its client library is an extra, and is imported only when a container is wanted."""

from collections.abc import Sequence

from tackroom.core.backend import Connection, Finding, SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.util.extras import require
from tackroom.runtime.backends.container.backend import ContainerBackend, finding_of
from tackroom.runtime.backends.container.image import require_image
from tackroom.runtime.sandbox.default_limits import DISK_FINDING
from tackroom.runtime.sandbox.limits import amount

_LIMITS = {"memory": "MemoryLimit", "processes": "PidsLimit", "cpus": "CpuCfsQuota"}


class Docker(ContainerBackend):
    name = "docker"

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        image = require_image(spec.grants, self.name)
        _require_client()
        from tackroom.runtime.backends.docker.container import Container

        return await Container.start(spec, image, arguments)

    async def diagnose(self) -> tuple[Finding, ...]:
        try:
            _require_client()
            return await _findings()
        except SandboxError as error:
            return (finding_of("container engine", error),)


def _require_client() -> None:
    require("The docker sandbox", "docker", "aiodocker", error=SandboxError)


async def _findings() -> tuple[Finding, ...]:
    from tackroom.runtime.backends.docker.address import unreachable
    from tackroom.runtime.backends.docker.engine import FAULTS, DockerEngine, said

    engine = await DockerEngine.connect()
    try:
        details = await engine.details()
        defaults = await engine.default_limits()
    except FAULTS as error:
        raise unreachable(engine.address, said(error)) from None
    finally:
        await engine.client.close()
    options = " ".join(details.get("SecurityOptions") or ())
    filtered = "name=seccomp" in options and "profile=unconfined" not in options
    limits = ", ".join(name for name, key in _LIMITS.items() if details.get(key)) or "none"
    rootless = ", rootless" if "name=rootless" in options else ""
    return (
        Finding(
            "container engine", True, f"{engine.name} {details.get('ServerVersion')} at {engine.address}{rootless}"
        ),
        Finding("container seccomp", True, "The engine's profile applies.")
        if filtered
        else Finding("container seccomp", False, "The engine applies no profile.", "Give it back its default one."),
        Finding("container limits", True, f"The engine offers: {limits}. Each is checked when a sandbox starts."),
        _default_finding("memory", defaults.memory),
        _default_finding("processes", defaults.processes),
        DISK_FINDING,
    )


def _default_finding(limit: str, value: int | None) -> Finding:
    detail = "No default is in force: the engine does not offer this limit."
    if value is not None:
        detail = f"Asked of the engine: {amount(limit, value)} (default)."
    return Finding(f"{limit} limit", True, detail)
