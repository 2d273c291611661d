"""Moving a store's objects to another repository, as git packs. Each holds only what the other side lacks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import IO

from tackroom.runtime.git.command import Git
from tackroom.runtime.git.snapshot_store import DURABLE, SnapshotStore


@contextmanager
def pack_of(store: SnapshotStore, git: Git, tip: str, without: Iterable[str], *options: str) -> Iterator[IO[bytes]]:
    """Yield a pack file with all that `tip` reaches and nothing in `without` does."""
    wanted = tip + "".join(f"\n^{each}" for each in without) + "\n"
    with _scratch_file(store) as pack:
        packing = git.spawn("pack-objects", "-q", "--revs", *options, "--stdout", stdout=pack)
        errors = packing.communicate(wanted.encode())[1]
        if packing.returncode:
            raise git.failed("pack-objects", errors)
        pack.seek(0)
        yield pack


def import_pack(git: Git, pack: IO[bytes], *, as_pack: bool) -> None:
    """Add a pack's objects to a repository. A few are best kept loose, and many `as_pack`."""
    command = ("index-pack", "--stdin", "--fix-thin") if as_pack else ("unpack-objects", "-q")
    unpacking = git.configured(DURABLE).spawn(*command, stdin=pack)
    errors = unpacking.communicate()[1]
    if unpacking.returncode:
        raise git.failed(command[0], errors)


def packed(store: SnapshotStore, git: Git, tip: str, had: Sequence[str]) -> AbstractContextManager[IO[bytes]]:
    """A thin pack of `tip`, for a repository that has the commits in `had`.

    A snapshot has no parent in the history, so the trees of those commits are named too.
    """
    return pack_of(store, git, tip, (name for each in had for name in (each, f"{each}^{{tree}}")), "--thin")


def unpack(store: SnapshotStore, git: Git, parts: Iterable[bytes], *, large: bool) -> None:
    """Add a pack that arrives in parts to a repository."""
    with _scratch_file(store) as pack:
        pack.writelines(parts)
        pack.seek(0)
        import_pack(git, pack, as_pack=large)


def tips_under(git: Git, prefix: str) -> dict[str, str]:
    lines = git.text("for-each-ref", "--format=%(refname) %(objectname)", prefix).splitlines()
    return {name: commit for name, _, commit in (line.partition(" ") for line in lines)}


def update_refs(git: Git, refs: dict[str, str]) -> None:
    if refs:
        updates = "".join(f"update {name} {commit}\n" for name, commit in refs.items())
        git.configured(DURABLE).run("update-ref", "--stdin", data=updates.encode())


@contextmanager
def _scratch_file(store: SnapshotStore) -> Iterator[IO[bytes]]:
    with store.scratch() as scratch, (scratch / "pack").open("w+b") as file:
        yield file
