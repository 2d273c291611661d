"""Gathering the feedback on a pull request that the agent has not had yet, as one message for it."""

import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Literal

from tackroom.core.util.excerpts import failure_excerpt
from tackroom.forges.types import Comment, FailedJob, PullRequest, Thread
from tackroom.harness.forge_wording import Point, Words, feedback_message, quoted
from tackroom.journal.events import UserSaid
from tackroom.journal.forge_links import FeedbackItem
from tackroom.journal.state.session import State
from tackroom.policy.grants import grants_for
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.commits.inert import without_controls
from tackroom.runtime.workspace.denials import Denials
from tackroom.sessions.assembly.resume_checks import with_denials_of_updates
from tackroom.sessions.forge.access import ForgeAccess
from tackroom.sessions.forge.description import STATUS_NAME
from tackroom.sessions.forge.mentions import mentions

# A message outlasts every compaction. What does not fit in one waits for the next round.
MESSAGE_CHARACTERS = 60_000
# The jobs of a matrix mostly fail in the same way, so only the first few have their logs.
LOGS_READ = 4
_LOG_CHARACTERS = 6_000
_LINES_BEFORE = 4
_EXCERPT_LINES = 40
_EXCERPT_CHARACTERS = 4_000
_FILE_BYTES = 8 * 2**20
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# GitHub, Gitea and newer GitLab runners put the time before each line, which would hide how the line begins.
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z(?: \d\d[OE])?[ +]?", re.MULTILINE)


