"""Moving a store's objects to another repository, as git packs. Each holds only what the other side lacks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import IO

from tackroom.runtime.git.command import Git
from tackroom.runtime.git.snapshot_store import DURABLE, SnapshotStore


@contextmanager
def pack_of(store: SnapshotStore, git: Git, tip: str, without: Iterable[str], *options: str) -> Iterator[IO[bytes]]:
    """A file with all that `tip` reaches and nothing in `without` does."""
    wanted = tip + "".join(f"\n^{each}" for each in without) + "\n"
    with _scratch_file(store) as pack:
        packing = git.spawn("pack-objects", "-q", "--revs", *options, "--stdout", stdout=pack)
        errors = packing.communicate(wanted.encode())[1]
        if packing.returncode:
            raise git.failed("pack-objects", errors)
        pack.seek(0)
        yield pack


def take_in(git: Git, pack: IO[bytes], *, as_pack: bool) -> None:
    """A few objects are best kept loose, and many as the pack that they came in."""
    command = ("index-pack", "--stdin", "--fix-thin") if as_pack else ("unpack-objects", "-q")
    unpacking = git.configured(DURABLE).spawn(*command, stdin=pack)
    errors = unpacking.communicate()[1]
    if unpacking.returncode:
        raise git.failed(command[0], errors)


def packed(store: SnapshotStore, git: Git, tip: str, had: Sequence[str]) -> AbstractContextManager[IO[bytes]]:
    """`had` are commits that the other side has. A snapshot has no parent in the history, so their trees are named."""
    return pack_of(store, git, tip, (name for each in had for name in (each, f"{each}^{{tree}}")), "--thin")


def unpack(store: SnapshotStore, git: Git, parts: Iterable[bytes], *, large: bool) -> None:
    with _scratch_file(store) as pack:
        pack.writelines(parts)
        pack.seek(0)
        take_in(git, pack, as_pack=large)


def tips_under(git: Git, prefix: str) -> dict[str, str]:
    lines = git.text("for-each-ref", "--format=%(refname) %(objectname)", prefix).splitlines()
    return {name: commit for name, _, commit in (line.partition(" ") for line in lines)}


def point(git: Git, refs: dict[str, str]) -> None:
    if refs:
        updates = "".join(f"update {name} {commit}\n" for name, commit in refs.items())
        git.configured(DURABLE).run("update-ref", "--stdin", data=updates.encode())


@contextmanager
def _scratch_file(store: SnapshotStore) -> Iterator[IO[bytes]]:
    with store.scratch() as scratch, (scratch / "pack").open("w+b") as file:
        yield file
