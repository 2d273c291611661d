"""A change request: what a session made, and what the user can do with it."""

import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tackroom.core.errors import GitError, UsageError
from tackroom.core.workspace import Base, Branch, FileChange, Snapshot
from tackroom.runtime import project
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.conversion import filters
from tackroom.runtime.git import Git, said, some, split
from tackroom.runtime.publish import Publisher, checked_out
from tackroom.runtime.store import Store, checked

_UNFINISHED = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_UNFINISHED |= {"rebase-merge": "rebase", "rebase-apply": "rebase"}
_APPLY = ("apply", "--whitespace=nowarn", "--no-ignore-whitespace")


class ChangeRequest:
    def __init__(self, home: Path, session: str, base: Base, snapshot: Snapshot, branch: Branch | None) -> None:
        self._home = home.resolve()
        self._session = checked(session)
        self._base = base
        self._root = Path(base.root)
        self._snapshot = snapshot
        self._branch = branch
        self._store = Store.holding(home, base)
        self._publisher = Publisher(self._store, session, base)

    async def files(self) -> tuple[FileChange, ...]:
        return await off_loop(lambda: self._store.changes(self._base.snapshot, self._snapshot))

    async def diff(self, *, binary: bool = False) -> bytes:
        """The agent's part alone. With `binary` it holds all that `git apply` needs."""
        return await off_loop(lambda: self._store.patch(self._base.snapshot.tree, self._snapshot.tree, binary=binary))

    async def checkout(self, folder: Path | None = None) -> Path:
        """A folder to try the change in: a detached worktree where there is a branch, and else plain files."""
        return await off_loop(lambda: self._checkout(folder))

    async def merge(self) -> str:
        """Merge the published commit into HEAD, as the user would. Gives the commit that HEAD then is."""
        return await off_loop(self._merge)

    async def apply(self, taken: Snapshot | None = None) -> None:
        """Put the agent's part into the working tree, all of it or none. The index is left alone.

        `taken` is what the user has applied or merged before. If that is still there, only the rest is put in.
        """
        await off_loop(lambda: self._apply([taken, None] if taken and taken != self._snapshot else [None]))

    async def has_others_commits(self) -> bool:
        """Whether someone has added to the branch since it was published."""
        if (branch := self._branch) is None:
            return False
        tip = await off_loop(lambda: self._publisher.user.commit(f"refs/heads/{branch.name}"))
        return tip not in (None, branch.commit)

    async def is_merged(self) -> bool:
        """Whether HEAD, or the branch that the session started from, holds the published commit."""
        return await off_loop(self._is_merged)

    async def reject(self) -> None:
        """Delete the branch. The snapshots stay."""
        await off_loop(self._reject)

    def _command(self, name: str) -> str:
        return f"`tackroom changes {name} {self._session}`"

    def _checkout(self, asked: Path | None) -> Path:
        folder = asked.resolve() if asked else self._default_folder()
        if folder.is_relative_to(self._root):
            raise UsageError(f"{folder} is inside the project. Name a folder outside {self._root}.")
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            if asked is None:
                return folder
            raise UsageError(f"{folder} is not an empty folder. Name a new one.")
        if self._branch is None:
            self._store.export(self._snapshot, folder)
            return folder
        user = self._publisher.user
        self._publisher.deliver(self._branch.commit)
        # In the new worktree, a filter that is a script of the project would be the agent's version of it.
        names = filters(project.settings(user), "smudge") - {"lfs"}
        off = {f"filter.{name}.{key}": "" for name in names for key in ("clean", "smudge", "process", "required")}
        user.configured(off).run("worktree", "add", "--force", "--detach", str(folder), self._branch.commit)
        return folder

    def _default_folder(self) -> Path:
        name = f"{self._session}-{(self._branch or self._snapshot).commit[:8]}"
        if self._home.is_relative_to(self._root):
            return Path(tempfile.mkdtemp(prefix=f"tackroom-{name}-")).resolve()
        return self._home / "work/checkouts" / name

    def _merge(self) -> str:
        if self._base.kind != "commit":
            why = "is not a git repository" if self._base.kind == "folder" else "had uncommitted work (--dirty)"
            raise UsageError(f"{self._root} {why}, so the change cannot be merged. Use {self._command('apply')}.")
        if self._branch is None:
            raise UsageError(f"The session has no branch. If it changed files, use {self._command('apply')}.")
        user, commit = self._publisher.user, self._branch.commit
        self._publisher.deliver(commit)
        if not user.is_ancestor(commit, "HEAD"):
            self._require_mergeable(user, self._branch)
            own, message = Git.as_user(self._root), f"Merge branch '{self._branch.name}'"
            done = own.attempt("merge", "--no-edit", "--no-autostash", "--no-squash", "--commit", "-m", message, commit)
            if done.returncode:
                if user.commit("MERGE_HEAD"):
                    user.run("merge", "--abort")
                raise GitError(
                    f"git did not merge, and nothing was changed:\n{said(done.stdout + done.stderr)}\n"
                    f"Put that right and merge again, or use {self._command('apply')}."
                )
        return user.text("rev-parse", "HEAD")

    def _require_mergeable(self, user: Git, branch: Branch) -> None:
        git_dir = Path(user.text("rev-parse", "--absolute-git-dir"))
        for mark, action in _UNFINISHED.items():
            if (git_dir / mark).exists():
                raise GitError(f"A {action} is under way in {self._root}. Finish it, or run `git {action} --abort`.")
        if self._base.commit and not user.is_ancestor(self._base.commit, "HEAD"):
            raise GitError(
                f"HEAD does not hold {self._base.commit[:8]}, which the session started from, so a merge would bring "
                f"more than the agent's change. Go back to {self._base.branch or 'that commit'}, "
                f"or use {self._command('apply')}."
            )
        before, after = self._base.snapshot.tree, self._snapshot.tree
        in_the_way = set(self._store.differing(before, after)).intersection(project.uncommitted(user))
        # git overwrites an ignored file without a word.
        added = set(self._store.differing(before, after, "A"))
        in_the_way |= {path for path in added - set(split(user.run("ls-files", "-z"))) if self._is_file(path)}
        if in_the_way:
            raise GitError(
                f"You have uncommitted work in files that the change touches: {some(in_the_way)}. Nothing was changed. "
                "Commit, stash or move it, then merge again."
            )
        # A git older than 2.38 cannot try a merge aside. There the real one fails, and is aborted.
        trial = user.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", "HEAD", branch.commit)
        if trial.returncode == 1 and (conflicts := split(trial.stdout)[1:]):
            raise GitError(
                f"The change conflicts with your commits in {some(conflicts)}. Nothing was changed. "
                f"Run `git merge {branch.name}` to resolve it by hand."
            )

    def _is_file(self, path: bytes) -> bool:
        place = self._root / os.fsdecode(path)
        return place.is_symlink() or place.is_file()

    def _apply(self, starts: list[Snapshot | None]) -> None:
        if all((start or self._base.snapshot).tree == self._snapshot.tree for start in starts):
            raise UsageError("The session changed no files, so there is nothing to apply.")
        with self._store.scratch() as scratch:
            ways = []
            for start, git, patch in (way for each in starts for way in self._patches(each, scratch)):
                if (trial := git.attempt(*_APPLY, "--check", data=patch)).returncode == 0:
                    return self._write(start, git, patch)
                ways.append((git, patch))
            if any(git.attempt(*_APPLY, "--check", "--reverse", data=patch).returncode == 0 for git, patch in ways):
                raise GitError(f"The change is already in {self._root}. Nothing was changed.")
        raise GitError(
            f"The change does not fit the files as they are now, and nothing was changed:\n{said(trial.stderr)}\n"
            f"Undo or move your edits there, or take what you need from {self._command('checkout')}."
        )

    def _patches(self, taken: Snapshot | None, scratch: Path) -> Iterator[tuple[Snapshot, Git, bytes]]:
        """Exact bytes come first. They fail where the checkout's line endings or filters are not the workspace's."""
        start, exact = taken or self._base.snapshot, self._store.git.on(self._root, scratch / "index")
        yield start, exact, self._store.patch(start.tree, self._snapshot.tree, binary=True)
        if self._base.kind != "folder":
            below, tree = self._publisher.normalised(self._snapshot)
            before = self._publisher.normalised(taken)[1] if taken else below or self._store.git.text("mktree")
            yield start, self._publisher.user, self._store.patch(before, tree, binary=True)

    def _write(self, start: Snapshot, git: Git, patch: bytes) -> None:
        paths = self._store.differing(start.tree, self._snapshot.tree)
        places = [self._root / os.fsdecode(path) for path in paths]
        # git finds out that it may not write only once it has begun.
        folders = {next(folder for folder in place.parents if folder.is_dir()) for place in places}
        if shut := sorted(folder for folder in folders if not os.access(folder, os.W_OK)):
            raise GitError(f"{shut[0]} is not writable, so nothing was changed. Make it so, then apply again.")
        modes = {place: place.lstat().st_mode for place in places if place.is_file() and not place.is_symlink()}
        git.run(*_APPLY, data=patch)
        # git makes each file anew, which would open a private one to all.
        for place, mode in modes.items():
            if place.is_file() and not place.is_symlink():
                kept = stat.S_IMODE(mode) & 0o666
                # Of a program, whoever may read it may run it.
                runnable = (kept & 0o444) >> 2 if place.stat().st_mode & stat.S_IXUSR else 0
                place.chmod(kept | runnable)

    def _is_merged(self) -> bool:
        if self._branch is None or not (self._root / ".git").exists():
            return False
        user = Git.users(self._root)
        # Being on the session's own branch, to try it, is no merge.
        trying = user.maybe("symbolic-ref", "--quiet", "HEAD") == f"refs/heads/{self._branch.name}"
        targets = ([] if trying else ["HEAD"]) + ([f"refs/heads/{self._base.branch}"] if self._base.branch else [])
        return any(user.is_ancestor(self._branch.commit, target) for target in targets)

    def _reject(self) -> None:
        if self._branch is None:
            return
        user, name = self._publisher.user, self._branch.name
        if (tip := user.commit(f"refs/heads/{name}")) is None:
            return
        if name in checked_out(user):
            raise GitError(f"{name} is checked out. Switch to another branch there, then reject again.")
        if not self._publisher.is_ours(tip):
            raise GitError(
                f"{name} holds commits that are not the session's. To lose them, run `git branch -D {name}`."
            )
        user.run("update-ref", "-d", f"refs/heads/{name}", tip)
