"""`write` and `edit`."""

import difflib
from collections.abc import Callable

from tackroom.core.ids import digest
from tackroom.core.sandbox import SandboxRefusal
from tackroom.core.tool import CallContext, Intent, Preview, ToolResult
from tackroom.harness.tools.base import FILE_BYTES, BuiltIn, Unable, numbered, sandbox_of, split_lines
from tackroom.harness.tools.encoding import whole_file
from tackroom.harness.tools.reading import read_file
from tackroom.harness.tools.replace import replace_text
from tackroom.harness.tools.syntax import syntax_warning

_LINES_AROUND = 2
_LINES_ECHOED = 20


async def write(context: CallContext, path: str, content: str) -> ToolResult:
    """Create a file, or replace all of one. To change a part, use edit."""
    sandbox = sandbox_of(context)
    before = await _present(context, path)
    after, notes = whole_file(path, before or b"", content)
    await sandbox.write(path, after)
    verb = "Created" if before is None else "Replaced"
    said = " ".join([f"{verb} {path} ({len(split_lines(after))} lines).", *notes])
    return ToolResult(said + await syntax_warning(sandbox, path, before, after))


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
    return ToolResult(said + await syntax_warning(sandbox_of(context), path, before, after))


async def _present(context: CallContext, path: str) -> bytes | None:
    """None if there is no such file. One that cannot be read is not replaced, as nobody could see what is lost."""
    try:
        return await read_file(sandbox_of(context), path)
    except SandboxRefusal as refusal:
        if refusal.code == "ENOENT":
            return None
        if refusal.code == "EFBIG":
            raise Unable(
                f"{path} is over {FILE_BYTES // 2**20} MiB, which is too large to replace unseen. Nothing was changed. "
                "Change it with a shell command. To discard it, delete it first."
            ) from None
        raise


async def _preview_write(context: CallContext, path: str, content: str) -> Preview:
    return await _preview(context, path, lambda before: whole_file(path, before, content)[0])


async def _preview_edit(context: CallContext, path: str, old: str, new: str, all: bool) -> Preview:
    return await _preview(context, path, lambda before: replace_text(path, before, old, new, everywhere=all)[0])


async def _preview(context: CallContext, path: str, change: Callable[[bytes], bytes]) -> Preview:
    """A call that will be refused changes nothing, so its diff is empty."""
    try:
        before = await _present(context, path)
    except (Unable, SandboxRefusal):
        return Preview("", "unreadable")
    target = "absent" if before is None else digest(before)
    before = before or b""
    try:
        after = change(before)
    except Unable:
        after = before
    lines = difflib.unified_diff(split_lines(before), split_lines(after), path, path, lineterm="")
    return Preview("\n".join(lines), target)


WRITE = BuiltIn(write, "workspace", lambda arguments: Intent(writes=arguments["path"]), _preview_write)
EDIT = BuiltIn(
    edit, "workspace", lambda arguments: Intent(reads=arguments["path"], writes=arguments["path"]), _preview_edit
)
