"""`write` and `edit`."""

import difflib

from tackroom.core.ids import digest
from tackroom.core.sandbox import SandboxRefusal
from tackroom.core.tool import CallContext, Intent, Preview, ToolResult
from tackroom.harness.tools.base import BuiltIn, Unable, numbered, sandbox_of, split_lines
from tackroom.harness.tools.reading import read_file
from tackroom.harness.tools.replace import replace_text
from tackroom.harness.tools.syntax import syntax_warning

_LINES_AROUND = 2
_LINES_ECHOED = 20


async def write(context: CallContext, path: str, content: str) -> ToolResult:
    """Create a file, or replace all of one. To change a part, use edit."""
    before, after = await _present(context, path), content.encode()
    await sandbox_of(context).write(path, after)
    verb = "Created" if before is None else "Replaced"
    return ToolResult(f"{verb} {path} ({len(split_lines(after))} lines).{syntax_warning(path, before, after)}")


async def edit(context: CallContext, path: str, old: str, new: str, all: bool = False) -> ToolResult:
    """Replace exact text in a file.

    Args:
        old: Text that occurs once, copied exactly, without line numbers.
        all: Replace every occurrence.
    """
    before = await read_file(sandbox_of(context), path)
    after, places = replace_text(path, before, old, new, everywhere=all)
    await sandbox_of(context).write(path, after)
    if len(places) > 1:
        said = f"Replaced {len(places)} occurrences in {path}."
    else:
        first = max(places[0] - _LINES_AROUND, 1)
        last = min(places[0] + new.count("\n") + _LINES_AROUND, first + _LINES_ECHOED)
        said = "\n".join([f"Edited {path}:", *numbered(split_lines(after)[first - 1 : last], first)])
    return ToolResult(said + syntax_warning(path, before, after))


async def _present(context: CallContext, path: str) -> bytes | None:
    try:
        return await read_file(sandbox_of(context), path)
    except SandboxRefusal as refusal:
        return b"" if refusal.code == "EFBIG" else None


async def _preview_write(context: CallContext, path: str, content: str) -> Preview:
    return _preview(path, await _present(context, path), content.encode())


async def _preview_edit(context: CallContext, path: str, old: str, new: str, all: bool) -> Preview:
    before = await _present(context, path)
    try:
        return _preview(path, before, replace_text(path, before or b"", old, new, everywhere=all)[0])
    except Unable:
        return _preview(path, before, before or b"")


def _preview(path: str, before: bytes | None, after: bytes) -> Preview:
    lines = difflib.unified_diff(split_lines(before or b""), split_lines(after), path, path, lineterm="")
    return Preview("\n".join(lines), "absent" if before is None else digest(before))


WRITE = BuiltIn(write, "workspace", lambda arguments: Intent(writes=arguments["path"]), _preview_write)
EDIT = BuiltIn(
    edit, "workspace", lambda arguments: Intent(reads=arguments["path"], writes=arguments["path"]), _preview_edit
)
