"""Converting between the bytes of a working tree and those of a commit: line endings, encodings and filters.

Snapshots hold the first kind and branches the second. Conversions that are built into git run in a throwaway repository
that has the user's attributes and no filter. A filter is a program, perhaps one in the project, so it runs only in the
user's own checkout.
"""

import codecs
import contextlib
import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from tackroom.core.errors import GitError
from tackroom.core.frozen import frozen
from tackroom.core.util.globs import may_match
from tackroom.core.workspace import FILTER_ADVICE, Base
from tackroom.runtime import safe_files
from tackroom.runtime.git import filters
from tackroom.runtime.git.command import Blob, Git, display_text, join, quote_path
from tackroom.runtime.git.filters import LFS, StoredForms, filters_of
from tackroom.runtime.git.project import Preferences
from tackroom.runtime.git.snapshot_store import DURABLE, SnapshotStore, init_repository, staged_blobs

# Every session copies them, so this bounds the time to start. The smallest files come first.
MAX_LFS_BYTES = 512 << 20
# What a rule must say for a checkout to convert the files that it names.
_CONVERTING = re.compile(rb"\s(eol(?!=lf(\s|$))|ident|working-tree-encoding|filter)")


@frozen
class CheckedOut:
    """The files that a checkout treated specially."""

    # Filtered files that the sandbox has in their working form.
    smudged: list[bytes]
    # Filtered files that it has as they are stored.
    stored: list[bytes]
    # Files that git itself may have rewritten.
    converted: list[bytes]


