"""Starting a session for an issue that a maintainer has labelled, or in which one has mentioned the agent."""

from collections.abc import Container, Sequence

from tackroom.control.auth.rights import Caller, scope_of
from tackroom.control.db.forges import session_subject
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Forbidden
from tackroom.control.forge import notices
from tackroom.control.forge.rounds import begin_round, takes_feedback
from tackroom.control.forge.served import ServedForge, visiting
from tackroom.control.plane import ControlPlane
from tackroom.control.projects.registry import find_project
from tackroom.control.sessions import starting
from tackroom.control.sessions.results import result_for
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.forges.types import Account, Comment, Issue
from tackroom.journal.events import UserSaid
from tackroom.journal.log import Journal
from tackroom.sessions.forge.access import is_from_tackroom
from tackroom.sessions.forge.feedback import Feedback
from tackroom.sessions.forge.issues import read_issue, task_of
from tackroom.sessions.forge.local import locate_issue
from tackroom.sessions.forge.mentions import mentions
from tackroom.sessions.inputs import user_message
from tackroom.sessions.result import ACTIVE


@frozen
class _Request:
    """A maintainer has asked for the agent, with the label or with a `comment`."""

    id: str
    by: Account
    created: float
    comment: Comment | None = None


async def look_at_issue(served: ServedForge, number: int) -> float | None:
    """An issue has one session at a time. While that has work under way or under review, a mention goes to it."""
    plane = served.plane
    issue = await served.forge.issue(served.repository, number)
    if issue is None or not issue.is_open:
        return None
    comments = await served.forge.comments(issue)
    handled = await plane.db.forges.requests_on(served.project, number)
    requests = await _requests(served, issue, comments, handled)
    if not requests:
        return None
    if issue.is_confidential and served.keys.pull_requests:
        await served.access.comment_once(issue, notices.CONFIDENTIAL, "confidential")
        return None
    row = await plane.db.sessions.get(next(reversed(handled.values()))) if handled else None
    if row and await _is_open(plane, row):
        return await _pass_on(served, row, issue, requests)
    await _start(served, issue, comments, requests)
    return None


async def issue_as_task(
    plane: ControlPlane, caller: Caller, project: str, agent: str | None, url: str, task: str | None
) -> UserSaid:
    """The task for one of the project's own issues. The server's token may read others, which the caller may not."""
    found = await find_project(plane, caller, project)
    known = await plane.clones.of(found).known()
    caller.require("operator", scope_of(project, "agent", agent or known.default or "*"))
    async with visiting(plane, found) as served:
        config, repository, number = locate_issue(url, served.access.config)
        if (config, repository.lower()) != (served.access.config, served.repository.lower()):
            raise UsageError(f"That is not an issue of {served.repository}, which is the repository of {project}.")
        issue = await read_issue(served.access, served.repository, number)
        if issue.is_confidential and known.has_pull_requests:
            raise UsageError(notices.CONFIDENTIAL)
        own_words = None if task is None else user_message(task)
        return await task_of(served.access, issue, await served.forge.comments(issue), own_words=own_words)


async def _requests(
    served: ServedForge, issue: Issue, comments: Sequence[Comment], handled: Container[str]
) -> list[_Request]:
    """What maintainers have asked since the project began to follow its forge, and is not handled. Oldest first."""
    access = served.access
    began = (await served.plane.db.forges.cursor(served.project)).began
    name = await served.mention()
    found = [
        _Request(each.id, each.author, each.created, each)
        for each in comments
        if mentions(each.text, name) and not is_from_tackroom(each)
    ]
    label = served.keys.label.casefold()
    if label in map(str.casefold, issue.labels):
        # A label says nothing of who put it there: a template does, for anybody.
        added = [each for each in await served.forge.labellings(issue) if each.label.casefold() == label][-1:]
        found += [_Request(f"label-{each.id}", each.by, each.created) for each in added]
    new = [each for each in found if each.created >= began and each.id not in handled]
    requests = [each for each in new if await access.is_maintainer(issue.repository, each.by)]
    return sorted(requests, key=lambda each: each.created)


async def _is_open(plane: ControlPlane, row: SessionRow) -> bool:
    result = await result_for(plane, row)
    if result.status in (*ACTIVE, "waiting"):
        return True
    has_request = result.pull_request is not None and result.pull_request.state == "open"
    return result.review == "open" and (result.status == "finished" or has_request)


async def _start(served: ServedForge, issue: Issue, comments: Sequence[Comment], requests: Sequence[_Request]) -> None:
    latest = requests[-1]
    message = await task_of(served.access, issue, comments, asked_by=latest.by, asked_at=latest.created)
    try:
        service = await served.service()
        agent = served.keys.agent or (await served.clone.known()).default
        service.require("operator", scope_of(served.project, "agent", agent or "*"))
        await starting.start(
            served.plane,
            service,
            served.project,
            served.keys.agent,
            message,
            # A server that has lost its lock with its connection may be doing the same.
            key=f"webhook issue {issue.number} {requests[0].id}",
            by_trigger=True,
            forge_requests=[each.id for each in requests],
        )
    except (Forbidden, UsageError):
        await served.access.comment_once(issue, notices.cannot_start(served), f"cannot-start {latest.id}")
        raise


async def _pass_on(served: ServedForge, row: SessionRow, issue: Issue, requests: Sequence[_Request]) -> float | None:
    """Give the mentions to the issue's session, once it can take them. Adding the label again asks for nothing new."""
    plane = served.plane
    done = [each.id for each in requests if each.comment is None]
    comments = [each.comment for each in requests if each.comment]
    if comments and takes_feedback(row, await result_for(plane, row)):
        journal = await Journal.open(plane.store, row.id)
        feedback = Feedback(served.access, journal.state, root=served.clone.root)
        for comment in comments:
            await feedback.add_comment(issue.repository, comment, "issue_comment", "A comment on the issue")
        if feedback.is_request and await begin_round(served, row, journal, feedback):
            # Those that did not fit in the message wait for the next round.
            comments = [comment for comment in comments if comment.id in journal.state.forge.taken]
        done += [comment.id for comment in comments]
        # It owes a reply now, even if it was not asked for on the issue.
        await plane.db.forges.wake(served.project, [session_subject(row.id)])
    if done:
        await plane.db.forges.add_requests(served.project, issue.number, done, row.id)
    waiting = [each for each in requests if each.id not in done]
    return served.pause_after(waiting[-1].created) if waiting else None
