"""Deciding, at each snapshot, which of the agent's edits a git filter would mangle or fail to protect."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from tackroom.core.workspace import PutBackReason, Snapshot
from tackroom.runtime import safe_files
from tackroom.runtime.git import filters
from tackroom.runtime.git.command import Blob
from tackroom.runtime.git.conversion import Converter, converter, filters_named
from tackroom.runtime.git.filters import LFS, Edit, StoredForms
from tackroom.runtime.git.project import Preferences
from tackroom.runtime.git.publish import Publisher

Blobs = Mapping[bytes, Blob | None]
_MAX_ATTRIBUTES_BYTES = 1 << 20


class FilterGuard:
    """Finds the edits that must be undone because of a git filter.

    It asks git nothing until an edit calls for it. Without `may_filter`, only an edit to attributes does.
    """

    def __init__(self, publisher: Publisher, *, may_filter: bool) -> None:
        self._publisher = publisher
        self._store = publisher.store
        self._base = publisher.base
        # None until it is known.
        self._has_filters = None if may_filter else False
        self._stored: StoredForms | None = None

    @cached_property
    def _preferences(self) -> Preferences:
        return Preferences.of_repository(self._publisher.user)

    def encrypting(self, snapshot: Snapshot) -> list[str]:
        """The project's filters that may be there to keep content out of git: all that decode it, but for LFS."""
        names = filters_named(self._store, self._preferences, self._base.snapshot.tree, snapshot.tree)
        return sorted(name for name in names - {LFS} if not filters.has_one_form(self._preferences.settings, name))

    def refused(self, files: Path, last: Snapshot, before: Blobs, after: Blobs) -> dict[bytes, PutBackReason]:
        """The edits to undo, each with its reason.

        `before` and `after` are the paths that have changed since the `last` snapshot.
        """
        attributes = {path: _content(files, path) for path in after if os.path.basename(path) == b".gitattributes"}
        if attributes:
            self._has_filters = True
        if after and self._has_filters is None:
            self._has_filters = bool(filters_named(self._store, self._preferences, self._base.snapshot.tree, last.tree))
        if not after or not self._has_filters:
            return {}
        with converter(self._store, self._publisher.user, self._preferences) as convert:
            if self._stored is None:
                self._stored = convert.stored_forms(self._base)
            stored = self._stored
            refused = self._refused_edits(
                convert, stored, files, last, before=before, after=after, attributes=attributes
            )
            kept = {path: blob for path, blob in after.items() if path not in refused}
            if attributes and not self._all_keep_their_filters(convert, stored, last, kept, attributes=attributes):
                # The attributes go back, so each edit is judged again by those from before.
                refused = self._refused_edits(convert, stored, files, last, before=before, after=after, attributes={})
                refused |= dict.fromkeys(attributes, "attributes")
        return refused

    def _refused_edits(
        self,
        convert: Converter,
        stored: StoredForms,
        files: Path,
        last: Snapshot,
        *,
        before: Blobs,
        after: Blobs,
        attributes: Mapping[bytes, bytes],
    ) -> dict[bytes, PutBackReason]:
        named = convert.filters_in(last.tree, after, attributes)
        edits = {}
        for path, blob in after.items():
            # No filter applies to a link.
            if blob is None or blob.mode in safe_files.REGULAR:
                name = named.get(path)
                is_pointer = name == LFS and filters.is_pointer(safe_files.read_small(files, path) or b"")
                edits[path] = Edit(before[path], blob, name, is_pointer)
        return filters.refusals(edits, stored, filters.names_of_filters(self._preferences.settings, "clean"))

    def _all_keep_their_filters(
        self, convert: Converter, stored: StoredForms, last: Snapshot, changed: Blobs, attributes: Mapping[bytes, bytes]
    ) -> bool:
        """Whether each filtered file still has its filter under the edited attributes.

        An encrypted file that lost its filter would be committed in the clear from the user's own checkout.
        """
        now: Blobs = {**self._store.blobs(last.tree), **changed}
        names = {path: stored.filter_needed(path, blob) for path, blob in now.items() if blob}
        needed = {path: name for path, name in names.items() if name}
        return convert.filters_in(last.tree, needed, attributes) == needed


def _content(files: Path, path: bytes) -> bytes:
    """An attributes file's content. It is empty for one that is gone, or is a link, which git does not follow."""
    entry = safe_files.open_entry(files, path)
    if entry is None:
        return b""
    with entry.content:
        return entry.content.read(_MAX_ATTRIBUTES_BYTES) if entry.mode in safe_files.REGULAR else b""
