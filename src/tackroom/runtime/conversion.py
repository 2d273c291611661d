"""Between the bytes of a working tree and those of a commit: line endings, encodings and filters.

Snapshots hold the first kind and branches the second. Conversions that are built into git run in a throwaway repository
that has the user's attributes and no filter. A filter is a program, perhaps one in the project, so it runs only in the
user's own checkout, by that checkout's attributes.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.runtime.git import Git, join, split
from tackroom.runtime.project import Preferences
from tackroom.runtime.store import DURABLE, Store, skeleton


@frozen
class Converter:
    store: Store
    user: Git
    settings: dict[str, str]
    _plain: Git
    _scratch: Path

    def check_out(self, commit: str, paths: list[bytes], files: Path) -> list[bytes]:
        """Rewrite those of a commit's files that a checkout would convert. Gives the ones that have a filter."""
        git = self._plain.on(files, self._scratch / "index")
        git.run("read-tree", commit)
        found = _attributes(git, paths, "eol", "ident", "working-tree-encoding", "filter")
        converted = {path for path, name, value in found if name != b"filter" and value != b"lf"}
        if rewritten := paths if _all_get_crlf(self.settings) else sorted(converted):
            git.run("checkout-index", "--force", "-z", "--stdin", data=join(rewritten))
        smudged = {b"lfs"} | {name.encode() for name in filters(self.settings, "smudge")}
        return [path for path, name, value in found if name == b"filter" and value in smudged]

    def add(self, onto: str | None, old: str, new: str) -> str:
        """The tree that `git add` gives on top of `onto`, for the paths that differ between two snapshots."""
        with self.store.scratch() as scratch:
            files = scratch / "files"
            files.mkdir()
            written = self.store.differing(old, new, "AMT")
            raw = self.store.git.on(files, scratch / "raw-index")
            raw.run("read-tree", new)
            raw.run("checkout-index", "-z", "--stdin", data=join(written))
            git = self._plain.on(files, scratch / "index")
            git.run("read-tree", onto or "--empty")
            git.run("update-index", "--force-remove", "-z", "--stdin", data=join(self.store.differing(old, new, "D")))
            git.run("update-index", "--add", "--replace", "-z", "--stdin", data=join(written))
            if cleaners := {name.encode() for name in filters(self.settings, "clean")}:
                filtered = [path for path, _, value in _attributes(self.user, written, "filter") if value in cleaners]
                git.run("update-index", "-z", "--index-info", data=join(self._cleaned(files, filtered)))
            return git.text("write-tree")

    def _cleaned(self, files: Path, paths: list[bytes]) -> Iterator[bytes]:
        for path in paths:
            name = path.decode(errors="surrogateescape")
            if not (files / name).is_symlink():
                user = self.user.configured({"core.safecrlf": "false"})
                blob = user.text("hash-object", "-w", "--stdin", f"--path={name}", data=(files / name).read_bytes())
                self.store.git.run("hash-object", "-w", "--stdin", data=user.run("cat-file", "blob", blob))
                mode = b"100755" if (files / name).stat().st_mode & 0o100 else b"100644"
                yield b"%s %s\t%s" % (mode, blob.encode(), path)


@contextlib.contextmanager
def converter(store: Store, user: Git, preferences: Preferences) -> Iterator[Converter]:
    settings = preferences.settings
    with store.scratch() as scratch:
        skeleton(scratch / "git", store.algorithm)
        (scratch / "git/info/attributes").write_bytes(preferences.info_attributes)
        (scratch / "attributes").write_bytes(preferences.attributes)
        endings = {"core.autocrlf": autocrlf(settings), "core.eol": settings.get("core.eol", "native")}
        plain = Git.private(scratch / "git").using(GIT_OBJECT_DIRECTORY=store.snapshots / "objects")
        plain = plain.configured({**DURABLE, **endings, "core.attributesFile": scratch / "attributes"})
        yield Converter(store, user, settings, plain, scratch)


def may_convert(preferences: Preferences, paths: list[bytes]) -> bool:
    """Whether a checkout of these paths can differ from what is stored."""
    has_attributes = preferences.attributes or preferences.info_attributes
    return bool(has_attributes or _all_get_crlf(preferences.settings)) or b".gitattributes\0" in join(paths)


def _all_get_crlf(settings: dict[str, str]) -> bool:
    return settings.get("core.eol") == "crlf" or autocrlf(settings) == "true"


def autocrlf(settings: dict[str, str]) -> str:
    value = settings.get("core.autocrlf", "").lower()
    return "true" if value in ("true", "yes", "on", "1") else "input" if value == "input" else "false"


def filters(settings: dict[str, str], direction: str) -> set[str]:
    """The names of the user's filters that work in this direction."""
    keys = (key.removeprefix("filter.").rpartition(".") for key in settings if key.startswith("filter."))
    return {name for name, _, kind in keys if kind in (direction, "process")}


def _attributes(git: Git, paths: list[bytes], *names: str) -> list[tuple[bytes, bytes, bytes]]:
    """Path, name and value, for each of these attributes that is set."""
    records = split(git.run("check-attr", "-z", "--stdin", *names, data=join(paths)))
    triples = zip(records[::3], records[1::3], records[2::3], strict=True)
    return [triple for triple in triples if triple[2] not in (b"unspecified", b"unset")]
