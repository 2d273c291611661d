"""Merging a change into the user's checkout, with their own `git merge`: their hooks, identity and signing apply."""

import subprocess
import threading

from tackroom.core.errors import GitError, Hint, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Branch
from tackroom.runtime.git.command import Git, format_paths, output_text, split
from tackroom.runtime.review import hooks
from tackroom.runtime.review.branch_move import (
    TreeChange,
    change_from_head,
    moving_branch,
    require_nothing_lost,
    require_nothing_under_way,
)
from tackroom.runtime.review.undo_log import UndoLog, locked

# The hooks that can refuse a merge: any merge, and one that makes a commit. Then those that cannot.
_BLOCKING_HOOKS = ("reference-transaction",)
_BLOCKING_COMMIT_HOOKS = ("pre-merge-commit", "prepare-commit-msg", "commit-msg")
_OTHER_HOOKS = ("post-merge", "post-index-change", "pre-auto-gc")
_HOOKS = (*_BLOCKING_HOOKS, *_BLOCKING_COMMIT_HOOKS, *_OTHER_HOOKS)
_POLL_SECONDS = 0.1


@frozen
class Merged:
    """The result of a merge."""

    head: str
    # The hooks that did not run, because the change touches them.
    skipped_hooks: tuple[str, ...] = ()


def merge(log: UndoLog, user: Git, branch: Branch, *, run_hooks: bool | None, stop: threading.Event) -> Merged:
    """Merge a branch into HEAD, completely or not at all.

    `run_hooks` says whether to run the hooks that the change touches, and is None if the user has not said.
    """
    with locked(log.home, user.directory):
        require_nothing_under_way(user)
        fast_forward = not user.commit("HEAD") or user.is_ancestor("HEAD", branch.commit)
        change = change_from_head(user, branch.commit if fast_forward else _merged_tree(user, branch))
        require_nothing_lost(user, change)
        makes_commit = not fast_forward or _never_fast_forwards(user)
        if makes_commit:
            _require_nothing_staged(user)
        skipped = []
        if not run_hooks:
            skipped = _hooks_to_skip(
                user, change, log.session, makes_commit=makes_commit, may_skip_guards=run_hooks is False
            )
        with moving_branch(log, user, branch.commit, change) as move:
            git = Git.as_user(user.directory)
            if skipped:
                directory = hooks.without_hooks(user, _HOOKS, skipped, move.backups.directory / "hooks")
                git = git.configured({"core.hooksPath": directory})
            _run_merge(git, branch, stop)
        return Merged(user.text("rev-parse", "HEAD"), tuple(skipped))


def _require_nothing_staged(user: Git) -> None:
    """Raise `GitError` if the user has staged changes.

    git would refuse too, but only after it had reset the index, and a kill then would lose what was staged.
    """
    staged = split(user.run("diff-index", "--cached", "--name-only", "-z", "HEAD")) if user.commit("HEAD") else []
    if staged:
        raise GitError(
            f"You have staged changes, which would become part of the merge commit: {format_paths(staged)}. "
            "Nothing was changed. Commit or unstage them, then merge again."
        )


def _never_fast_forwards(user: Git) -> bool:
    branch = user.maybe("symbolic-ref", "--quiet", "--short", "HEAD")
    options = user.maybe("config", f"branch.{branch}.mergeOptions") or ""
    return "--no-ff" in options or user.maybe("config", "--type=bool", "merge.ff") == "false"


def _merged_tree(user: Git, branch: Branch) -> str:
    trial = user.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", "HEAD", branch.commit)
    if trial.returncode not in (0, 1) or not trial.stdout:
        raise GitError(
            f"git cannot try the merge, which takes git 2.38. Nothing was changed:\n{output_text(trial.stderr)}"
        )
    tree, *conflicts = split(trial.stdout)
    if trial.returncode:
        raise GitError(
            f"The change conflicts with your commits in {format_paths(conflicts)}. Nothing was changed. "
            f"Run `git merge {branch.name}` to resolve it by hand."
        )
    return tree.decode()


def _hooks_to_skip(
    user: Git, change: TreeChange, session: str, *, makes_commit: bool, may_skip_guards: bool
) -> list[str]:
    """The hooks that the change touches. Raises `UsageError` where the user must decide first.

    Skipping a hook that guards the merge is the user's choice as much as running the agent's version of it.
    """
    command = f"changes merge {session}"
    if settings := hooks.touched_settings(user, change.paths):
        raise UsageError(
            f"The change touches the program that your git setting {settings[0]} names, and git would run the agent's "
            "version on this machine. Nothing was changed.",
            Hint("Read the change, then run", f"{command} --hooks"),
        )
    touched = hooks.touched_hooks(user, _HOOKS, change.paths)
    guards = (*_BLOCKING_HOOKS, *_BLOCKING_COMMIT_HOOKS) if makes_commit else _BLOCKING_HOOKS
    touched_guards = [name for name in touched if name in guards]
    if touched_guards and not may_skip_guards:
        raise UsageError(
            f"The change touches {touched[touched_guards[0]]}, which your {touched_guards[0]} hook may run or read on "
            "this machine. Nothing was changed. Read the change first.",
            Hint("To let the hook run", f"{command} --hooks"),
            Hint("To merge without that hook", f"{command} --no-hooks"),
        )
    return list(touched)


def _run_merge(git: Git, branch: Branch, stop: threading.Event) -> None:
    options = ("--no-edit", "--no-autostash", "--no-squash", "--commit", "--no-overwrite-ignore")
    message = f"Merge branch '{branch.name}'"
    with git.spawn("merge", *options, "-m", message, branch.commit, stdin=subprocess.DEVNULL) as process:
        while True:
            has_ended = process.poll() is not None
            try:
                output, errors = process.communicate(timeout=_POLL_SECONDS)
                break
            except subprocess.TimeoutExpired as waiting:
                # What a hook has left running keeps the pipes open after git has ended.
                if has_ended:
                    output = waiting.stdout or b""
                    errors = waiting.stderr or b""
                    break
                if stop.is_set():
                    process.terminate()
    if process.returncode:
        raise GitError(f"git did not merge:\n{output_text(output + errors) or 'It was stopped.'}")
