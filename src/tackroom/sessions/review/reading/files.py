"""The files of a comparison. Their content is read only when it is asked for, and only by way of one of them."""

import json
import os
import posixpath
from collections.abc import Callable, Sequence
from typing import Literal

from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest
from tackroom.core.util.line_anchors import Side
from tackroom.core.util.patches import Hunk, parse_patch, sections_of
from tackroom.core.workspace import FileChange
from tackroom.runtime.git import diffs
from tackroom.runtime.git.command import Blob, Git
from tackroom.runtime.git.snapshot_store import MAX_READ_BYTES
from tackroom.sessions.review.diff import Comparison
from tackroom.sessions.review.reading.lines import FileLines, split_lines

# By the end of a file's name: its media type, and what its content must begin with.
_IMAGES: dict[str, tuple[str, tuple[bytes, ...]]] = {
    ".png": ("image/png", (b"\x89PNG\r\n\x1a\n",)),
    ".jpg": ("image/jpeg", (b"\xff\xd8\xff",)),
    ".jpeg": ("image/jpeg", (b"\xff\xd8\xff",)),
    ".gif": ("image/gif", (b"GIF87a", b"GIF89a")),
    ".webp": ("image/webp", (b"RIFF",)),
    ".ico": ("image/x-icon", (b"\0\0\1\0",)),
    ".svg": ("image/svg+xml", (b"",)),
}
_GENERATED = (
    *(".lock", ".lockfile", "-lock.json", "-lock.yaml", "npm-shrinkwrap.json", "go.sum"),
    *(".min.js", ".min.css", ".js.map", ".css.map"),
)


@frozen
class ComparedFile:
    """One changed file. `version` differs whenever its diff does.

    Of one that `is_withheld`, the rules deny reading, so only the lines that the change adds may be shown.
    """

    change: FileChange
    raw_paths: tuple[bytes, ...]
    version: str
    blobs: dict[Side, Blob]
    sizes: dict[Side, int]
    is_withheld: bool

    @property
    def path(self) -> str:
        return self.change.path

    @property
    def form(self) -> Literal["text", "binary", "too_large", "same"]:
        if len(self.blobs) == 2 and self.blobs["old"].id == self.blobs["new"].id:
            return "same"
        if max(self.sizes.values()) > MAX_READ_BYTES:
            return "too_large"
        return "binary" if self.change.added is None else "text"

    @property
    def looks_generated(self) -> bool:
        """By its name, it is a lock file or minified."""
        return self.path.endswith(_GENERATED)

    @property
    def may_be_image(self) -> bool:
        is_readable = not self.is_withheld and max(self.sizes.values()) <= MAX_READ_BYTES
        return is_readable and _suffix(self.path) in _IMAGES


def files_of(comparison: Comparison, is_denied: Callable[[str], bool]) -> list[ComparedFile]:
    """In the order of the patch."""
    pairs = diffs.file_pairs(comparison.git, comparison.old, comparison.new, renames=True)
    sizes = comparison.git.sizes(blob.id for pair in pairs for blob in (pair.old, pair.new) if blob)
    files = []
    for pair in pairs:
        sides: dict[Side, Blob | None] = {"old": pair.old, "new": pair.new}
        blobs = {side: blob for side, blob in sides.items() if blob}
        facts = [pair.change.paths, [(side, blob.mode.decode(), blob.id.decode()) for side, blob in blobs.items()]]
        files.append(
            ComparedFile(
                change=pair.change,
                raw_paths=pair.raw_paths,
                version=digest(json.dumps(facts))[:24],
                blobs=blobs,
                sizes={side: sizes.get(blob.id, 0) for side, blob in blobs.items()},
                is_withheld=any(map(is_denied, pair.change.paths)),
            )
        )
    return files


def lines_of(git: Git, files: Sequence[ComparedFile]) -> dict[str, FileLines]:
    """The lines of those of the files that are text, by their versions. It takes three processes for any number."""
    texts = [file for file in files if file.form == "text"]
    contents = git.blobs(blob.id for file in texts for blob in file.blobs.values() if blob.is_file)
    edited = [file for file in texts if sum(blob.is_file for blob in file.blobs.values()) == 2]
    pairs = [(file.blobs["old"].id, file.blobs["new"].id) for file in edited]
    hunks = dict(zip((file.version for file in edited), diffs.hunks_between(git, pairs), strict=True))

    def content(blob: Blob | None) -> bytes:
        if blob is None:
            return b""
        return contents[blob.id] if blob.is_file else b"Subproject commit %s\n" % blob.id

    found = {}
    for file in texts:
        old = content(file.blobs.get("old"))
        new = content(file.blobs.get("new"))
        if file.version not in hunks:
            hunks[file.version] = [Hunk(int(bool(old)), len(split_lines(old)), int(bool(new)), len(split_lines(new)))]
        found[file.version] = FileLines(old, new, hunks[file.version], only_added=file.is_withheld)
    return found


def images_of(git: Git, file: ComparedFile) -> dict[Side, tuple[str, bytes]]:
    """The media type and the content of each side that is an image, both by its name and by its first bytes."""
    if not file.may_be_image:
        return {}
    media_type, starts = _IMAGES[_suffix(file.path)]
    regular = {side: blob.id for side, blob in file.blobs.items() if blob.mode.startswith(b"100")}
    contents = git.blobs(regular.values())
    return {side: (media_type, contents[id]) for side, id in regular.items() if contents[id].startswith(starts)}


def patch_of(comparison: Comparison, files: Sequence[ComparedFile], only: ComparedFile | None = None) -> bytes:
    """The patch of all the comparison's `files`, or of one. A withheld file has only its headers and added lines."""
    trees = (comparison.git, comparison.old, comparison.new)
    paths = list(map(os.fsdecode, only.raw_paths)) if only else []
    patch = diffs.patch(*trees, binary=False, renames=True, paths=paths)
    if only is None and not any(file.is_withheld for file in files):
        return patch
    sections = sections_of(patch.decode(errors="surrogateescape"))
    if only is None:
        parts = list(zip(files, sections, strict=True))
    else:
        # Where a directory takes a file's place, or the reverse, its path names the files in that directory too.
        pairs = zip(diffs.file_pairs(*trees, renames=True, paths=paths), sections, strict=True)
        parts = [(only, section) for pair, section in pairs if set(pair.raw_paths) <= set(only.raw_paths)]
    lines = []
    for file, section in parts:
        if file.is_withheld:
            lines += [line.raw for line in parse_patch(section) if line.kind in ("file", "header", "added")]
        else:
            lines += section
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()
