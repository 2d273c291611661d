"""What a push of a session's branch would publish.

A branch brings its whole history. So it may rest only on commits that the remote has, or that the user's own branch
still has: one that they have since amended or dropped may be gone for a reason.
"""

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, Branch
from tackroom.runtime.git import Git, shown


@frozen
class Outgoing:
    """`branch` is as the user has it now. `commits` has the short id and the subject of each that the remote lacks."""

    branch: Branch
    commits: tuple[str, ...]


def outgoing(user: Git, base: Base, branch: Branch, remote: str) -> Outgoing:
    on_the_remote = f"--remotes={remote}/*"
    new = user.run("rev-list", "--format=%H %h %s", "--no-commit-header", branch.commit, "--not", on_the_remote, "--")
    commits = dict(line.split(" ", 1) for line in shown(new).split("\n") if line)
    if base.commit and user.commit(base.commit):
        below = user.text("rev-list", base.commit, "--not", on_the_remote, *_own_branches(user, base), "--").split()
        if dropped := [commit for commit in below if commit in commits]:
            raise UsageError(
                f"The push would publish {commits[dropped[0]]!r}, which the session started from and "
                f"{base.branch or 'your checkout'} no longer has. Nothing was sent. To leave that commit out, run "
                f"`git rebase --onto {base.branch or 'HEAD'} {base.commit[:12]} {branch.name}`, then push again."
            )
    return Outgoing(branch, tuple(commits.values()))


def _own_branches(user: Git, base: Base) -> list[str]:
    """The branch that the session began on speaks for itself. Any other may be a backup from before a rewrite."""
    if base.branch and user.commit(f"refs/heads/{base.branch}"):
        return [f"refs/heads/{base.branch}"]
    on_a_change = (user.maybe("symbolic-ref", "--quiet", "HEAD") or "").startswith("refs/heads/tackroom/")
    head = [] if on_a_change or not user.commit("HEAD") else ["HEAD"]
    return ["--exclude=tackroom/*", "--branches", *head]
