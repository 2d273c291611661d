"""Loading AGENTS.md files into the model's context.

The root's is in the prompt. One in a subdirectory comes with the result of the first call on a file there.
"""

import posixpath
from dataclasses import replace
from pathlib import PurePosixPath

from tackroom.core.errors import UsageError
from tackroom.core.sandbox import SandboxHandle, SandboxRefusal
from tackroom.core.tool import SHOWN, CallContext, ToolResult
from tackroom.core.util.text import decode_text

MAX_BYTES = 256 * 1024


async def read_agents_file(sandbox: SandboxHandle, path: str) -> str:
    """Return the text of an AGENTS.md, or "" if there is none.

    It is read inside the sandbox, so a symlink in its place can show nothing that the agent could not read.
    """
    try:
        return decode_text(await sandbox.read(path, limit=MAX_BYTES)).replace("\r\n", "\n").strip()
    except SandboxRefusal as refusal:
        if refusal.code == "EFBIG":
            raise UsageError(f"{path} is over {MAX_BYTES // 1024} KiB. Shorten it and commit it.") from None
        return ""
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8 and commit it.") from None


async def with_agents_files(result: ToolResult, path: str, context: CallContext) -> ToolResult:
    """Append to a result the AGENTS.md files above `path` that the model has not been shown.

    The nearest file comes last, as it outranks those above it.
    """
    sandbox = context.sandbox
    text = result.text
    keeps = dict(result.keeps)
    assert sandbox
    relative = PurePosixPath(posixpath.relpath(posixpath.join(sandbox.root, path), sandbox.root))
    directories = () if ".." in relative.parts else reversed(relative.parents[:-1])
    for directory in directories:
        file = f"{directory}/AGENTS.md"
        if SHOWN + file in context.kept or context.hidden(file):
            continue
        keeps[SHOWN + file] = ""
        if file == str(relative):
            continue
        try:
            instructions = await read_agents_file(sandbox, file)
        except UsageError as error:
            text += f"\n\n[{error}]"
            continue
        if instructions:
            text += f"\n\n[For files under {directory}/, the project's {file} says:]\n{instructions}"
    return replace(result, text=text, keeps=keeps)
