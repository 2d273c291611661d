"""The Docker backend. Its client library is an extra, and is imported only when a container is wanted."""

from collections.abc import Sequence

from tackroom.core.backend import Connection, Finding, SandboxSpec
from tackroom.runtime.backends.container.backend import BackendError, ContainerBackend, require_extra, require_image
from tackroom.runtime.backends.docker.address import unreachable
from tackroom.runtime.sandbox.default_limits import DISK_FINDING
from tackroom.runtime.sandbox.limits import amount

_LIMITS = {"memory": "MemoryLimit", "processes": "PidsLimit", "cpus": "CpuCfsQuota"}


class Docker(ContainerBackend):
    """The `SandboxBackend` that runs commands in a container."""

    name = "docker"

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        image = require_image(spec.grants, self.name)
        _require_client()
        from tackroom.runtime.backends.docker.container import DockerConnection

        return await DockerConnection.start(spec, image, arguments)

    async def diagnose(self) -> tuple[Finding, ...]:
        try:
            _require_client()
            return await _findings()
        except BackendError as error:
            return (error.as_finding("container engine"),)


def _require_client() -> None:
    require_extra("docker", "docker", "aiodocker")


async def _findings() -> tuple[Finding, ...]:
    from tackroom.runtime.backends.docker.engine import ENGINE_ERRORS, DockerEngine, error_text

    engine = await DockerEngine.connect()
    try:
        details = await engine.details()
        defaults = await engine.default_limits()
    except ENGINE_ERRORS as error:
        raise unreachable(engine.address, error_text(error)) from None
    finally:
        await engine.client.close()
    options = " ".join(details.get("SecurityOptions") or ())
    filtered = "name=seccomp" in options and "profile=unconfined" not in options
    limits = ", ".join(name for name, key in _LIMITS.items() if details.get(key)) or "none"
    rootless = ", rootless" if "name=rootless" in options else ""
    seccomp = Finding("container seccomp", True, "The engine's profile applies.")
    if not filtered:
        seccomp = Finding("container seccomp", False, "The engine applies no profile.", "Give it back its default one.")
    version = details.get("ServerVersion")
    return (
        Finding("container engine", True, f"{engine.name} {version} at {engine.address}{rootless}"),
        seccomp,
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
