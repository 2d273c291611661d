"""One look at a served session that has an issue or a pull request: doing all that is due between the two."""

from dataclasses import dataclass

from tackroom.control.db.forges import issue_subject
from tackroom.control.db.sessions import SessionRow
from tackroom.control.forge import endings, notices, pushing
from tackroom.control.forge.polling import NEEDS_UPDATE
from tackroom.control.forge.rounds import begin_round, takes_feedback
from tackroom.control.forge.served import ServedForge
from tackroom.control.sessions.results import latest_result, result_for
from tackroom.control.sessions.statuses import with_statuses
from tackroom.forges.types import PullRequest
from tackroom.journal.log import Journal
from tackroom.runtime.blocking import off_loop
from tackroom.sessions.forge.announcing import Destination, announce, lost_pull_request
from tackroom.sessions.forge.description import describe
from tackroom.sessions.forge.feedback import Feedback
from tackroom.sessions.forge.replies import post_replies
from tackroom.sessions.result import ACTIVE
from tackroom.sessions.review.status import branch_of


async def look_at_session(served: ServedForge, session: str) -> float | None:
    row = await served.plane.db.sessions.get(session)
    if row is None:
        return None
    if not await served.plane.db.sessions.has_begun(session):
        return await _look_at_queued(served, row)
    return await _Look(served, row, await Journal.open(served.plane.store, session)).run()


async def _look_at_queued(served: ServedForge, row: SessionRow) -> float | None:
    result = await result_for(served.plane, row)
    message = row.queued.job.message if row.queued.job else None
    if issue := await notices.asking_issue(served, message.issue if message else None):
        if result.status in ACTIVE:
            await served.access.comment_once(issue, notices.started(served, row.id), f"{row.id} started")
        else:
            await served.access.comment_once(issue, notices.stopped(served, result), f"{row.id} {result.status}")
    # Nothing tells of a session that ends before it has a journal.
    return served.pause_after(row.created) if result.status in ACTIVE else None


@dataclass
class _Look:
    served: ServedForge
    row: SessionRow
    journal: Journal
    # The session's pull request, unless that is known to be merged.
    request: PullRequest | None = None

    async def run(self) -> float | None:
        served = self.served
        state = self.journal.state
        if state.forge.pull_request is None:
            await notices.tell(served, self.journal, "started", notices.started(served, state.id))
        await self._find_request()
        if self.request:
            self.request = await endings.settle(served, self.row, self.journal, self.request)
            await self._save_request()
        has_ended = state.review.reviewed is not None or (self.request is not None and self.request.state != "open")
        if not has_ended and pushing.is_ready(state):
            await self._publish()
        result = await latest_result(served.plane, state.id)
        if result.status in ACTIVE:
            return served.keys.poll
        if state.forge.issue:
            # A mention there may have waited for the session to stop.
            await served.plane.db.forges.wake_if_waiting(served.project, issue_subject(state.forge.issue.number))
        if has_ended:
            return None
        await notices.tell_of_stop(served, self.journal, result)
        if result.status == "finished" and state.config.served and not state.config.served.by_pull_request:
            await post_replies(served.access, self.journal, None, result.branch and state.delivery.rounds[-1].commit)
        if self.request and takes_feedback(self.row, result):
            await self._go_on(self.request)
        # A poll hears of comments, but not of CI. So an open pull request is looked at anyway.
        return served.pause_after(state.now) if self.request else None

    async def _find_request(self) -> None:
        link = self.journal.state.forge.pull_request
        if link is None:
            self.request = await lost_pull_request(self.served.access, self.journal, self.served.repository)
        elif link.state != "merged":
            self.request = await self.served.forge.pull_request(link.repository, link.number)

    async def _save_request(self) -> None:
        """Note by which number and commit a delivery or a poll finds this session."""
        request = self.request
        assert request
        head = self.journal.state.forge.remote_tip if request.state == "open" else None
        await self.served.plane.db.forges.save_pull_request(self.row.project, self.row.id, request.number, head)

    async def _publish(self) -> None:
        """Push, and bring the pull request up to date, as far as either is due."""
        served = self.served
        state = self.journal.state
        has_moved = self.request is not None and self.request.head_commit != state.forge.remote_tip
        if state.forge.is_announced and self.request and not has_moved and not state.forge.unanswered:
            return
        # Commits that fail the checks set the agent going. A bot that pushes after each of its own would never stop.
        if has_moved and state.forge.is_announced and state.forge.rounds > served.keys.rounds:
            await notices.tell_of_last_round(served, self.journal)
            return
        async with served.plane.store.locks.hold(state.id):
            await self.journal.catch_up()
            branch = branch_of(state)
            if not pushing.is_ready(state) or branch is None:
                return
            if has_moved or not state.forge.is_pushed:
                outcome = await pushing.push(served, self.row, self.journal)
                if outcome.held_for:
                    text = notices.holds_ci_edits(served, state.id, branch.commit, outcome.held_for)
                    await notices.tell(served, self.journal, f"ci-{branch.commit[:12]}", text)
                if outcome != pushing.Outcome():
                    return
            else:
                await pushing.fetch_change(served, state, branch)
            await self._announce(branch.name, branch.commit)

    async def _announce(self, branch: str, commit: str) -> None:
        served = self.served
        state = self.journal.state
        home = served.plane.store.home
        link = served.page("changes", state.id)
        description = await off_loop(lambda: describe(home, state, commit, root=served.clone.root, link=link))
        repository = served.repository
        new = Destination(repository=repository, base=served.clone.branch, head_repository=repository, branch=branch)
        announced = await announce(served.access, self.journal, description, self.request or new)
        self.request = announced.request
        await self._save_request()
        served.plane.events.notify_watchers(state.id)

    async def _go_on(self, request: PullRequest) -> None:
        """Begin a round if a maintainer asks for one, CI fails on the agent's commit, or the change conflicts."""
        served = self.served
        state = self.journal.state
        feedback = Feedback(served.access, state, root=served.clone.root)
        await feedback.add_reviews(request, mention=await served.mention())
        is_shown = pushing.is_ready(state) and state.forge.is_announced
        tip = state.forge.remote_tip
        # A person who pushes is at work on the branch, and their failures are their own.
        if is_shown and tip and tip not in state.delivery.since_taken_in[:1]:
            await feedback.add_failed_jobs(request, tip)
        if feedback.is_request:
            await begin_round(served, self.row, self.journal, feedback)
        elif is_shown and await self._needs_update():
            await begin_round(served, self.row, self.journal, None)

    async def _needs_update(self) -> bool:
        plane = self.served.plane
        (result,) = await with_statuses(plane, [await latest_result(plane, self.row.id)])
        return result.change is not None and result.change.state in NEEDS_UPDATE
