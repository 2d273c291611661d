"""Comments, threads and reviews on GitLab, which keeps all of them as notes in discussions."""

from typing import Literal

from pydantic import BaseModel

from tackroom.forges.gitlab.api import GitLabApi
from tackroom.forges.gitlab.objects import Discussion, Note, Position, User
from tackroom.forges.types import Comment, Issue, PullRequest, Review, Thread
from tackroom.forges.wire import PAGE

Verdict = Literal["approved", "changes_requested"]

# What GitLab writes on a merge request at each verdict, in English whatever the user's language.
_SYSTEM_NOTES: dict[Verdict, str] = {
    "approved": "approved this merge request",
    "changes_requested": "requested changes",
}


class _Approval(BaseModel):
    user: User


class _Approvals(BaseModel):
    approved_by: list[_Approval]


class _Reviewer(BaseModel):
    user: User
    state: str


async def comments_on(api: GitLabApi, subject: Issue | PullRequest) -> list[Comment]:
    """On an issue, every comment. On a merge request, those outside its threads."""
    discussions = await _discussions(api, subject)
    if isinstance(subject, PullRequest):
        discussions = [each for each in discussions if each.individual_note]
    notes = _oldest_first([note for each in discussions for note in each.notes])
    return [note.comment(subject) for note in notes if note.is_public_comment]


async def threads_of(api: GitLabApi, request: PullRequest) -> list[Thread]:
    threads = []
    for discussion in await _discussions(api, request):
        notes = [note for note in _oldest_first(discussion.notes) if note.is_public_comment]
        if notes and not discussion.individual_note:
            threads.append(_thread(request, discussion.id, notes))
    return sorted(threads, key=lambda thread: thread.comments[0].created)


async def reviews_of(api: GitLabApi, request: PullRequest) -> list[Review]:
    """The verdicts that stand now. They have no text: the summary of a review comes as a comment or a thread."""
    path = await api.path_of(request)
    approvals = await api.http.get(_Approvals, f"{path}/approvals")
    reviewers = await api.http.get_all(_Reviewer, f"{path}/reviewers")
    standing: list[tuple[User, Verdict]] = [(each.user, "approved") for each in approvals.approved_by]
    standing += [(each.user, "changes_requested") for each in reviewers if each.state == "requested_changes"]
    if not standing:
        return []
    notes = _oldest_first([note for each in await _discussions(api, request) for note in each.notes if note.system])
    reviews = []
    for user, verdict in standing:
        # Only its system note gives a verdict a time, and an id that tells it from the same person's last one. That
        # note may come a moment later. The verdict waits for it, so that it is never seen under two ids.
        own = [note for note in notes if note.author == user and note.body == _SYSTEM_NOTES[verdict]]
        if own:
            said = own[-1].model_copy(update={"body": ""})
            reviews.append(Review(said.comment(request), verdict))
    return sorted(reviews, key=lambda review: review.comment.created)


async def _discussions(api: GitLabApi, subject: Issue | PullRequest) -> list[Discussion]:
    return await api.http.get_all(Discussion, f"{await api.path_of(subject)}/discussions", PAGE)


def _oldest_first(notes: list[Note]) -> list[Note]:
    return sorted(notes, key=lambda note: (note.created_at, note.id))


def _thread(request: PullRequest, thread_id: str, notes: list[Note]) -> Thread:
    position = notes[0].position or Position()
    # A line that the change removes has only its old number.
    is_old = position.new_line is None and position.old_line is not None
    line = position.old_line if is_old else position.new_line
    start_line = None
    if position.line_range and (start := position.line_range.start):
        start_line = start.old_line if is_old else start.new_line
    resolvable = [note for note in notes if note.resolvable]
    return Thread(
        id=thread_id,
        comments=tuple(note.comment(request) for note in notes),
        is_resolved=bool(resolvable) and all(note.resolved for note in resolvable),
        path=position.old_path if is_old else position.new_path,
        line=line,
        start_line=start_line if start_line and line and start_line < line else None,
        is_on_old_side=is_old,
        commit=position.head_sha,
    )
