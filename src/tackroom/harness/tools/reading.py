"""`read` and `search`."""

from typing import Annotated

from pydantic import Field

from tackroom.core.harness import RESULTS_FOLDER
from tackroom.core.sandbox import SandboxHandle, SandboxRefusal
from tackroom.core.tool import CallContext, Intent, ToolResult
from tackroom.harness.images import MAX_FILE_BYTES, SUFFIXES, image_of
from tackroom.harness.tools.base import (
    FILE_BYTES,
    LINE_CHARACTERS,
    BuiltIn,
    Unable,
    clipped,
    numbered,
    room_in,
    sandbox_of,
    split_lines,
)

MAX_ENTRIES = 300
MAX_MATCHES = 100


async def read(
    context: CallContext, path: str, offset: Annotated[int, Field(ge=0)] = 1, limit: Annotated[int, Field(ge=1)] = 500
) -> ToolResult:
    """Read a text file, with each line after its number and a tab, or an image, or list a folder.

    Args:
        offset: The first line to show.
        limit: How many lines.
    """
    sandbox = sandbox_of(context)
    named_as_image = path.lower().endswith(SUFFIXES)
    try:
        data = await read_file(sandbox, path, image=named_as_image)
    except SandboxRefusal as refusal:
        if refusal.code != "EISDIR":
            raise
        entries = await sandbox.list(path)
        more = [f"[{len(entries) - MAX_ENTRIES} more entries]"] if len(entries) > MAX_ENTRIES else []
        return ToolResult("\n".join([*entries[:MAX_ENTRIES], *more]) or "[empty folder]")
    if named_as_image or b"\0" in data:
        try:
            return ToolResult(f"The image {path}.", images=(image_of(data),))
        except ValueError as error:
            what = f"cannot be shown, as {error}" if named_as_image else "is not UTF-8 text"
            raise Unable(f"{path} {what} ({len(data)} bytes). Inspect or convert it with a shell command.") from None
    lines, first = split_lines(data), max(offset, 1)
    if path.startswith(RESULTS_FOLDER):
        # A result may be one long line of JSON, and there is no other copy of it to look at.
        step = LINE_CHARACTERS
        lines = [line[at : at + step] for line in lines for at in range(0, len(line) or 1, step)]
    if not lines:
        return ToolResult("[empty file]")
    if first > len(lines):
        raise Unable(f"{path} has only {len(lines)} lines.")
    shown = numbered(lines[first - 1 : first - 1 + limit], first, room_in(context))
    if (last := first + len(shown) - 1) < len(lines):
        shown.append(f"[Lines {first}-{last} of {len(lines)}. Go on with offset={last + 1}.]")
    return ToolResult("\n".join(shown))


async def read_file(sandbox: SandboxHandle, path: str, *, image: bool = False) -> bytes:
    limit, way = (MAX_FILE_BYTES, "to make a smaller copy") if image else (FILE_BYTES, "such as sed, on a part of it")
    try:
        return await sandbox.read(path, limit=limit)
    except SandboxRefusal as refusal:
        advice = {
            "ENOENT": f"There is no file {path}. Paths start at the project's root; read a folder to list it.",
            "EFBIG": f"{path} is over {limit // 2**20} MiB. Use a shell command, {way}.",
        }
        raise SandboxRefusal(refusal.code, advice.get(refusal.code, str(refusal))) from None


async def search(context: CallContext, pattern: str, path: str = ".", glob: str | None = None) -> ToolResult:
    """Find lines that match a regular expression, in files that git does not ignore.

    Args:
        glob: Only files like this, such as *.py
    """
    found = await sandbox_of(context).search(pattern, path=path, glob=glob, limit=MAX_MATCHES)
    rows, room, truncated = [], room_in(context), found.truncated
    for match in (match for match in found.matches if not context.hidden(match.path)):
        row = f"{match.path}:{match.line}:{clipped(match.text)}"
        if (room := room - len(row.encode(errors="replace"))) < 0:
            truncated = True
            break
        rows.append(row)
    if truncated:
        rows.append("[There may be more. Narrow the pattern, the path or the glob.]")
    return ToolResult("\n".join(rows) or "No matches.")


READ = BuiltIn(read, "none", lambda arguments: Intent(reads=arguments["path"]))
SEARCH = BuiltIn(search, "none", lambda arguments: Intent(reads=arguments["path"]))
