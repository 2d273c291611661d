"""What a workspace needs to know beside its files.

It is the message of the base snapshot. So it is as durable as the files, and is the same in every process, whatever
has become of the user's settings since.
"""

import json
import os
from dataclasses import asdict
from typing import Any

from tackroom.core.frozen import frozen
from tackroom.core.workspace import Snapshot
from tackroom.runtime.git.snapshot_store import SnapshotStore


@frozen
class WorkspaceSpec:
    """`ignore` ranks below .gitignore files. `excluded` paths are in no snapshot, whatever those say.

    `smudged` files are in their working form, which LFS or one of the granted `filters` gave them. Without
    `may_filter`, no path has a filter.
    """

    ignore: str
    excluded: tuple[str, ...] = ()
    submodules: tuple[str, ...] = ()
    autocrlf: str = "false"
    smudged: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    may_filter: bool = True

    def as_message(self, subject: str) -> str:
        return f"{subject}\n\n{json.dumps(asdict(self))}"

    @classmethod
    def of(cls, store: SnapshotStore, base: Snapshot) -> "WorkspaceSpec":
        fields = json.loads(store.git.run("cat-file", "commit", base.commit).splitlines()[-1])
        lists: dict[str, Any] = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return cls(**fields | lists)

    @property
    def smudged_paths(self) -> list[bytes]:
        return list(map(os.fsencode, self.smudged))

    @property
    def never(self) -> list[bytes]:
        return [os.fsencode(path) for path in (*self.excluded, *self.submodules)]
