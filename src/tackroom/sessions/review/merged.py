"""Finding the changes that a person has merged with git itself, of which the journal knows nothing."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tackroom.journal.state.session import State
from tackroom.record.commits import commits
from tackroom.runtime.git.command import Git

# No commit is older than its session, but for a clock that is wrong.
_CLOCK_SLACK = 86_400


def merged_among(states: Iterable[State]) -> set[str]:
    """The sessions that are merged into one of the user's own branches. Trailers tell, so a rebase or squash counts."""
    by_root = defaultdict[str, list[tuple[State, str]]](list)
    for state in states:
        base = state.started.base
        published = state.delivery.published
        if (
            base
            and published
            and published.branch
            and state.workspace.snapshot
            and published.tree == state.workspace.snapshot.tree
        ):
            by_root[base.root].append((state, published.branch.commit))
    merged = set[str]()
    for root, changes in by_root.items():
        if not Path(root).is_dir():
            continue
        git = Git.users(Path(root))
        if not git.maybe("rev-parse", "--git-dir"):
            continue
        since = f"--max-age={int(min(state.created for state, _ in changes)) - _CLOCK_SLACK}"
        taken = commits(git, since, "--grep=Tackroom-Session: ", "--exclude=tackroom/*", "--branches")
        offered = commits(git, "--no-walk", "--ignore-missing", *(commit for _, commit in changes))
        seals = {seal for commit in taken for seal in commit.seals}
        merged |= {seal[0] for commit in offered for seal in commit.seals if seal in seals}
    return merged
