"""The kinds of sandbox, by name. None ever stands in for another."""

from tackroom.core.backend import SandboxBackend
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.runtime.bwrap import Bubblewrap
from tackroom.runtime.unconfined import Unconfined

_BACKENDS: dict[str, SandboxBackend] = {"bwrap": Bubblewrap(), "none": Unconfined()}


def backend_named(name: str) -> SandboxBackend:
    if name not in _BACKENDS:
        raise UsageError(f"There is no sandbox called '{name}'. {did_you_mean(name, _BACKENDS)}")
    return _BACKENDS[name]
