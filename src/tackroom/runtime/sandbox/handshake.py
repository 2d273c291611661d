"""Starting the supervisor in a sandbox: its code goes down the pipe, and then its settings.

The same loader starts a container's file sync agent.

Each module goes as source and as bytecode. Compiling would slow each start, so a Python of the host's own version takes
the bytecode. A module is loaded when it is first imported, so a feature that is not used costs nothing.
"""

import functools
import hashlib
import marshal
import os
import pkgutil
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from tackroom.core.backend import SandboxBackend, SandboxSpec
from tackroom.core.egress import EGRESS_DIRECTORY, EgressListener
from tackroom.runtime import supervisor
from tackroom.runtime.egress.clients import with_proxy
from tackroom.runtime.sandbox import default_limits

# Python 3.8 reads no later form.
_MARSHAL_VERSION = 4

_LOADER = """\
import marshal, sys
size, text = int(sys.argv[1]), b""
with open(0, "rb", buffering=0, closefd=False) as pipe:
    while len(text) < size:
        text += pipe.read(size - len(text)) or sys.exit(1)
version, modules, entry = marshal.loads(text)
class Importer:
    def find_spec(self, name, *_):
        return type(sys.__spec__)(name, self, is_package="." not in name) if name in modules else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        source, code = modules[module.__name__]
        same = version == (sys.implementation.cache_tag, sys.hexversion)
        exec(marshal.loads(code) if same else compile(source, module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Importer())
__import__(entry, fromlist=["main"]).main()
"""


def arguments() -> tuple[str, ...]:
    """The arguments for the sandbox's Python, which then expects `program` on its input."""
    return ("-I", "-S", "-B", "-X", "utf8", *loader_arguments(program()))


def program() -> bytes:
    """The supervisor's code."""
    return packed(supervisor, "main")


def loader_arguments(code: bytes) -> tuple[str, ...]:
    """The arguments that make a Python read `packed` code from its input, and run it.

    The code's own arguments start at `argv[2]`.
    """
    return ("-c", _LOADER, str(len(code)))


@functools.cache
def packed(package: ModuleType, entry: str) -> bytes:
    """Serialise a package's modules, under the last part of its name. The loader calls `main` in the module `entry`."""
    short_name = package.__name__.rpartition(".")[2]
    names = ["", *(f".{module.name}" for module in pkgutil.iter_modules(package.__path__))]
    modules = {short_name + name: _source_and_code(package.__name__ + name) for name in names}
    version = (sys.implementation.cache_tag, sys.hexversion)
    return marshal.dumps((version, modules, f"{short_name}.{entry}"), _MARSHAL_VERSION)


def _source_and_code(name: str) -> tuple[str | None, bytes]:
    spec = find_spec(name)
    assert spec and isinstance(spec.loader, SourceFileLoader)
    return spec.loader.get_source(name), marshal.dumps(spec.loader.get_code(name))


def initial_settings(
    backend: SandboxBackend,
    spec: SandboxSpec,
    environment: Mapping[str, str],
    ignore: str,
    egress: EgressListener | None,
) -> dict[str, Any]:
    """The first request to a supervisor, which configures it. `environment` is the backend's."""
    resources = spec.grants.resources
    return {
        "op": "hello",
        "root": backend.root(spec),
        "environment": with_proxy({**environment, **spec.grants.env}, egress.environment if egress else {}),
        "ignore": ignore,
        "socket_for_mount": spec.overlay.socket_for_mount() if spec.overlay else None,
        "ports": spec.door_ports or (),
        # A mount may hold a larger file that the agent is meant to add to.
        "largest_file": None if any(mount.writable for mount in spec.grants.mounts) else resources.disk,
        "disk": None if "disk" in resources.lifted else _disk(backend, spec, environment),
    }


def _disk(backend: SandboxBackend, spec: SandboxSpec, environment: Mapping[str, str]) -> dict[str, Any]:
    # A backend that names a temporary directory shares the usual ones with others.
    temporary = (
        [environment["TMPDIR"]] if "TMPDIR" in environment else ["/tmp", "/var/tmp", "/dev/shm", EGRESS_DIRECTORY]
    )
    return {
        "limit": spec.grants.resources.disk,
        "reserve_share": default_limits.RESERVE_SHARE,
        "largest_reserve": default_limits.LARGEST_RESERVE,
        "allowance": default_limits.ALLOWANCE,
        "places": list(dict.fromkeys([backend.root(spec), environment.get("HOME", "/tmp"), *temporary])),
        "foreign": [os.path.normpath(mount.target) for mount in spec.grants.mounts],
        "since": _first_start(spec) if backend.shows_host else None,
    }


def _first_start(spec: SandboxSpec) -> float:
    """When the sandbox first started.

    It is kept in a file's date, so that what was written before a restart still counts against the disk limit.
    """
    mark = spec.state / f"began-{hashlib.sha256(repr(spec.layers).encode()).hexdigest()[:16]}"
    if not mark.exists():
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return mark.stat().st_mtime
