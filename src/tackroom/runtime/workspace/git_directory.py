"""The .git directory inside a workspace.

It is the agent's own, to commit in or to wreck. The host writes it from nothing, and never runs git on it.
"""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, Snapshot
from tackroom.runtime import safe_files
from tackroom.runtime.checkout.extras import Extras
from tackroom.runtime.checkout.visible_history import touches_hidden
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.filters import LFS
from tackroom.runtime.git.snapshot_store import SnapshotStore, init_repository, remove_from_index
from tackroom.runtime.workspace.denials import Patterns
from tackroom.runtime.workspace.overlay.layer import ProjectLayer
from tackroom.runtime.workspace.spec import WorkspaceSpec

_HIDDEN_PATTERNS_FILE = "git-hides"
_CONFIG = """\
[core]
bare = false
logAllRefUpdates = true
autocrlf = {autocrlf}
trustctime = false
[user]
name = tackroom agent
email = agent@localhost
[gc]
auto = 0
[submodule]
active = .
"""
# A filter that swaps each form of a file that the session began with for its other form, and passes all else through.
_SWAP = """\
file=$(mktemp) && cat > "$file" || exit
other=".git/$1/$(git hash-object --no-filters "$file")"
{ test -f "$other" && git cat-file blob "$(cat "$other")" 2>/dev/null; } || cat "$file"
rm -f "$file"
"""


@frozen
class Head:
    """The commit that a clone is at."""

    commit: str | None
    branch: str | None
    snapshot: Snapshot
    # The files that the clone has in their working form, as in `snapshot`.
    smudged: Sequence[bytes]
    autocrlf: str
    base_commit: str | None


def ensure_clone(
    files: Path,
    store: SnapshotStore,
    base: Base,
    *,
    spec: WorkspaceSpec,
    history: str | None,
    hidden: Patterns,
    layer: ProjectLayer | None,
) -> None:
    """Keep a usable .git with the agent's commits, or else make a new one at the base. No sandbox may be running.

    `history` is where the sandbox sees the user's commits. Where they hold a hidden path, it sees none.
    """
    if base.kind == "folder":
        return
    alternates = os.fsencode(history) + b"\n" if history else None
    # A clone that was made while other paths were hidden may hold what is hidden now. The marker is out of its reach.
    marker = files.with_name(_HIDDEN_PATTERNS_FILE)
    # An update leaves the clone at an older base, so it is named there too.
    hidden_now = json.dumps(hidden.patterns) + (base.updated.commit if base.updated else "")
    hidden_before = marker.read_text() if marker.exists() else "[]"
    if (
        hidden_before == hidden_now
        and safe_files.read_small(files, b".git/objects/info/alternates") == alternates
        and _has_head(files)
    ):
        safe_files.delete(files, b".git/index.lock")
        return
    head = Head(
        commit=base.commit,
        branch=base.branch,
        snapshot=base.snapshot,
        smudged=spec.smudged_paths,
        autocrlf=spec.autocrlf,
        base_commit=base.commit,
    )
    write_git_directory(files, store, base, head, spec=spec, history=history, hidden=hidden, layer=layer)
    marker.write_text(hidden_now)


def write_git_directory(
    files: Path,
    store: SnapshotStore,
    base: Base,
    head: Head,
    *,
    spec: WorkspaceSpec,
    history: str | None,
    hidden: Patterns,
    layer: ProjectLayer | None,
) -> str | None:
    """Write a new .git, in place of any that is there. Returns the id that `head.base_commit` has in it.

    If the files are a `layer`, they have been written already.
    """
    draft = files.with_name("git-draft")
    safe_files.remove(draft)
    init_repository(draft, store.algorithm, _CONFIG.format(autocrlf=head.autocrlf))
    (draft / "hooks").mkdir()
    (draft / "info/exclude").write_bytes(os.fsencode(spec.ignore))
    commit = head.commit
    base_commit = head.base_commit
    if commit and hidden and (not history or _adds_hidden(store, base, commit, hidden)):
        if base_commit:
            base_commit = _synthetic_commit(draft, store, base_commit, hidden, layer, parent=None)
        if commit == head.base_commit:
            commit = base_commit
        else:
            commit = _synthetic_commit(draft, store, commit, hidden, layer, parent=base_commit)
    elif commit:
        _write_index(draft / "index", store, commit, layer)
        extras = Extras.load(store, spec.extras)
        extras.write_refs(draft)
        if shallow := {*store.shallow, *extras.shallow}:
            (draft / "shallow").write_text("".join(f"{each}\n" for each in sorted(shallow)))
        if commit != base.commit:
            wanted = f"{commit}\n"
            if base.commit:
                wanted += f"^{base.commit}\n"
            store.git.run("pack-objects", "-q", "--revs", str(draft / "objects/pack/pack"), data=wanted.encode())
    if head.commit and head.smudged:
        _write_swap_filters(draft, store, head, spec=spec, hidden=hidden)
    if history:
        (draft / "objects/info/alternates").write_bytes(os.fsencode(history) + b"\n")
    (draft / "HEAD").write_bytes(os.fsencode(f"ref: refs/heads/{head.branch}\n" if head.branch else f"{commit}\n"))
    for branch, target in {base.branch: base_commit, head.branch: commit}.items():
        if branch and target:
            ref = draft / "refs/heads" / branch
            ref.parent.mkdir(parents=True, exist_ok=True)
            ref.write_text(f"{target}\n")
    files.chmod(0o755)
    safe_files.remove(files / ".git")
    draft.rename(files / ".git")
    return base_commit


