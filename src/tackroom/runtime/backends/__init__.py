"""The sandbox backends, looked up by name. None is ever used as a fallback for another."""

import pkgutil

from tackroom.core.backend import SandboxBackend
from tackroom.core.errors import SandboxError, UsageError, did_you_mean
from tackroom.runtime.host import require_posix

ENTRY_POINTS = "tackroom.sandboxes"

_BUILT_IN = {
    "bwrap": "tackroom.runtime.backends.bubblewrap.backend:Bubblewrap",
    "daytona": "tackroom.runtime.backends.hosted.backend:Daytona",
    "docker": "tackroom.runtime.backends.docker.backend:Docker",
    "e2b": "tackroom.runtime.backends.hosted.backend:E2b",
    "kubernetes": "tackroom.runtime.backends.kubernetes.backend:Kubernetes",
    "none": "tackroom.runtime.backends.unconfined:Unconfined",
}
_MEMBERS = [member for member in vars(SandboxBackend) if not member.startswith("_")]


def backend_named(name: str) -> SandboxBackend:
    """A built-in name is never looked up, so no installed package can take the place of `bwrap`."""
    if name not in _BUILT_IN:
        return _installed(name)
    require_posix()
    backend: SandboxBackend = pkgutil.resolve_name(_BUILT_IN[name])()
    return backend


def require_known(name: str) -> None:
    """Check a name in a configuration, which may be meant for another machine."""
    if name not in _BUILT_IN:
        _installed(name)


def _installed(name: str) -> SandboxBackend:
    """Load a backend that a package registers as an entry point."""
    from importlib.metadata import entry_points

    points = entry_points(group=ENTRY_POINTS)
    found = points.select(name=name)
    if not found:
        raise UsageError(f"There is no sandbox called '{name}'. {did_you_mean(name, {*_BUILT_IN, *points.names})}")
    packages = " and ".join(sorted(point.dist.name if point.dist else point.value for point in found))
    if len(found) > 1:
        raise SandboxError(f"The packages {packages} each offer a sandbox called '{name}'. Uninstall all but one.")

    def broken(cause: str) -> SandboxError:
        return SandboxError(f"The sandbox '{name}' of the package {packages} {cause}. Upgrade or reinstall it.")

    try:
        backend: SandboxBackend = found[name].load()()
        missing = [member for member in _MEMBERS if not hasattr(backend, member)]
    except Exception as error:
        raise broken(f"cannot be loaded ({type(error).__name__}: {error})") from error
    if missing:
        raise broken(f"is not a SandboxBackend: it has no {', '.join(missing)}")
    # A session records this name, and is resumed by it.
    if backend.name != name:
        raise broken(f"calls itself '{backend.name}'")
    return backend
