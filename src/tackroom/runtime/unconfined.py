"""The backend named `none`: the supervisor runs on the host, in the private clone, with a scrubbed environment.

It keeps an agent from changing the checkout by accident. It confines nothing.
"""

import asyncio
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from tackroom.core.backend import Connection, Finding, SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.runtime import tree
from tackroom.runtime.environment import command_environment, own_python
from tackroom.runtime.process import launch

# The files in which a virtual environment names itself and the project that is installed in it as editable.
_NAMING_THE_CHECKOUT = ("bin/*", *(f"lib/*/site-packages/{name}" for name in ("*.pth", "*.egg-link", "*editable*.py")))


class Unconfined:
    name = "none"
    shows_host = True

    def root(self, spec: SandboxSpec) -> str:
        return str(spec.files)

    def history(self, spec: SandboxSpec) -> str:
        return str(spec.history)

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        if spec.door_ports is not None:
            raise SandboxError(
                "The sandbox `none` cannot enforce network rules or hold secrets, since its commands use this "
                "machine's network directly. Use `--sandbox bwrap` or `docker`, or remove those rules and secrets."
            )
        environment = command_environment(spec, self.root(spec), spec.state / "home")
        environment["TMPDIR"] = str(spec.state / "tmp")
        if (rustup := Path(os.path.expanduser("~/.rustup"))).is_dir():
            environment.setdefault("RUSTUP_HOME", str(rustup))
        try:
            await asyncio.to_thread(_prepare, spec)
            return await launch([str(own_python()), *arguments], environment, _explain)
        except OSError as error:
            raise SandboxError(_explain(str(error))) from None

    async def diagnose(self) -> tuple[Finding, ...]:
        bash = shutil.which("bash")
        return (
            Finding("sandbox", True, "None: commands run on this machine with all of your rights."),
            Finding("bash", True, bash) if bash else Finding("bash", False, "bash is not on PATH.", "Install bash."),
        )


def _explain(said: str) -> str:
    return f"The supervisor cannot start: {said or 'it ended without a word'}.\nRun `tackroom doctor`."


def _prepare(spec: SandboxSpec) -> None:
    for name in ("home", "tmp"):
        (spec.state / name).mkdir(parents=True, exist_ok=True)
    # With no mounts, only a copy keeps the agent's writes from the user's own folder.
    for name in spec.dependencies:
        if tree.make_mount_point(spec.files, name) and not any((spec.files / name).iterdir()):
            draft = spec.state / "copy"
            tree.remove(draft)
            shutil.copytree(spec.project / name, draft, symlinks=True)
            _relocate(draft, os.fsencode(spec.project), os.fsencode(spec.files))
            draft.replace(spec.files / name)


def _relocate(copy: Path, old: bytes, new: bytes) -> None:
    """Without this, tests in the clone would import the checkout's code."""
    for file in {file for pattern in _NAMING_THE_CHECKOUT for file in copy.glob(pattern)}:
        if file.is_file() and not file.is_symlink() and file.stat().st_size < 1 << 20:
            text = file.read_bytes()
            if old in text and b"\0" not in text:
                file.write_bytes(text.replace(old, new))
