"""Finding a change in any of the user's branches, where they may have merged it with git itself."""

from pathlib import Path

from tackroom.journal.state.change import Round
from tackroom.journal.state.session import State
from tackroom.record.commits import commits_naming
from tackroom.runtime.git.command import Git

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
    """The session's rounds that these commits name in their trailers, oldest first."""
    found = commits_naming(git, state.id, *revisions)
    return state.delivery.rounds_sealed_by(seal for commit in found for _, seal in commit.seals)


def rounds_in(state: State, git: Git, commit: str) -> list[Round]:
    """The session's rounds that a commit's history names, however they were merged."""
    return rounds_among(state, git, _since_its_start(state), commit)


def _since_its_start(state: State) -> str:
    return f"--max-age={int(state.created) - _CLOCK_SLACK}"
