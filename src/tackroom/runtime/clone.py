"""The .git folder inside a workspace.

It is the agent's own, to commit in or to wreck. The host writes it from nothing, and never runs git on it.
"""

import os
import shutil
from pathlib import Path

from tackroom.core.workspace import Base
from tackroom.runtime import tree
from tackroom.runtime.git import Git
from tackroom.runtime.recipe import Recipe
from tackroom.runtime.store import Store, skeleton

_CONFIG = """\
[core]
bare = false
logAllRefUpdates = true
autocrlf = {autocrlf}
[user]
name = tackroom agent
email = agent@localhost
[gc]
auto = 0
"""


def ensure_clone(files: Path, draft: Path, store: Store, base: Base, recipe: Recipe, history: str) -> None:
    """Keep a usable .git with the agent's commits, or else make a new one at the base. No sandbox may be running.

    `history` is where the sandbox sees the user's commits.
    """
    if base.kind == "folder":
        return
    for submodule in recipe.submodules:
        _make_folders(files, submodule)
    alternates = os.fsencode(history) + b"\n"
    if tree.read_small(files, b".git/objects/info/alternates") == alternates and _has_head(files):
        tree.delete(files, b".git/index.lock")
        return
    tree.remove(draft)
    head = f"ref: refs/heads/{base.branch}" if base.branch else str(base.commit)
    skeleton(draft, store.algorithm, _CONFIG.format(autocrlf=recipe.autocrlf), head=head)
    (draft / "hooks").mkdir()
    (draft / "info/exclude").write_bytes(os.fsencode(recipe.ignore))
    (draft / "objects/info/alternates").write_bytes(alternates)
    if base.commit:
        Git.private(store.history).using(GIT_INDEX_FILE=draft / "index").run("read-tree", base.commit)
        if base.branch:
            ref = draft / "refs/heads" / base.branch
            ref.parent.mkdir(parents=True, exist_ok=True)
            ref.write_text(f"{base.commit}\n")
        if (store.history / "shallow").exists():
            shutil.copyfile(store.history / "shallow", draft / "shallow")
    files.chmod(0o755)
    tree.remove(files / ".git")
    draft.rename(files / ".git")


def _has_head(files: Path) -> bool:
    head = (tree.read_small(files, b".git/HEAD") or b"").strip()
    return head.startswith(b"ref: refs/") or (len(head) in (40, 64) and head.isalnum())


def _make_folders(files: Path, path: str) -> None:
    parts = path.split("/")
    for depth in range(1, len(parts) + 1):
        tree.make_mount_point(files, "/".join(parts[:depth]))
