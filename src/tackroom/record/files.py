"""A snapshot's files, for a harness to read as it would a sandbox's. Nothing can run or be written."""

import os
import posixpath
from typing import NoReturn

from tackroom.core.frozen import frozen
from tackroom.core.sandbox import SandboxRefusal
from tackroom.runtime.git import Git, shown, split

_MAX_LINKS = 40


@frozen
class SnapshotFiles:
    git: Git
    tree: str
    root: str

    def resolve(self, path: str) -> str:
        """From the root, with its symlinks followed."""
        done, left, links = "", posixpath.relpath(posixpath.join(self.root, path), self.root).split("/"), 0
        while left:
            here = posixpath.normpath(posixpath.join(done, left.pop(0)))
            entry = self.git.maybe("--literal-pathspecs", "ls-tree", self.tree, "--", here) or ""
            if entry.startswith("120000") and (links := links + 1) <= _MAX_LINKS:
                target = posixpath.join(self.root, done, self.git.text("cat-file", "blob", entry.split()[2]))
                done, left = "", [*posixpath.relpath(target, self.root).split("/"), *left]
            else:
                done = here
        return done

    def _object(self, path: str, wanted: str) -> tuple[str, int]:
        name = f"{self.tree}:{self.resolve(path).removesuffix('.')}"
        found = self.git.text("cat-file", "--batch-check=%(objecttype) %(objectsize)", data=os.fsencode(name) + b"\n")
        if not found.startswith(wanted):
            code = {"tree": "EISDIR", "blob": "ENOTDIR"}.get(found[:4], "ENOENT")
            raise SandboxRefusal(code, f"{path} is not there")
        return name, int(found.split()[1])

    async def read(self, path: str, *, limit: int) -> bytes:
        name, size = self._object(path, "blob")
        if size > limit:
            raise SandboxRefusal("EFBIG", f"{path} is over {limit:,} bytes")
        return self.git.run("cat-file", "blob", name)

    async def list(self, path: str) -> tuple[str, ...]:
        entries = (
            entry.split(b"\t", 1) for entry in split(self.git.run("ls-tree", "-z", self._object(path, "tree")[0]))
        )
        return tuple(sorted(shown(name) + "/" * (b" tree " in kind) for kind, name in entries))

    async def _refuse(self, *arguments: object, **named: object) -> NoReturn:
        raise SandboxRefusal("EROFS", "A replay only reads files")

    run = start_job = poll_job = stop_job = write = search = _refuse
