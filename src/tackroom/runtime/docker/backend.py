"""The backend itself. Its client library is an extra, and is imported only when a container is wanted."""

from collections.abc import Sequence

from tackroom.core.backend import Connection, Finding, SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.extras import require
from tackroom.runtime.container.layout import HISTORY, ROOT

_LIMITS = {"memory": "MemoryLimit", "processes": "PidsLimit", "cpus": "CpuCfsQuota"}


class Docker:
    name = "docker"
    shows_host = False

    def root(self, spec: SandboxSpec) -> str:
        # The checkout's own path could be anything in an image, and nothing of the host's that names it is shown.
        return ROOT

    def history(self, spec: SandboxSpec) -> str:
        return HISTORY

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        if not spec.grants.image:
            raise SandboxError(
                "The docker sandbox needs an image.\n"
                "Name one that has python3 and bash under `runtime` in tackroom.yaml, as in `image: python:3.13`."
            )
        _require_client()
        from tackroom.runtime.docker.container import Container

        return await Container.start(spec, spec.grants.image, arguments)

    async def diagnose(self) -> tuple[Finding, ...]:
        try:
            _require_client()
            return await _findings()
        except SandboxError as error:
            detail, _, fix = str(error).rpartition("\n")
            return (Finding("container engine", False, detail, fix),)


def _require_client() -> None:
    require("The docker sandbox", "docker", "aiodocker", error=SandboxError)


async def _findings() -> tuple[Finding, ...]:
    from tackroom.runtime.docker.address import unreachable
    from tackroom.runtime.docker.engine import FAULTS, Engine, said

    engine = await Engine.connect()
    try:
        details = await engine.details()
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
    )