@frozen
class Converter:
    """Does what `git checkout` and `git add` would do to files, with the user's settings. Made by `converter`."""

    store: SnapshotStore
    user: Git
    preferences: Preferences
    # Git in the throwaway repository.
    _plain: Git
    _scratch: Path

    def check_out(
        self, commit: str, paths: list[bytes], files: Path, granted: Collection[str], hidden: Collection[bytes] = ()
    ) -> CheckedOut:
        """Write those of a commit's files that a checkout would convert. Of filters, only the `granted` run.

        `paths` are all of its files. The `hidden` ones are not written.
        """
        settings = self.preferences.settings
        special = [path for path in self._with_converting_rules(commit, paths) if path not in hidden]
        rewritten = [path for path in paths if path not in hidden] if _all_get_crlf(settings) else []
        if special or rewritten:
            git = self._plain.on(files, self._scratch / "index")
            self.store.edit_index(git, self.store.blobs(commit, _with_attribute_files(rewritten or special)))
            if not rewritten:
                found = filters.attributes_of(git, special, "eol", "ident", "working-tree-encoding")
                rewritten = sorted({path for path, _, value in found if value != b"lf"})
            git.run("checkout-index", "--force", "-z", "--stdin", data=join(rewritten))

        encoded = self._encoded(commit, special)
        pointers = {path: blob for path, (blob, name) in encoded.items() if name == LFS}
        smudged = self._copy_lfs_objects(pointers, files)
        runnable = filters.names_of_filters(settings, "smudge").intersection(granted) - {LFS}
        # A merge may have made a blob that the user's repository lacks. The quotes let the path hold a colon.
        objects = os.fsdecode(quote_path(os.fsencode(self.store.snapshots / "objects")))
        for path, (blob, name) in encoded.items():
            if name in runnable:
                smudge = ("cat-file", "--filters", f"--path={os.fsdecode(path)}", blob.id.decode())
                content = self._with_filter(name).using(GIT_ALTERNATE_OBJECT_DIRECTORIES=objects).run(*smudge)
                safe_files.put(files, path, safe_files.TreeEntry(blob.mode, len(content), io.BytesIO(content)))
                smudged.append(path)
        return CheckedOut(smudged, sorted(encoded.keys() - set(smudged)), rewritten)

    def _with_converting_rules(self, commit: str, paths: list[bytes]) -> list[bytes]:
        """The paths that a rule which converts files may name. Asking git about every path of a large tree is slow."""
        files = self.store.blobs(commit, may_match(paths, [b".gitattributes"]))
        contents = self.store.git.blobs(blob.id for blob in files.values() if blob.is_file)
        rules = b"\n".join((self.preferences.attributes, self.preferences.info_attributes, *contents.values()))
        # git skips a byte order mark. The pattern of a macro, `[attr]NAME`, stands for all paths here.
        lines = rules.replace(codecs.BOM_UTF8, b"").splitlines()
        return may_match(paths, [line.split()[0] for line in lines if _CONVERTING.search(line)])

    def _copy_lfs_objects(self, pointers: dict[bytes, Blob], files: Path) -> list[bytes]:
        """Replace LFS pointers with the objects that are on disk, and return their paths.

        `git lfs` is not used, since it would download what is missing, with the user's credentials.
        """
        if not pointers:
            return []
        common = self.user.directory / self.user.text("rev-parse", "--git-common-dir")
        objects = common / self.preferences.settings.get("lfs.storage", "lfs") / "objects"
        contents = self.store.git.blobs(blob.id for blob in pointers.values())
        present = []
        for path, blob in pointers.items():
            if target := filters.parse_pointer(contents[blob.id]):
                oid, size = target
                source = objects / oid[:2] / oid[2:4] / oid
                if source.is_file() and source.stat().st_size == size:
                    present.append((size, path, source))
        copied = []
        room = MAX_LFS_BYTES
        for size, path, source in sorted(present):
            room -= size
            if room >= 0:
                with source.open("rb") as content:
                    safe_files.put(files, path, safe_files.TreeEntry(pointers[path].mode, size, content))
                copied.append(path)
        return copied

    def filters_in(
        self, revision: str, paths: Collection[bytes], edited: Mapping[bytes, bytes] | None = None
    ) -> dict[bytes, str]:
        """The filter of each path, by the attributes of a commit or a tree and the user's own.

        `edited` attribute files take the place of the tree's.
        """
        if not paths:
            return {}
        with self.store.scratch() as scratch:
            (scratch / "files").mkdir()
            for path, content in (edited or {}).items():
                safe_files.put(
                    scratch / "files", path, safe_files.TreeEntry(safe_files.FILE, len(content), io.BytesIO(content))
                )
            git = self._plain.on(scratch / "files", scratch / "index")
            self.store.edit_index(git, self.store.blobs(revision, _attribute_files(paths)))
            return filters_of(git, paths)

    def _encoded(self, commit: str, paths: list[bytes]) -> dict[bytes, tuple[Blob, str]]:
        """Those of a commit's files that a filter has encoded, with the blob and the filter of each."""
        settings = self.preferences.settings
        named = self.filters_in(commit, paths)
        files = self.store.blobs(commit, named)
        named = {path: name for path, name in named.items() if files[path].mode in safe_files.REGULAR}
        opaque = {name for name in set(named.values()) if not filters.has_one_form(settings, name)}
        encoded = {path: (files[path], name) for path, name in named.items() if name in opaque}
        sizes = self.store.git.sizes(blob.id for blob, _ in encoded.values())
        # A file that was committed before LFS tracked its path is no pointer, and no filter encodes an empty file.
        maybe_pointers = [
            blob.id for blob, name in encoded.values() if name == LFS and sizes[blob.id] <= filters.MAX_POINTER_BYTES
        ]
        pointers = {id for id, content in self.store.git.blobs(maybe_pointers).items() if filters.is_pointer(content)}
        return {
            path: (blob, name)
            for path, (blob, name) in encoded.items()
            if (blob.id in pointers if name == LFS else sizes[blob.id] > 0)
        }

    def stored_forms(self, base: Base) -> StoredForms:
        encoded = {}
        if base.commit:
            paths = self.store.paths_in(self.store.snapshot(base.commit).tree)
            encoded = self._encoded(base.commit, self._with_converting_rules(base.commit, paths))
        return StoredForms(
            {blob.id: name for blob, name in encoded.values()},
            {path: name for path, (_, name) in encoded.items()},
            self.store.blobs(base.snapshot.tree, encoded) if encoded else {},
        )

    def _filters_for_delivery(self, base: Base, new: str, paths: Collection[bytes]) -> dict[bytes, str]:
        """The filter that each path must go through on its way to the branch.

        The change's own attributes decide. But dropping an attribute does not switch encryption off.
        """
        earlier = filters_of(self.user, paths)
        if not earlier and not filters_named(self.store, self.preferences, base.snapshot.tree, new):
            return {}
        earlier |= self.filters_in(base.snapshot.tree, paths)
        return {path: name for path, name in earlier.items() if name != LFS} | self.filters_in(new, paths)

    def add(self, base: Base, onto: str | None, old: str, new: str) -> str:
        """The tree that `git add` gives on top of `onto`, for the paths that differ between two snapshots."""
        with self.store.scratch() as scratch:
            files = scratch / "files"
            changes = self.store.changed_blobs(old, new)
            written = {path: blob for path, blob in changes.items() if blob}
            self.store.write_files(written, files)
            git = self._plain.on(files, scratch / "index")
            # Under `text=auto`, git leaves alone the line endings of a file that was committed with CRLF.
            earlier = self.store.blobs(onto, _with_attribute_files(written)) if onto else {}
            self.store.edit_index(git, {path: blob for path, blob in earlier.items() if changes.get(path, blob)})
            git.run("update-index", "--add", "--replace", "-z", "--stdin", data=join(written))
            changes |= {path: blob for path, blob in staged_blobs(git).items() if path in written}
            if filtered := self._filters_for_delivery(base, new, written):
                changes.update(self._cleaned(base, written, files, filtered))
            return self.store.with_blobs(onto, changes)

    def _cleaned(
        self, base: Base, blobs: Mapping[bytes, Blob], files: Path, filtered: dict[bytes, str]
    ) -> Iterator[tuple[bytes, Blob]]:
        """Yield each filtered file, with the blob that its clean filter makes of it."""
        stored = self.stored_forms(base)
        cleaners = filters.names_of_filters(self.preferences.settings, "clean")
        for path, name in filtered.items():
            blob = blobs[path]
            if blob.mode in safe_files.REGULAR and not stored.holds(blob):
                if name not in cleaners:
                    raise GitError(
                        f"{display_text(path)} must go through the git filter {name}, which is not set up here, so "
                        f"the change is not on a branch yet. {FILTER_ADVICE} Then resume the session."
                    )
                content = (files / os.fsdecode(path)).read_bytes()
                clean = ("hash-object", "-w", "--stdin", f"--path={os.fsdecode(path)}")
                cleaned = self._with_filter(name).text(*clean, data=content)
                self.store.git.run("hash-object", "-w", "--stdin", data=self.user.run("cat-file", "blob", cleaned))
                blob = Blob(blob.mode, cleaned.encode())
            yield path, blob

    def _with_filter(self, name: str) -> Git:
        """git in the user's checkout, with this filter for every path that the checkout gives no other."""
        attributes = self._scratch / "filter-attributes"
        attributes.write_bytes(self.preferences.attributes + os.fsencode(f"* filter={name}\n"))
        # Unless a filter is required, git goes on without it when it fails, and would store the plaintext.
        return self.user.configured(
            {"core.attributesFile": attributes, "core.safecrlf": "false", f"filter.{name}.required": "true"}
        )


