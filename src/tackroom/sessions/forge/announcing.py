"""Showing a pushed change on its forge: one pull request, a commit status, and a reply to each point of feedback."""

from collections.abc import Awaitable
from dataclasses import KW_ONLY, dataclass, replace

from tackroom.core.frozen import frozen
from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.forges.types import CommitStatus, NewPullRequest, PullRequest
from tackroom.journal.events import ForgeSynced
from tackroom.journal.forge_links import PullRequestLink
from tackroom.journal.log import Journal
from tackroom.sessions.forge.access import ForgeAccess
from tackroom.sessions.forge.description import Description, start_marker
from tackroom.sessions.forge.replies import post_replies

# How far the forge's clock may be behind ours.
CLOCK_SLACK = 120.0
_REQUESTS_SEARCHED = 50


@frozen
class Destination:
    """Where a pull request is to come from, and where it is to go."""

    _: KW_ONLY
    repository: str
    base: str
    head_repository: str
    branch: str


@dataclass
class Announcement:
    """What was done on the forge."""

    request: PullRequest
    is_new: bool
    replies: int = 0


def link_to(request: PullRequest) -> PullRequestLink:
    return PullRequestLink(repository=request.repository, number=request.number, url=request.url, state=request.state)


async def lost_pull_request(access: ForgeAccess, journal: Journal, repository: str) -> PullRequest | None:
    """A pull request that the journal lacks: one opened just before a crash, or one that people opened and merged."""
    state = journal.state
    if state.forge.pull_request or state.forge.merged_tips or not state.forge.pushed:
        return None
    activity = await access.forge.activity_since(repository, state.forge.pushed_at - CLOCK_SLACK)
    for number in sorted(activity.pull_requests, reverse=True)[:_REQUESTS_SEARCHED]:
        request = await access.forge.pull_request(repository, number)
        was_merged = request.state == "merged" and request.head_commit == state.forge.remote_tip
        if was_merged or (start_marker(state.id) in request.text and await _is_own(access, request)):
            # What it shows is not known, so it counts as open until it is looked at.
            await journal.append(ForgeSynced(pull_request=replace(link_to(request), state="open")), sync=True)
            return request
    return None


async def announce(
    access: ForgeAccess, journal: Journal, description: Description, target: PullRequest | Destination
) -> Announcement:
    """Bring an open pull request up to date with the commit that was just pushed, or else open one."""
    found = target if isinstance(target, PullRequest) else await _existing(access, target)
    if found is None:
        assert isinstance(target, Destination)
        done = Announcement(await _open(access, _new(target, description)), is_new=True)
    else:
        done = Announcement(found, is_new=False)
    if journal.state.forge.pull_request != link_to(done.request):
        await journal.append(ForgeSynced(pull_request=link_to(done.request)), sync=True)
    if not done.is_new:
        done.request = await _renew(access, journal, description, done.request)
    if description.status:
        setting = _set_status(access, done.request, description.commit, description.status)
        await _try(access, "The commit's status was not set", setting)
    if journal.state.forge.shown != description.shown or not journal.state.forge.is_announced:
        await journal.append(ForgeSynced(shown=description.shown), sync=True)
    unanswered = len(journal.state.forge.unanswered)
    await _try(access, "A reply was not posted", post_replies(access, journal, done.request, description.commit))
    done.replies = unanswered - len(journal.state.forge.unanswered)
    return done


async def _existing(access: ForgeAccess, to: Destination) -> PullRequest | None:
    """An open pull request from the branch. A stranger can open one too, and then rewrite all that it says."""
    for request in await access.forge.pull_requests_from(to.repository, to.head_repository, to.branch):
        if await _is_own(access, request) or await access.is_maintainer(to.repository, request.author):
            return request
    return None


async def _is_own(access: ForgeAccess, request: PullRequest) -> bool:
    return request.author.id == (await access.forge.account(request.repository)).id


async def _open(access: ForgeAccess, new: NewPullRequest) -> PullRequest:
    try:
        return await access.forge.open_pull_request(new)
    except ForgeError as error:
        if error.status not in (404, 422):
            raise
        # The forges' own words do not say which branch they miss.
        raise ForgeError(f"{error} Its target was {new.base} of {new.repository}.", status=error.status) from None


async def _set_status(access: ForgeAccess, request: PullRequest, commit: str, status: CommitStatus) -> None:
    try:
        await access.forge.set_status(request, commit, status)
    except ForgeError as error:
        if isinstance(error, ForgeUnavailable) or error.status not in (403, 404):
            raise
        raise ForgeError(f"That takes write access to {request.repository}, and a token that may set one.") from None


def _new(to: Destination, description: Description) -> NewPullRequest:
    return NewPullRequest(
        repository=to.repository,
        base=to.base,
        head_repository=to.head_repository,
        branch=to.branch,
        title=description.title,
        text=description.within(""),
        is_draft=description.is_draft,
    )


async def _renew(access: ForgeAccess, journal: Journal, description: Description, request: PullRequest) -> PullRequest:
    """Renew our part of the description, and whether it is a draft. The title is people's to change."""
    text = description.within(request.text)
    is_current = text == request.text.replace("\r\n", "\n").strip() or len(text) > access.forge.text_limit
    shown = journal.state.forge.shown
    # A draft that a person has made of an accepted change stays one. Marked ready, it stays so until the next commit.
    was_accepted = shown is None or shown.endswith(" accepted")
    follows = shown != description.shown and (description.is_draft or not was_accepted)
    is_draft = description.is_draft if follows and request.is_draft != description.is_draft else None
    if is_current and is_draft is None:
        return request
    return await access.forge.edit_pull_request(request, text=None if is_current else text, is_draft=is_draft)


async def _try(access: ForgeAccess, lead: str, step: Awaitable[None]) -> None:
    try:
        await step
    except ForgeUnavailable:
        raise
    except ForgeError as error:
        access.problems.append(f"{lead}. {error}")