def _write_index(index: Path, store: SnapshotStore, commit: str, layer: ProjectLayer | None) -> None:
    git = store.git.using(GIT_INDEX_FILE=index)
    if layer is None:
        git.run("read-tree", commit)
        return
    # That one has the status of the checkout's files, so the sandbox's git need not read them.
    shutil.copyfile(layer.checkout.index, index)
    changes = store.changed_blobs(layer.checkout.tree, commit)
    # The layer may have a file in its converted form, and git takes one whose size is not the index's for modified.
    changes |= store.blobs(commit, layer.covered() - changes.keys())
    store.edit_index(git, changes)
    if None in changes.values():
        # Until then the index's cache of trees still names the directories that only the checkout has.
        git.run("write-tree", "--missing-ok")


def _adds_hidden(store: SnapshotStore, base: Base, commit: str, hidden: Patterns) -> bool:
    """Whether the session's own commits hold a hidden path, as they may if it was denied only later."""
    return commit != base.commit and touches_hidden(store.git, [commit], [base.commit], hidden)


def _write_swap_filters(draft: Path, store: SnapshotStore, head: Head, spec: WorkspaceSpec, hidden: Patterns) -> None:
    """Configure `_SWAP` under the name of each of the user's filters.

    The agent's git has none of the user's filters, and would call every file in its working form modified.
    """
    assert head.commit
    paths = [path for path in head.smudged if not hidden.match(path)]
    stored = store.blobs(head.commit, paths)
    for direction in ("clean", "smudge"):
        (draft / direction).mkdir()
    for path, working in store.blobs(head.snapshot.tree, paths).items():
        (draft / "clean" / working.id.decode()).write_bytes(stored[path].id)
        (draft / "smudge" / stored[path].id.decode()).write_bytes(working.id)
    (draft / "swap").write_text(_SWAP)
    with (draft / "config").open("a") as config:
        for name in dict.fromkeys((LFS, *spec.filters)):
            config.write(f"[filter {json.dumps(name)}]\nclean = sh .git/swap clean\nsmudge = sh .git/swap smudge\n")


def is_untouched(files: Path) -> bool:
    """Whether no file in .git has been written since it was made, so that making it again loses nothing."""
    marker = files.with_name(_HIDDEN_PATTERNS_FILE)
    if not marker.exists() or not safe_files.is_directory(files, b".git"):
        return False
    made = marker.stat().st_mtime_ns
    return all(
        (files / os.fsdecode(path)).lstat().st_ctime_ns <= made for path in safe_files.files_under(files, b".git")
    )


def _synthetic_commit(
    draft: Path,
    store: SnapshotStore,
    commit: str,
    hidden: Patterns,
    layer: ProjectLayer | None,
    parent: str | None,
) -> str:
    """A commit with no hidden path and no history but `parent`. Its objects and its index go into the draft."""
    alternates = draft / "objects/info/alternates"
    alternates.write_bytes(os.fsencode(store.snapshots / "objects") + b"\n")
    git = Git.private(draft).on(draft / "hooks", draft / "index")
    _write_index(draft / "index", store, commit, layer)
    remove_from_index(git, hidden)
    message = store.git.subject_of(commit) if parent else "The project's files"
    parents = ("-p", parent) if parent else ()
    synthetic = git.text("commit-tree", *parents, "-m", message, git.text("write-tree"))
    wanted = f"{synthetic}\n"
    if parent:
        wanted += f"^{parent}\n"
    git.run("pack-objects", "-q", "--revs", "--window=0", str(draft / "objects/pack/pack"), data=wanted.encode())
    alternates.unlink()
    return synthetic


def _has_head(files: Path) -> bool:
    head = (safe_files.read_small(files, b".git/HEAD") or b"").strip()
    return head.startswith(b"ref: refs/") or (len(head) in (40, 64) and head.isalnum())
