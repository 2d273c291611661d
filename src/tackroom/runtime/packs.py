"""Moving a store's objects to and from another machine, as git packs. Each holds only what those before it lack."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from tackroom.runtime.git import Git
from tackroom.runtime.store import DURABLE, Store


@contextmanager
def packed(store: Store, git: Git, tip: str, had: Sequence[str]) -> Iterator[IO[bytes]]:
    """`had` are commits that the other side has. A snapshot has no parent in the history, so their trees are named."""
    wanted = tip + "".join(f"\n^{each}\n^{each}^{{tree}}" for each in had) + "\n"
    with store.scratch() as scratch, (scratch / "pack").open("w+b") as pack:
        packing = git.spawn("pack-objects", "-q", "--revs", "--thin", "--stdout", stdout=pack)
        errors = packing.communicate(wanted.encode())[1]
        if packing.returncode:
            raise git.failed("pack-objects", errors)
        pack.seek(0)
        yield pack


def unpack(store: Store, git: Git, parts: Iterable[bytes], *, large: bool) -> None:
    with store.scratch() as scratch, (scratch / "pack").open("w+b") as pack:
        pack.writelines(parts)
        pack.seek(0)
        command = ("index-pack", "--stdin", "--fix-thin") if large else ("unpack-objects", "-q")
        unpacking = git.configured(DURABLE).spawn(*command, stdin=pack)
        errors = unpacking.communicate()[1]
        if unpacking.returncode:
            raise git.failed(command[0], errors)


def tips_under(git: Git, prefix: str) -> dict[str, str]:
    lines = git.text("for-each-ref", "--format=%(refname) %(objectname)", prefix).splitlines()
    return {name: commit for name, _, commit in (line.partition(" ") for line in lines)}


def point(git: Git, refs: dict[str, str]) -> None:
    if refs:
        updates = "".join(f"update {name} {commit}\n" for name, commit in refs.items())
        git.configured(DURABLE).run("update-ref", "--stdin", data=updates.encode())
