"""A change's patch as files of numbered lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tackroom.control.sessions.review import ServedChange
from tackroom.core.util.patches import DiffLine, parse_patch, sections_of
from tackroom.core.workspace import FileChange

# Of a page with all files, and of a page with one.
PAGE_LINES = 5000
FILE_LINES = 50_000
# The rest of a file's header tells what its name and status do not, such as that it is now a program or a link.
_PLAIN_HEADER = (
    *("index ", "--- ", "+++ ", "new file mode 100644", "deleted file mode 100644"),
    *("similarity index ", "rename from ", "rename to "),
)


@dataclass(slots=True)
class FilePatchView:
    """One file's diff. `left_out` counts the lines that the page had no room for. One that is `cut` is incomplete."""

    number: int
    file: FileChange
    lines: list[DiffLine] = field(default_factory=list)
    left_out: int = 0
    cut: bool = False
    needs_review: bool = False


def patches_of(change: ServedChange, only: int | None) -> list[FilePatchView]:
    """The files to show. Edits to tests that need review come first, so that others cannot use up the page's room."""
    sections = _by_path([file.path for file in change.files], change.diff, change.diff_is_whole)
    edits = change.edited_tests
    edited = _by_path(edits.paths, edits.diff, edits.diff_is_whole) if edits else {}
    sections |= edited
    room = PAGE_LINES if only is None else FILE_LINES
    found = []
    for number, file in sorted(enumerate(change.files), key=lambda each: each[1].path not in edited):
        if only in (None, number):
            section, cut = sections[file.path]
            patch = FilePatchView(number, file, cut=cut, needs_review=file.path in edited)
            found.append(patch)
            for line in _shown_lines(section):
                if len(patch.lines) < room:
                    patch.lines.append(line)
                else:
                    patch.left_out += 1
            room -= len(patch.lines)
    return found


def _by_path(paths: Sequence[str], diff: str, is_whole: bool) -> dict[str, tuple[list[str], bool]]:
    """Each file's lines, and whether they are cut. git lists the files in the order of the patch."""
    sections = sections_of(diff)
    return {
        path: (sections[number] if number < len(sections) else [], not is_whole and number >= len(sections) - 1)
        for number, path in enumerate(paths)
    }


def _shown_lines(section: list[str]) -> Iterator[DiffLine]:
    for line in parse_patch(section):
        if line.kind not in ("file", "header"):
            yield line
        elif line.kind == "header" and not line.raw.startswith(_PLAIN_HEADER):
            yield DiffLine("remark", line.raw)
