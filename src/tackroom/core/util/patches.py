"""Taking a git patch apart by file."""

from collections.abc import Collection, Sequence

from tackroom.core.workspace import FileChange


def sections_of(diff: str) -> list[list[str]]:
    """The lines of each file. A line of content starts with a sign or a space, so none can pass for a header.

    A file that became a link, or the reverse, has the same header twice.
    """
    sections: list[list[str]] = []
    for line in diff.removesuffix("\n").split("\n"):
        if line.startswith("diff --git ") and not (sections and sections[-1][0] == line):
            sections.append([])
        if sections:
            sections[-1].append(line)
    return sections


def diff_of(paths: Collection[str], files: Sequence[FileChange], diff: str) -> str:
    """The part of a whole patch that is about `paths`. git lists `files` in its order, so no name is parsed."""
    sections = zip(files, sections_of(diff), strict=True)
    return "".join(f"{line}\n" for file, lines in sections if file.path in paths for line in lines)
