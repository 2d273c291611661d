"""Starting a session for an issue that a maintainer has labelled, or in which one has mentioned the agent."""

from collections.abc import Sequence

from tackroom.control.auth.rights import Caller, scope_of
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
    handled = await plane.db.forges.requests_on(served.project, issue.url)
    requests = [each for each in await _requests(served, issue, comments) if each.id not in handled]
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


async def _requests(served: ServedForge, issue: Issue, comments: Sequence[Comment]) -> list[_Request]:
    """What maintainers have asked since the project began to follow its forge, oldest first."""
    access = served.access
    began = (await served.plane.db.forges.cursor(served.project)).began
    name = await served.mention()
    requests = [
        _Request(each.id, each.author, each.created, each)
        for each in comments
        if each.created >= began and mentions(each.text, name) and await access.may_steer(issue.repository, each)
    ]
    label = served.keys.label.casefold()
    if label in map(str.casefold, issue.labels):
        # A label says nothing of who put it there: a template does, for anybody.
        added = [each for each in await served.forge.labellings(issue) if each.label.casefold() == label][-1:]
        requests += [
            _Request(f"label-{each.id}", each.by, each.created)
            for each in added
            if each.created >= began and await access.is_maintainer(issue.repository, each.by)
        ]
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
        ids = [each.id for each in requests]
        await starting.start(served.plane, service, served.project, served.keys.agent, message, forge_requests=ids)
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
        if feedback.is_request and not await begin_round(served, row, journal, feedback):
            done += [comment.id for comment in comments]
        done += [comment.id for comment in comments if comment.id in journal.state.forge.taken]
    if done:
        await plane.db.forges.add_requests(served.project, issue.url, done, row.id)
    return served.keys.poll if {each.id for each in requests} - {*done} else None
