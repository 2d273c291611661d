"""Journalling that a pull request was merged."""

from tackroom.forges.types import PullRequest
from tackroom.journal.events import ForgeSynced
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.sessions.forge.access import ForgeAccess
from tackroom.sessions.forge.announcing import link_to
from tackroom.sessions.review import changes
from tackroom.sessions.review.recovery import record_review
from tackroom.sessions.review.status import branch_of


def is_all_pushed(state: State, request: PullRequest) -> bool:
    """Whether the pull request has had all of the session's work. Merging the target in is no work of its own."""
    delivery = state.delivery
    branch = branch_of(state)
    if branch is None or delivery.lacks_edits:
        return False
    sent = (state.forge.remote_tip, request.head_commit)
    places = [place for place, each in enumerate(delivery.rounds) if each.commit in sent]
    if not places:
        return bool(delivery.head and delivery.head.commit in sent)
    return not any(each.answers for each in delivery.rounds[places[-1] + 1 :])


async def record_merge(access: ForgeAccess, journal: Journal, request: PullRequest) -> bool:
    """Journal the merge, under the session's lock. False: it lacks a later revision, so the change stays open."""
    state = journal.state
    is_whole = is_all_pushed(state, request)
    if is_whole:
        by = access.name_of(request.ended_by) if request.ended_by else ""
        await record_review(journal, changes.review_of(state, "merged", by), request.merge_commit)
    await journal.append(ForgeSynced(pull_request=link_to(request)), sync=True)
    return is_whole