@contextlib.contextmanager
def converter(store: SnapshotStore, user: Git, preferences: Preferences) -> Iterator[Converter]:
    """Yield a `Converter`, whose throwaway repository lasts as long as the block."""
    settings = preferences.settings
    with store.scratch() as scratch:
        init_repository(scratch / "git", store.algorithm)
        (scratch / "git/info/attributes").write_bytes(preferences.info_attributes)
        (scratch / "attributes").write_bytes(preferences.attributes)
        endings = {"core.autocrlf": autocrlf(settings), "core.eol": settings.get("core.eol", "native")}
        plain = Git.private(scratch / "git").using(GIT_OBJECT_DIRECTORY=store.snapshots / "objects")
        plain = plain.configured({**DURABLE, **endings, "core.attributesFile": scratch / "attributes"})
        yield Converter(store=store, user=user, preferences=preferences, _plain=plain, _scratch=scratch)


def _is_attribute_file(path: bytes) -> bool:
    return os.path.basename(path) == b".gitattributes"


def _attribute_files(paths: Iterable[bytes]) -> set[bytes]:
    """Where the attributes of these paths may be. An index with those files alone answers as the whole one does."""
    return {os.path.join(directory, b".gitattributes") for directory in safe_files.directories_of(paths)}


def _with_attribute_files(paths: Collection[bytes]) -> set[bytes]:
    return _attribute_files(paths).union(paths)


def may_convert(preferences: Preferences, paths: list[bytes]) -> bool:
    """Whether a checkout of these paths can differ from what is stored."""
    has_attributes = preferences.attributes or preferences.info_attributes
    return bool(has_attributes or _all_get_crlf(preferences.settings)) or bool(may_match(paths, [b".gitattributes"]))


def filters_named(store: SnapshotStore, preferences: Preferences, base: str, other: str) -> set[str]:
    """The filters that any attribute names: of the user's, in the tree `base`, or in the revision `other`."""
    listing = store.listing(base)
    ids = []
    # Searching back from each such name is quicker than parsing the listing of a large tree.
    for name in re.finditer(rb"\.gitattributes\0", listing):
        facts, path = listing[listing.rfind(b"\0", 0, name.start()) + 1 : name.end() - 1].split(b"\t", 1)
        if _is_attribute_file(path):
            ids.append(facts.split()[2])
    ids += [blob.id for path, blob in store.changed_blobs(base, other).items() if blob and _is_attribute_file(path)]
    contents = store.git.blobs(ids).values()
    lines = b"\n".join((preferences.attributes, preferences.info_attributes, *contents)).split(b"\n")
    rules = b"\n".join(line for line in lines if not line.lstrip().startswith(b"#"))
    return set(map(os.fsdecode, re.findall(rb"\sfilter=(\S+)", rules)))


def _all_get_crlf(settings: dict[str, str]) -> bool:
    return settings.get("core.eol") == "crlf" or autocrlf(settings) == "true"


def autocrlf(settings: dict[str, str]) -> str:
    """The value of `core.autocrlf`, as `true`, `input` or `false`."""
    value = settings.get("core.autocrlf", "").lower()
    if value in ("true", "yes", "on", "1"):
        return "true"
    return "input" if value == "input" else "false"
