"""Finding a change in any of the user's branches, where they may have merged it with git itself."""

from collections.abc import Iterable
from pathlib import Path

from tackroom.journal.state.change import Round
from tackroom.journal.state.session import State
from tackroom.record.commits import Commit, commits_naming
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.fingerprints import changes_by_file

# No commit is older than its session, but for a clock that is wrong.
_CLOCK_SLACK = 86_400


def is_in_any_branch(state: State, git: Git | None = None) -> bool:
    """Whether one of the user's own branches has the change. Trailers tell too, so a rebase or a squash counts."""
    branch = state.delivery.published.branch if state.delivery.published else None
    if not (state.base and branch and state.is_published and Path(state.base.root).is_dir()):
        return False
    git = git or Git.users(Path(state.base.root))
    if not git.maybe("rev-parse", "--git-dir"):
        return False
    own = ("--exclude=tackroom/*", f"--exclude={branch.name}", "--branches")
    if git.maybe("rev-list", "-1", branch.commit, "--not", *own) == "":
        return True
    return state.delivery.rounds[-1] in rounds_among(state, git, _since_its_start(state), *own)


def rounds_among(state: State, git: Git, *revisions: str) -> list[Round]:
    """The session's rounds that these commits hold, by their trailers, oldest first."""
    found = commits_naming(git, state.id, *revisions)
    return _named_by(state, (commit for commit in found if not _was_picked_alone(state, git, commit)))


def rounds_in(state: State, git: Git, commit: str) -> list[Round]:
    """The session's rounds that a commit's history names, however they were merged."""
    return rounds_among(state, git, _since_its_start(state), commit)


def _named_by(state: State, commits: Iterable[Commit]) -> list[Round]:
    return state.delivery.rounds_sealed_by(seal for commit in commits for _, seal in commit.seals)


def _was_picked_alone(state: State, git: Git, commit: Commit) -> bool:
    """Whether a commit is a cherry-pick of a later round without an earlier one. It has a whole squash's trailers."""
    delivery = state.delivery
    named = _named_by(state, [commit])
    own = named[-1].commit if named else None
    if own in (None, commit.id):
        return False
    before = delivery.rounds[: delivery.rounds.index(named[-1])]
    earlier = [each for each in before if each.answers and each.commit not in delivery.dropped]
    if not earlier or changes_by_file(git, commit.parent, commit.id) != changes_by_file(git, f"{own}^", str(own)):
        return False
    below = _named_by(state, commits_naming(git, state.id, _since_its_start(state), commit.id))
    return any(each not in below for each in earlier)


def _since_its_start(state: State) -> str:
    return f"--max-age={int(state.created) - _CLOCK_SLACK}"
