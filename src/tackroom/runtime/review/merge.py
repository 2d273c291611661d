"""Merging a change into the user's checkout, with their own `git merge`: their hooks, identity and signing apply."""

import subprocess
import threading
from dataclasses import KW_ONLY
from typing import Literal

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
_BLOCKING_COMMIT_HOOKS = ("pre-merge-commit", "pre-commit", "prepare-commit-msg", "commit-msg")
_OTHER_HOOKS = ("post-merge", "post-commit", "post-index-change", "pre-auto-gc")
# A squash ends in `git commit`, which has hooks of its own.
_SQUASH_ONLY_HOOKS = ("pre-commit", "post-commit")
_POLL_SECONDS = 0.1


class TargetMoved(GitError):
    """HEAD is no longer the commit that the merge was checked on."""


@frozen
class MergePlan:
    """How to merge a change's branch."""

    _: KW_ONLY
    # The commit that HEAD must still be. None: any.
    onto: str | None = None
    # The message of the commit that the merge makes. With one, it is never a fast-forward.
    message: str | None = None
    # Makes it a squash. It is a line of `message` that no other commit has.
    squash_mark: str | None = None
    # Whether to run the hooks that the change touches. None: the user has not said.
    run_hooks: bool | None = None


@frozen
class Merged:
    """The result of a merge."""

    head: str
    # The hooks that did not run, because the change touches them.
    skipped_hooks: tuple[str, ...] = ()


def merge(log: UndoLog, user: Git, branch: Branch, plan: MergePlan, stop: threading.Event) -> Merged:
    """Merge a branch into HEAD, completely or not at all."""
    with locked(log.home, user.directory):
        require_nothing_under_way(user)
        head = user.commit("HEAD")
        if plan.onto not in (None, head):
            raise TargetMoved("Your branch kept moving while the checks ran. Nothing was merged. Merge again.")
        if head is None and plan.message:
            raise UsageError("Your branch has no commit to merge onto yet. Merge without --squash and --message.")
        is_ahead = head is None or user.is_ancestor(head, branch.commit)
        if not is_ahead and not plan.squash_mark and _fast_forward_setting(user) == "only":
            raise GitError(
                "Your git settings allow only a fast-forward, and your branch has moved. Nothing was changed.",
                Hint("To make one commit of it", f"changes merge {log.session} --squash"),
                Hint("Or merge it again after", f"changes update {log.session}"),
            )
        change = change_from_head(user, branch.commit if is_ahead else _merged_tree(user, branch))
        require_nothing_lost(user, change)
        makes_commit = not is_ahead or plan.message is not None or _avoids_fast_forward(user, head, branch)
        if makes_commit:
            _require_nothing_staged(user)
        names = _hooks_of(plan)
        skipped = [] if plan.run_hooks else _hooks_to_skip(user, change, log.session, plan, makes_commit=makes_commit)
        with moving_branch(log, user, branch.commit, change, plan.squash_mark) as move:
            git = Git.as_user(user.directory)
            if skipped:
                directory = hooks.without_hooks(user, names, skipped, move.backups.directory / "hooks")
                git = git.configured({"core.hooksPath": directory})
            # The commit is in the file's name, so that recovery can tell the git of a killed squash by its arguments.
            message = move.backups.directory / f"message-{branch.commit}"
            message.write_bytes((plan.message or f"Merge branch '{branch.name}'").encode(errors="replace"))
            options = ("--no-edit", "--no-autostash", "--no-overwrite-ignore")
            text = ("--cleanup=whitespace", f"--file={message}")
            if plan.squash_mark:
                _run(git, stop, "merge", *options, "--squash", "--ff", "--no-commit", branch.commit)
                _run(git, stop, "commit", "--allow-empty", *text)
            else:
                no_fast_forward = ("--no-ff",) if is_ahead and makes_commit else ()
                _run(git, stop, "merge", *options, "--no-squash", "--commit", *no_fast_forward, *text, branch.commit)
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


def _avoids_fast_forward(user: Git, head: str | None, branch: Branch) -> bool:
    """Whether to make a merge commit although HEAD could fast-forward.

    After an update, HEAD is a second parent in the change's branch. A fast-forward would then push the target's own
    commits out of its first-parent history.
    """
    if head is None:
        return False
    if (setting := _fast_forward_setting(user)) != "allowed":
        return setting == "never"
    oldest = user.text("rev-list", "--first-parent", "--parents", branch.commit, f"^{head}").rpartition("\n")[2]
    return oldest.split()[1:2] != [head]


def _fast_forward_setting(user: Git) -> Literal["allowed", "never", "only"]:
    """What the user's settings say. The branch's own options come before `merge.ff`."""
    name = user.maybe("symbolic-ref", "--quiet", "--short", "HEAD")
    options = (user.maybe("config", f"branch.{name}.mergeOptions") or "").split()
    if "--no-ff" in options:
        return "never"
    if "--ff-only" in options:
        return "only"
    if "--ff" not in options and user.maybe("config", "merge.ff") == "only":
        return "only"
    return "never" if user.maybe("config", "--type=bool", "merge.ff") == "false" else "allowed"


def _hooks_of(plan: MergePlan) -> list[str]:
    """The hooks that git may run for this kind of merge."""
    left_out = ("pre-merge-commit",) if plan.squash_mark else _SQUASH_ONLY_HOOKS
    return [name for name in (*_BLOCKING_HOOKS, *_BLOCKING_COMMIT_HOOKS, *_OTHER_HOOKS) if name not in left_out]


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


def _hooks_to_skip(user: Git, change: TreeChange, session: str, plan: MergePlan, *, makes_commit: bool) -> list[str]:
    """The hooks that the change touches. Raises `UsageError` where the user must decide first.

    Skipping a hook that guards the merge is the user's choice as much as running the agent's version of it.
    """
    command = f"changes merge {session}{' --squash' if plan.squash_mark else ''}"
    if settings := hooks.touched_settings(user, change.paths):
        raise UsageError(
            f"The change touches the program that your git setting {settings[0]} names, and git would run the agent's "
            "version on this machine. Nothing was changed.",
            Hint("Read the change, then run", f"{command} --hooks"),
        )
    touched = hooks.touched_hooks(user, _hooks_of(plan), change.paths)
    guards = (*_BLOCKING_HOOKS, *_BLOCKING_COMMIT_HOOKS) if makes_commit else _BLOCKING_HOOKS
    touched_guards = [name for name in touched if name in guards]
    if touched_guards and plan.run_hooks is None:
        raise UsageError(
            f"The change touches {touched[touched_guards[0]]}, which your {touched_guards[0]} hook may run or read on "
            "this machine. Nothing was changed. Read the change first.",
            Hint("To let the hook run", f"{command} --hooks"),
            Hint("To merge without that hook", f"{command} --no-hooks"),
        )
    return list(touched)


def _run(git: Git, stop: threading.Event, *arguments: str) -> None:
    with git.spawn(*arguments, stdin=subprocess.DEVNULL) as process:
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