@dataclass
class Feedback:
    """The new feedback for a session, gathered one kind after another."""

    access: ForgeAccess
    state: State
    _: KW_ONLY
    # Where the project is on this machine.
    root: Path
    # Whether any of it asks the agent for work. Talk among people goes along, but begins no round.
    is_request: bool = False
    items: list[FeedbackItem] = field(default_factory=list)
    # Whether some of it did not fit, and waits for the next round.
    has_more: bool = False
    _points: list[Point] = field(default_factory=list)
    _size: int = 0

    def message(self, by: str | None = None) -> UserSaid:
        return UserSaid(feedback_message(self._points), by=by, feedback=tuple(self.items))

    async def add_reviews(self, request: PullRequest, *, mention: str | None) -> None:
        """Add maintainers' reviews, unresolved threads and comments. A comment must have the `mention`, if any."""
        forge = self.access.forge
        for review in await forge.reviews(request):
            if review.verdict != "approved":
                await self.add_comment(request.repository, review.comment, "comment", "A review")
        for thread in await forge.threads(request):
            if not thread.is_resolved:
                await self._add_thread(request, thread)
        talk = []
        for comment in await forge.comments(request):
            if mention is None or mentions(comment.text, mention):
                await self.add_comment(request.repository, comment, "comment", "A comment on the pull request")
            else:
                talk.append(comment)
        for comment in talk if self.is_request else ():
            await self.add_comment(request.repository, comment, "comment", "Talk that may not be meant for you")

    async def add_comment(
        self, repository: str, comment: Comment, kind: Literal["comment", "issue_comment"], heading: str
    ) -> None:
        if await self._is_new(repository, comment) and self._takes_more():
            words = await self.access.words_of(repository, comment)
            by = self.access.name_of(comment.author)
            item = FeedbackItem(kind=kind, number=self._next_number, ids=(comment.id,), url=comment.url, by=by)
            self._add(item, Point(number=item.number, heading=heading, words=(words,)))

    async def add_failed_jobs(self, request: PullRequest, commit: str) -> None:
        """Add the CI jobs that fail on a commit. Each counts once for it, however often it is run again."""
        taken = self.state.forge.taken
        jobs = {f"{commit} {job.name}": job for job in await self.access.forge.failed_jobs(request, commit)}
        new = {id: job for id, job in jobs.items() if id not in taken and job.name != STATUS_NAME}
        for place, (id, job) in enumerate(new.items()):
            if not self._takes_more():
                return
            item = FeedbackItem(kind="job", number=self._next_number, ids=(id,), url=job.url)
            log = await self.access.forge.job_log(request, job) if job.log_id and place < LOGS_READ else None
            self._add(item, self._point_of_job(item, job, log))

    async def _add_thread(self, request: PullRequest, thread: Thread) -> None:
        """Add a thread in which a maintainer has said something new. What others wrote before that is its context."""
        repository = request.repository
        new = [comment for comment in thread.comments if await self._is_new(repository, comment)]
        if not new or not self._takes_more():
            return
        seen = thread.comments[: thread.comments.index(new[-1]) + 1]
        words = [await self.access.words_of(repository, comment) for comment in seen]
        item = FeedbackItem(
            kind="thread",
            number=self._next_number,
            ids=tuple(comment.id for comment in new),
            url=new[-1].url,
            by=self.access.name_of(new[-1].author),
            thread=thread.id,
        )
        lines = await off_loop(lambda: self._lines_of(thread))
        point = Point(
            number=item.number,
            heading=f"A review thread{_place_of(thread)}",
            excerpt=self.access.without_secret(lines),
            excerpt_label="The lines as the reviewer saw them",
            words=_latest(words),
        )
        self._add(item, point)

    async def _is_new(self, repository: str, comment: Comment) -> bool:
        if comment.id in self.state.forge.taken or not self.access.readable(comment.text):
            return False
        return await self.access.may_steer(repository, comment)

    @property
    def _next_number(self) -> int:
        return len(self.state.forge.items) + len(self.items) + 1

    def _takes_more(self) -> bool:
        """Whether there is room for a further point. If not, that one is noted as waiting."""
        self.has_more = self._size >= MESSAGE_CHARACTERS
        return not self.has_more

    def _add(self, item: FeedbackItem, point: Point) -> None:
        self.items.append(item)
        self._points.append(point)
        self._size += len(point.heading) + len(point.excerpt) + sum(len(each.text) for each in point.words)
        self.is_request = True

    def _point_of_job(self, item: FeedbackItem, job: FailedJob, log: str | None) -> Point:
        point = Point(number=item.number, heading=f"The CI job {quoted(job.name[:200])} has failed")
        text = "\n".join(filter(None, (job.summary, _TIMESTAMP.sub("", log or ""))))
        plain = self.access.without_secret(without_controls(text.replace("\r\n", "\n").replace("\r", "\n")))
        label = "Its log" if log else "Its log is not at hand. What its status says"
        return replace(point, excerpt=failure_excerpt(plain, characters=_LOG_CHARACTERS), excerpt_label=label)

    def _lines_of(self, thread: Thread) -> str:
        """The lines that a thread is about, unless a rule denies the agent that file."""
        state = self.state
        hidden = Denials.of(grants_for(with_denials_of_updates(state.config, state))).hidden
        if thread.path is None or thread.line is None or hidden.match(os.fsencode(thread.path)):
            return ""
        first = max((thread.start_line or thread.line) - _LINES_BEFORE, 1)
        lines = thread.hunk.splitlines()[-(thread.line - first + 1) :] or self._read(thread, first, thread.line)
        return "\n".join(lines[-_EXCERPT_LINES:])[-_EXCERPT_CHARACTERS:]

    def _read(self, thread: Thread, first: int, last: int) -> list[str]:
        if thread.is_on_old_side or not _COMMIT.fullmatch(thread.commit or "") or "\0" in (thread.path or ""):
            return []
        git = Git.users(self.root)
        name = f"{thread.commit}:{thread.path}"
        if not 0 < int(git.maybe("cat-file", "-s", name) or 0) <= _FILE_BYTES:
            return []
        content = git.attempt("cat-file", "blob", name).stdout
        return [line.decode(errors="replace") for line in content.split(b"\n")[first - 1 : last]]


def _place_of(thread: Thread) -> str:
    if thread.path is None:
        return ""
    place = f" on {quoted(thread.path)}"
    if thread.line and thread.start_line not in (None, thread.line):
        place += f", lines {thread.start_line} to {thread.line}"
    elif thread.line:
        place += f", line {thread.line}"
    if thread.line and thread.is_on_old_side:
        place += " before your change"
    return place


def _latest(words: Sequence[Words]) -> tuple[Words, ...]:
    """As many of a thread's last comments as fit in a message, and at least one."""
    kept = [words[-1]]
    room = MESSAGE_CHARACTERS - len(words[-1].text)
    for each in reversed(words[:-1]):
        room -= len(each.text)
        if room < 0:
            break
        kept.append(each)
    return tuple(reversed(kept))
