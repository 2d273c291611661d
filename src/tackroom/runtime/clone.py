"""The .git folder inside a workspace.

It is the agent's own, to commit in or to wreck. The host writes it from nothing, and never runs git on it.
"""

import json
import os
import shutil
from pathlib import Path

from tackroom.core.workspace import Base
from tackroom.runtime import tree
from tackroom.runtime.denials import Patterns
from tackroom.runtime.filters import LFS
from tackroom.runtime.git import Git
from tackroom.runtime.recipe import Recipe
from tackroom.runtime.store import Store, leave_out, skeleton

_NOTE = "git-hides"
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
# A filter that swaps each form of a file that the session began with for its other form, and passes all else through.
_SWAP = """\
file=$(mktemp) && cat > "$file" || exit
other=".git/$1/$(git hash-object --no-filters "$file")"
{ test -f "$other" && git cat-file blob "$(cat "$other")" 2>/dev/null; } || cat "$file"
rm -f "$file"
"""


def ensure_clone(files: Path, store: Store, base: Base, recipe: Recipe, history: str | None, hidden: Patterns) -> None:
    """Keep a usable .git with the agent's commits, or else make a new one at the base. No sandbox may be running.

    `history` is where the sandbox sees the user's commits. Where paths are hidden, it sees none.
    """
    if base.kind == "folder":
        return
    for submodule in recipe.submodules:
        _make_folders(files, submodule)
    alternates = os.fsencode(history) + b"\n" if history else None
    # A clone that was made while other paths were hidden may hold what is hidden now. The note is out of its reach.
    note, hiding = files.with_name(_NOTE), json.dumps(sorted(hidden.patterns))
    hid = note.read_text() if note.exists() else "[]"
    if hid == hiding and tree.read_small(files, b".git/objects/info/alternates") == alternates and _has_head(files):
        tree.delete(files, b".git/index.lock")
        return
    draft = files.with_name("git-draft")
    tree.remove(draft)
    skeleton(draft, store.algorithm, _CONFIG.format(autocrlf=recipe.autocrlf))
    (draft / "hooks").mkdir()
    (draft / "info/exclude").write_bytes(os.fsencode(recipe.ignore))
    commit = base.commit
    if commit and hidden:
        commit = _made_up_commit(draft, store, commit, hidden)
    elif commit:
        Git.private(store.history).using(GIT_INDEX_FILE=draft / "index").run("read-tree", commit)
        if (store.history / "shallow").exists():
            shutil.copyfile(store.history / "shallow", draft / "shallow")
    if commit and recipe.smudged:
        _stand_in_for_filters(draft, store, base, recipe, hidden)
    if alternates:
        (draft / "objects/info/alternates").write_bytes(alternates)
    (draft / "HEAD").write_bytes(os.fsencode(f"ref: refs/heads/{base.branch}\n" if base.branch else f"{commit}\n"))
    if commit and base.branch:
        ref = draft / "refs/heads" / base.branch
        ref.parent.mkdir(parents=True, exist_ok=True)
        ref.write_text(f"{commit}\n")
    files.chmod(0o755)
    tree.remove(files / ".git")
    draft.rename(files / ".git")
    note.write_text(hiding)


def _stand_in_for_filters(draft: Path, store: Store, base: Base, recipe: Recipe, hidden: Patterns) -> None:
    """The agent's git has none of the user's filters, and would call every file in its working form modified."""
    assert base.commit
    paths = [path for path in recipe.smudged_paths if not hidden.match(path)]
    stored = store.blobs(base.commit, paths)
    for direction in ("clean", "smudge"):
        (draft / direction).mkdir()
    for path, working in store.blobs(base.snapshot.tree, paths).items():
        (draft / "clean" / working.id.decode()).write_bytes(stored[path].id)
        (draft / "smudge" / stored[path].id.decode()).write_bytes(working.id)
    (draft / "swap").write_text(_SWAP)
    with (draft / "config").open("a") as config:
        for name in dict.fromkeys((LFS, *recipe.filters)):
            config.write(f"[filter {json.dumps(name)}]\nclean = sh .git/swap clean\nsmudge = sh .git/swap smudge\n")


def is_untouched(files: Path) -> bool:
    """Whether no file of the .git folder has been written since it was made, so that making it again loses nothing."""
    note = files.with_name(_NOTE)
    if not note.exists() or not tree.is_directory(files, b".git"):
        return False
    made = note.stat().st_mtime_ns
    return all((files / os.fsdecode(path)).lstat().st_ctime_ns <= made for path in tree.files_under(files, b".git"))


def _made_up_commit(draft: Path, store: Store, commit: str, hidden: Patterns) -> str:
    """A commit with no parent and no hidden path, whose objects are all that the draft then holds."""
    borrowed = draft / "objects/info/alternates"
    borrowed.write_bytes(os.fsencode(store.history / "objects") + b"\n")
    git = Git.private(draft).on(draft / "hooks", draft / "index")
    git.run("read-tree", commit)
    leave_out(git, hidden)
    made_up = git.text("commit-tree", "-m", "The project's files", git.text("write-tree"))
    git.run(
        "pack-objects", "-q", "--revs", "--window=0", str(draft / "objects/pack/pack"), data=f"{made_up}\n".encode()
    )
    borrowed.unlink()
    return made_up


def _has_head(files: Path) -> bool:
    head = (tree.read_small(files, b".git/HEAD") or b"").strip()
    return head.startswith(b"ref: refs/") or (len(head) in (40, 64) and head.isalnum())


def _make_folders(files: Path, path: str) -> None:
    parts = path.split("/")
    for depth in range(1, len(parts) + 1):
        tree.make_mount_point(files, "/".join(parts[:depth]))
