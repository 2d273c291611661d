"""Deciding, at each snapshot, which of the agent's edits a git filter would mangle or fail to protect."""

from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from tackroom.core.workspace import PutBackReason, Snapshot
from tackroom.runtime import filters, tree
from tackroom.runtime.conversion import converter, may_filter
from tackroom.runtime.filters import LFS, Edit, StoredForms
from tackroom.runtime.git import Blob
from tackroom.runtime.project import Preferences
from tackroom.runtime.publish import Publisher


class FilterGuard:
    """It goes by the attributes that the session began with. It asks git nothing until the first edit."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._stored: StoredForms | None = None

    @cached_property
    def _preferences(self) -> Preferences:
        return Preferences.of_repository(self._publisher.user)

    @cached_property
    def _has_filters(self) -> bool:
        return may_filter(self._publisher.store, self._preferences, self._publisher.base.snapshot.tree)

    def encrypted_among(self, snapshot: Snapshot, paths: Collection[bytes]) -> list[bytes]:
        """Any filter but LFS may be there to keep a file's content out of git."""
        with converter(self._publisher.store, self._publisher.user, self._preferences) as convert:
            named = convert.filters_for_delivery(self._publisher.base, snapshot.tree, paths)
        return sorted(path for path, name in named.items() if name != LFS)

    def refused(
        self, files: Path, before: Mapping[bytes, Blob | None], after: Mapping[bytes, Blob | None]
    ) -> dict[bytes, PutBackReason]:
        if not after or not self._has_filters:
            return {}
        base = self._publisher.base
        with converter(self._publisher.store, self._publisher.user, self._preferences) as convert:
            self._stored = self._stored or convert.stored_forms(base)
            named = convert.filters_in(base.snapshot.tree, after)
        edits = {}
        for path, blob in after.items():
            # No filter applies to a link.
            if blob is None or blob.mode in tree.REGULAR:
                name = named.get(path)
                is_pointer = name == LFS and filters.is_pointer(tree.read_small(files, path) or b"")
                edits[path] = Edit(before[path], blob, name, is_pointer)
        return filters.refusals(edits, self._stored, filters.names_of_filters(self._preferences.settings, "clean"))
