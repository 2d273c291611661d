"""What a push of a session's branch would publish.

A branch brings its whole history. So it may hold no commit that the user has since amended or dropped, unless the
remote has that already: it may be gone for a reason. That goes for the user's own commits below the agent's, and for
the agent's, which the user may have rewritten on its branch or after merging it.
"""

from collections.abc import Iterable, Sequence

from tackroom.core.errors import GitError, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, Branch
from tackroom.runtime.git.command import Git, display_text, output_text


class RemoteIsAhead(UsageError):
    """The remote's branch is at `tip`, and so has commits that the user's lacks."""

    def __init__(self, remote: str, branch: str, tip: str) -> None:
        super().__init__(
            f"{remote} has commits on {branch} that yours lacks. Nothing was sent. If you have rewritten them, "
            f"run `git push --force-with-lease {remote} {branch}`, and otherwise merge them. Then push again."
        )
        self.tip = tip


@frozen
class PublishedCommit:
    """A commit that the session has put on a branch, and whether the user has merged it."""

    branch: Branch
    is_merged: bool


@frozen
class OutgoingPush:
    """What a push would send."""

    # The branch as the user has it now.
    branch: Branch
    # The short id and the subject of each commit that the remote lacks.
    commits: tuple[str, ...]
    # Those of them that are the user's own, below the change, and on no remote yet.
    unpushed_base: tuple[str, ...]


def outgoing(
    user: Git, base: Base, branch: Branch, published: Sequence[PublishedCommit], remote: str, kept: Sequence[str] = ()
) -> OutgoingPush | None:
    """Work out what a push of `branch` would send. Raises `UsageError` if it would publish a dropped commit.

    Returns None if the user has merged the branch and then rewritten it, so that their own branch is what there is to
    push. `kept` are commits that the remote has on no branch, as it has those of a pull request that was squashed.
    """
    remote_tips = _branches_of(user, remote)
    held = [*_as_known_here(user, remote, remote_tips), *filter(user.commit, kept)]
    listing = _rev_list(user, branch.commit, held, "--format=%H %h %s", "--no-commit-header")
    commits = dict(line.split(" ", 1) for line in listing)
    own = _own_branches(user, base)

    def refusal(commit: str, holder: str, below: str) -> UsageError:
        return UsageError(
            f"The push would publish {commits[commit]!r}, which {holder} no longer has. Nothing was sent. To leave "
            f"that commit out, run `git rebase --onto {holder} {below[:12]} {branch.name}`, then push again."
        )

    for each in reversed([each for each in published if each.branch.commit in commits]):
        name = each.branch.name
        commit = each.branch.commit
        if each.is_merged and _rev_list(user, commit, [*own, *_head(user)]):
            if commit == branch.commit:
                return None
            raise refusal(commit, base.branch or "HEAD", commit)
        if user.commit(f"refs/heads/{name}") and not user.is_ancestor(commit, f"refs/heads/{name}"):
            raise refusal(commit, name, commit)
    unpushed = []
    if base.commit and user.commit(base.commit):
        for commit in _rev_list(user, base.commit, own):
            if commit in commits:
                raise refusal(commit, base.branch or "HEAD", base.commit)
        fetched = user.text("rev-parse", "--remotes").split()
        unpushed = [commits[each] for each in _rev_list(user, base.commit, fetched) if each in commits]
    theirs = remote_tips.get(branch.name)
    if theirs and not (user.commit(theirs) and user.is_ancestor(theirs, branch.commit)):
        raise RemoteIsAhead(remote, branch.name, theirs)
    return OutgoingPush(branch, tuple(commits.values()), tuple(unpushed))


def _rev_list(user: Git, tip: str, without: Iterable[str], *options: str) -> list[str]:
    revisions = "".join([f"{tip}\n", *(f"^{commit}\n" for commit in without)])
    return [
        line
        for line in display_text(user.run("rev-list", *options, "--stdin", data=revisions.encode())).split("\n")
        if line
    ]


def push_address(user: Git, remote: str) -> str:
    """How to name, in a command that reads, the place that a push to the remote goes to."""
    address = user.text("remote", "get-url", "--push", remote)
    return remote if address == user.text("remote", "get-url", remote) else address


def _branches_of(user: Git, remote: str) -> dict[str, str]:
    """The tip of each of the remote's branches. It is asked, since what was last fetched may be gone from it."""
    listing = Git.as_user(user.directory).attempt("ls-remote", "--heads", "--", push_address(user, remote))
    if listing.returncode:
        raise GitError(f"git cannot reach {remote}, and nothing was sent:\n{output_text(listing.stderr)}")
    lines = (line.partition("\trefs/heads/") for line in display_text(listing.stdout).splitlines())
    return {name: tip for tip, _, name in lines}


def _as_known_here(user: Git, remote: str, tips: dict[str, str]) -> list[str]:
    """The tips' commits. A branch whose commit is not here counts as it was last fetched."""
    if not tips:
        return []
    known = user.objects(*tips.values())
    fetched = user.objects(*(f"refs/remotes/{remote}/{name}" for name in tips))
    return [tip for now, then in zip(known, fetched, strict=True) if (tip := now or then)]


def _own_branches(user: Git, base: Base) -> list[str]:
    """The tips of the branches that show which commits the user still has.

    If the branch that the session began on exists, it alone counts. Any other may be a backup from before a rewrite.
    """
    if base.branch and (tip := user.commit(f"refs/heads/{base.branch}")):
        return [tip]
    if base.target.startswith("refs/remotes/") and (tip := user.commit(base.target)):
        return [tip]
    return [*user.text("rev-parse", "--exclude=tackroom/*", "--branches").split(), *_head(user)]


def _head(user: Git) -> list[str]:
    """HEAD's commit as a list, which is empty while the user is on a session's branch."""
    on_a_change = (user.maybe("symbolic-ref", "--quiet", "HEAD") or "").startswith("refs/heads/tackroom/")
    head = None if on_a_change else user.commit("HEAD")
    return [head] if head else []
