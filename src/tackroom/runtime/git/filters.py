"""The user's clean and smudge filters, such as Git LFS and git-crypt.

A commit holds a filtered file's stored form: a pointer, or ciphertext. A checkout holds its working form. The sandbox
gets the working form of LFS files that are on this machine and of the filters that the user grants, and otherwise the
stored form, so nothing is decrypted unasked. What the agent writes is taken for a working form and cleaned on its way
to the branch. An edit to a stored form would be encoded twice, so it is refused.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping

from tackroom.core.frozen import frozen
from tackroom.core.workspace import PutBackReason
from tackroom.runtime.git.command import Blob, Git, join, split

LFS = "lfs"
# For a repository that is nobody's checkout. A file that LFS stored there would never reach the LFS server.
WITHOUT_LFS = {f"filter.{LFS}.{key}": "" for key in ("clean", "smudge", "process", "required")}

MAX_POINTER_BYTES = 1024
_POINTER_START = b"version https://git-lfs.github.com/spec/"
_PLAIN_POINTER = re.compile(rb"version \S+\noid sha256:([0-9a-f]{64})\nsize (\d+)\n")


def names_of_filters(settings: Mapping[str, str], direction: str) -> set[str]:
    """Those of the user's filters that have a command for this direction, which is `clean` or `smudge`."""
    names = set()
    for key, command in settings.items():
        name, _, kind = key.removeprefix("filter.").rpartition(".")
        if key.startswith("filter.") and kind in (direction, "process") and command.strip():
            names.add(name)
    return names


def has_one_form(settings: Mapping[str, str], name: str) -> bool:
    """Whether a filter only tidies on the way in, as nbstripout does, so that what is stored is fit to work on."""
    smudge = settings.get(f"filter.{name}.process") or settings.get(f"filter.{name}.smudge") or "cat"
    return smudge.strip() == "cat" and name in names_of_filters(settings, "clean")


def attributes_of(git: Git, paths: Iterable[bytes], *names: str) -> list[tuple[bytes, bytes, bytes]]:
    """Path, name and value, for each of these attributes that is set."""
    records = split(git.run("check-attr", "-z", "--stdin", *names, data=join(paths)))
    triples = zip(records[::3], records[1::3], records[2::3], strict=True)
    return [triple for triple in triples if triple[2] not in (b"unspecified", b"unset")]


def filters_of(git: Git, paths: Iterable[bytes]) -> dict[bytes, str]:
    """The name of the filter, for each of these paths that has one."""
    return {path: os.fsdecode(name) for path, _, name in attributes_of(git, paths, "filter") if name != b"set"}


def is_pointer(content: bytes) -> bool:
    return content.startswith(_POINTER_START)


def parse_pointer(pointer: bytes) -> tuple[str, int] | None:
    """The id and the size of an LFS object. None where an LFS extension would have to decode it."""
    found = _PLAIN_POINTER.fullmatch(pointer)
    return (found[1].decode(), int(found[2])) if found and is_pointer(pointer) else None


@frozen
class StoredForms:
    """The files of a commit that a filter has encoded."""

    filter_of_blob: dict[bytes, str]
    filter_of_path: dict[bytes, str]
    # What the sandbox got of each.
    given: dict[bytes, Blob]

    def holds(self, blob: Blob | None) -> bool:
        return blob is not None and blob.id in self.filter_of_blob

    def filter_needed(self, path: bytes, blob: Blob) -> str | None:
        """The filter that a file must keep. A file may leave LFS, once it is written anew."""
        if self.holds(blob):
            return self.filter_of_blob[blob.id]
        name = self.filter_of_path.get(path)
        return None if name == LFS and blob != self.given.get(path) else name


@frozen
class Edit:
    """A change to one file, with the filter that applies to its path."""

    before: Blob | None
    # None for a deletion.
    after: Blob | None
    filter: str | None
    # Whether the new content looks like an LFS pointer.
    is_pointer: bool = False


def refusals(edits: Mapping[bytes, Edit], stored: StoredForms, cleaners: Collection[str]) -> dict[bytes, PutBackReason]:
    """The edits that could not land rightly on the branch. A stored form may be moved, copied and deleted."""
    refused: dict[bytes, PutBackReason] = {}
    for path, edit in edits.items():
        if edit.after is None:
            continue
        if stored.holds(edit.after):
            if stored.filter_of_blob[edit.after.id] != edit.filter:
                refused[path] = "stored_form"
        elif stored.holds(edit.before) or stored.holds(stored.given.get(path)) or edit.is_pointer:
            refused[path] = "stored_form"
        elif edit.filter and edit.filter not in cleaners:
            refused[path] = "no_filter"
    # Where a move is refused, the file must come back to where it was.
    not_moved = {edits[path].after for path in refused}
    for path, edit in edits.items():
        if edit.after is None and stored.holds(edit.before) and edit.before in not_moved:
            refused[path] = "stored_form"
    return refused
