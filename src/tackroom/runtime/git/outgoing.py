"""What a push of a session's branch would publish.

A branch brings its whole history. So it may hold no commit that the user has since amended or dropped, unless the
remote has that already: it may be gone for a reason. That goes for the user's own commits below the agent's, and for
the agent's, which the user may have rewritten on its branch or after merging it.
"""

from collections.abc import Iterable, Sequence

from tackroom.core.errors import GitError, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, Branch
from tackroom.runtime.git.command import Git, said, shown


@frozen
class PublishedCommit:
    """A commit that the session has put on a branch, and whether the user has merged it."""

    branch: Branch
    is_merged: bool


@frozen
class OutgoingPush:
    """`branch` is as the user has it now. `commits` has the short id and the subject of each that the remote lacks."""

    branch: Branch
    commits: tuple[str, ...]


def outgoing(
    user: Git, base: Base, branch: Branch, offered: Sequence[PublishedCommit], remote: str
) -> OutgoingPush | None:
    """None: the user has merged the branch and then rewritten it, so their own branch is what there is to push."""
    there = _branches_of(user, remote)
    listing = _rev_list(user, branch.commit, there.values(), "--format=%H %h %s", "--no-commit-header")
    commits = dict(line.split(" ", 1) for line in listing)
    own = _own_branches(user, base)

    def refusal(commit: str, holder: str, below: str) -> UsageError:
        return UsageError(
            f"The push would publish {commits[commit]!r}, which {holder} no longer has. Nothing was sent. To leave "
            f"that commit out, run `git rebase --onto {holder} {below[:12]} {branch.name}`, then push again."
        )

    for each in reversed([each for each in offered if each.branch.commit in commits]):
        name = each.branch.name
        commit = each.branch.commit
        if each.is_merged and _rev_list(user, commit, [*own, *_head(user)]):
            if commit == branch.commit:
                return None
            raise refusal(commit, base.branch or "HEAD", commit)
        if user.commit(f"refs/heads/{name}") and not user.is_ancestor(commit, f"refs/heads/{name}"):
            raise refusal(commit, name, commit)
    if base.commit and user.commit(base.commit):
        for commit in (commit for commit in _rev_list(user, base.commit, own) if commit in commits):
            raise refusal(commit, base.branch or "HEAD", base.commit)
    if branch.name in there and not user.is_ancestor(there[branch.name], branch.commit):
        raise UsageError(
            f"{remote} has commits on {branch.name} that yours lacks. Nothing was sent. If you have rewritten them, "
            f"run `git push --force-with-lease {remote} {branch.name}`, and otherwise merge them. Then push again."
        )
    return OutgoingPush(branch, tuple(commits.values()))


def _rev_list(user: Git, tip: str, without: Iterable[str], *options: str) -> list[str]:
    revisions = "".join([f"{tip}\n", *(f"^{commit}\n" for commit in without)])
    return [
        line for line in shown(user.run("rev-list", *options, "--stdin", data=revisions.encode())).split("\n") if line
    ]


def _branches_of(user: Git, remote: str) -> dict[str, str]:
    """The remote is asked, since what was last fetched may be gone from it. A tip that is not here is as fetched."""
    address = user.text("remote", "get-url", "--push", remote)
    where = remote if address == user.text("remote", "get-url", remote) else address
    asked = Git.as_user(user.folder).attempt("ls-remote", "--heads", "--", where)
    if asked.returncode:
        raise GitError(f"git cannot reach {remote}, and nothing was sent:\n{said(asked.stderr)}")
    lines = (line.partition("\trefs/heads/") for line in shown(asked.stdout).splitlines())
    tips = {name: tip for tip, _, name in lines}
    if not tips:
        return {}
    known = user.objects(*tips.values())
    fetched = user.objects(*(f"refs/remotes/{remote}/{name}" for name in tips))
    return {name: tip for name, now, then in zip(tips, known, fetched, strict=True) if (tip := now or then)}


def _own_branches(user: Git, base: Base) -> list[str]:
    """The branch that the session began on speaks for itself. Any other may be a backup from before a rewrite."""
    if base.branch and (tip := user.commit(f"refs/heads/{base.branch}")):
        return [tip]
    return [*user.text("rev-parse", "--exclude=tackroom/*", "--branches").split(), *_head(user)]


def _head(user: Git) -> list[str]:
    """The user's own commit, which it is not while they are on a session's branch."""
    on_a_change = (user.maybe("symbolic-ref", "--quiet", "HEAD") or "").startswith("refs/heads/tackroom/")
    head = None if on_a_change else user.commit("HEAD")
    return [head] if head else []
