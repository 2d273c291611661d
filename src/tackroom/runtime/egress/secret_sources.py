"""Getting a secret's value from its environment variable, its file or its command."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Mapping

from tackroom.core.egress import SecretSource
from tackroom.core.errors import UsageError
from tackroom.core.util.text import decode_text
from tackroom.runtime.host import is_posix

SHORTEST = 4
LONGEST = 16_384
COMMAND_SECONDS = 60


class SecretCommandFailed(UsageError):
    """A secret's command gave no value. `cause` says so without the command, which a sandbox must not see."""

    def __init__(self, cause: str, command: str | None) -> None:
        super().__init__(f"{cause}. Run it yourself to see why: {command}")
        self.cause = cause


async def value_of(source: SecretSource, variables: Mapping[str, str]) -> str:
    if source.env is not None:
        return _checked(source, _from_variable(source.name, source.env, variables))
    if source.file is not None:
        return _checked(source, _from_file(source.name, source.file))
    return _checked(source, await _from_command(source))


def _from_variable(secret: str, variable: str, variables: Mapping[str, str]) -> bytes:
    if variable not in variables:
        raise UsageError(f"The secret {secret} comes from ${variable}, which is not set. Set it.")
    return os.fsencode(variables[variable])


def _from_file(secret: str, path: str) -> bytes:
    try:
        # Opening a FIFO would hold up every session until something wrote to it.
        with open(os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)), "rb") as file:
            return file.read(LONGEST + 1) or b""
    except OSError as error:
        raise UsageError(f"The secret {secret} comes from {path}: {error.strerror}.") from None


async def _from_command(source: SecretSource) -> bytes:
    if not is_posix():
        raise UsageError(f"On Windows, the secret {source.name} cannot come from a command. Use a variable or a file.")
    if not os.path.isdir(source.folder):
        raise UsageError(f"The command of the secret {source.name} runs in {source.folder}, which is gone.")
    # Its output is taken once it has exited, since a helper that it leaves running may hold the pipe for good.
    with subprocess.Popen(
        source.command or "",
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=source.folder,
        start_new_session=True,
    ) as process:
        assert process.stdout
        os.set_blocking(process.stdout.fileno(), False)
        output = b""
        deadline = time.monotonic() + COMMAND_SECONDS
        try:
            while True:
                code = process.poll()
                output += process.stdout.read(LONGEST + 1) or b""
                if code == 0 or len(output) > LONGEST:
                    return output
                if code is not None or time.monotonic() > deadline:
                    break
                await asyncio.sleep(0.01)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    problem = f"took over {COMMAND_SECONDS} seconds" if code is None else f"ended with exit code {code}"
    # What it printed may hold the secret, so none of it is shown.
    raise SecretCommandFailed(f"The command of the secret {source.name} {problem}", source.command)


def _checked(source: SecretSource, data: bytes) -> str:
    value = decode_text(data, errors="replace").strip()
    if len(data) > LONGEST or len(value) < SHORTEST or not value.isprintable() or "\ufffd" in value:
        raise UsageError(
            f"The secret {source.name} must be one line of {SHORTEST} to {LONGEST:,} characters of UTF-8, since it is "
            "sent in a header. Check that its source gives the token alone."
        )
    return value
