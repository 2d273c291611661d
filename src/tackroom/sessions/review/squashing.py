"""The message of the one commit that stands for a whole change. Its trailers keep `why` and `verify` working."""

from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.workspace import CommitText
from tackroom.journal.state.session import State
from tackroom.runtime.git.command import EMAIL, display_text
from tackroom.runtime.git.commits.messages import squash_message
from tackroom.runtime.git.identity import repository_of
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.git.trial_merge import merge_space
from tackroom.sessions.review.merged import rounds_in
from tackroom.sessions.review.status import base_in, branch_of
from tackroom.steps.committing import trailers_of


@frozen
class Squash:
    """A squash's message, and a line of it that no earlier commit of the target has."""

    message: str
    mark: str


def squash_of(home: Path, state: State, target: str | None, given: str | None, root: Path | None = None) -> Squash:
    """Describe what the change adds to the commit `target`. `given` is the user's own message."""
    base = base_in(state, root)
    branch = branch_of(state)
    store = SnapshotStore.existing(home, base)
    assert branch
    with merge_space(store, repository_of(store, base)) as space:
        # A round that was squashed in before is still in the branch's history, and not in the target's.
        merged = [target, *(each.commit for each in rounds_in(state, space.user, target))] if target else []
        # A forge's squash may have no trailers to say so.
        merged += [tip for tip in state.forge.merged_tips if tip != branch.commit and space.user.commit(tip)]
        options = ("--reverse", "--topo-order", "--no-commit-header", "--format=%P%n%an <%ae>%n%B%x00")
        listing = space.user.run("rev-list", *options, branch.commit, *(f"^{each}" for each in merged if each), "--")
    listed = (text.removeprefix("\n").split("\n", 2) for text in display_text(listing).split("\0")[:-1])
    # A merge that only brings the branch up to date says nothing. One that is also a revision describes its work.
    commits = [(author, text.strip()) for parents, author, text in listed if " " not in parents or text[:6] != "Merge "]
    people = dict.fromkeys(author for author, _ in commits if author != base.author and f"<{EMAIL}>" not in author)
    trailers = trailers_of(state)
    message = squash_message([text for _, text in commits], list(people), given, CommitText(trailers=trailers))
    return Squash(message, f"Tackroom-Record: {state.delivery.seal}")
