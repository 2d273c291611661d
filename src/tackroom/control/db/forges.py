"""The queue of what to look at on each project's forge, and the requests from there that have been dealt with."""

import time
from collections.abc import Iterable, Sequence

from tackroom.control.db.base import Repository
from tackroom.core.frozen import frozen
from tackroom.journal.storage.database import Transaction

POLL = "poll"
_WAKE = (
    "INSERT INTO forge_work (project, subject, due) VALUES (?, ?, ?) ON CONFLICT (project, subject) DO UPDATE "
    "SET news = forge_work.news + 1, "
    "due = CASE WHEN forge_work.due < excluded.due THEN forge_work.due ELSE excluded.due END"
)


@frozen
class Work:
    """A subject that is due."""

    project: str
    subject: str
    news: int
    failures: int


@frozen
class Cursor:
    """Since when a project follows its forge, and up to when that has been polled."""

    began: float
    polled: float
    # The commit of the project's branch that its open changes were last compared with.
    tip: str | None


def session_subject(session: str) -> str:
    return f"session {session}"


def issue_subject(number: int) -> str:
    return f"issue {number}"


def follow_session(transaction: Transaction, project: str, session: str) -> None:
    transaction.execute(_WAKE, (project, session_subject(session), time.time()))


def add_requests(transaction: Transaction, project: str, issue: int, ids: Iterable[str], session: str) -> None:
    sql = "INSERT INTO forge_requests VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    transaction.executemany(sql, [(project, issue, id, session) for id in ids])


class ForgeRepository(Repository):
    """A session's own events wake its row too, in their transaction."""

    async def follow(self, project: str, url: str, since: float) -> None:
        """Follow a forge from this time on, unless the project does already. What has failed is tried at once."""

        def save(transaction: Transaction) -> None:
            transaction.execute("DELETE FROM forges WHERE project = ? AND url <> ?", (project, url))
            sql = "INSERT INTO forges (project, url, began, polled) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
            transaction.execute(sql, (project, url, since, since))
            sql = "UPDATE forge_work SET due = ? WHERE project = ? AND failures > 0"
            transaction.execute(sql, (time.time(), project))
            transaction.execute(_WAKE, (project, POLL, time.time()))

        await self._transact(save)

    async def cursor(self, project: str) -> Cursor:
        (found,) = await self._database.fetch("SELECT began, polled, tip FROM forges WHERE project = ?", (project,))
        return Cursor(*found)

    async def save_polled(self, project: str, polled: float) -> None:
        await self._execute("UPDATE forges SET polled = ? WHERE project = ?", (polled, project))

    async def save_tip(self, project: str, tip: str) -> None:
        await self._execute("UPDATE forges SET tip = ? WHERE project = ?", (tip, project))

    async def wake_if_waiting(self, project: str, subject: str) -> None:
        """Make a subject due that was put off. One that has nothing left to do stays as it is."""
        sql = "UPDATE forge_work SET due = ?, news = news + 1 WHERE project = ? AND subject = ? AND due IS NOT NULL"
        await self._execute(sql, (time.time(), project, subject))

    async def wake(
        self, project: str, subjects: Iterable[str], *, pull_requests: Iterable[int] = (), commits: Iterable[str] = ()
    ) -> None:
        """Make these subjects due, and the sessions of these pull requests and head commits."""

        def save(transaction: Transaction) -> None:
            sql = "SELECT subject FROM forge_work WHERE project = ? AND {} = ?"
            found = set(subjects)
            for column, values in (("pull_request", pull_requests), ("head", commits)):
                for value in values:
                    found.update(
                        each for (each,) in transaction.execute(sql.format(column), (project, value)).fetchall()
                    )
            transaction.executemany(_WAKE, [(project, subject, time.time()) for subject in sorted(found)])

        await self._transact(save)

    async def projects_with_work(self) -> set[str]:
        found = await self._database.fetch("SELECT DISTINCT project FROM forge_work WHERE due <= ?", (time.time(),))
        return {project for (project,) in found}

    async def next_due(self, project: str) -> Work | None:
        sql = "SELECT subject, news, failures FROM forge_work WHERE project = ? AND due <= ? ORDER BY due LIMIT 1"
        found = await self._database.fetch(sql, (project, time.time()))
        return Work(project, *found[0]) if found else None

    async def finish(
        self, work: Work, seconds: float | None, *, has_failed: bool = False, problem: str | None = None
    ) -> None:
        """Put a subject off for so long, or with None until something happens. News of meanwhile makes it due now."""
        now = time.time()
        failures = work.failures + 1 if has_failed else 0
        key = (work.project, work.subject)

        def save(transaction: Transaction) -> None:
            sql = "UPDATE forge_work SET due = ?, failures = ?, problem = ? WHERE project = ? AND subject = ?"
            transaction.execute(sql, (now, failures, problem, *key))
            sql = "UPDATE forge_work SET due = ? WHERE project = ? AND subject = ? AND news = ?"
            transaction.execute(sql, (None if seconds is None else now + seconds, *key, work.news))
            if not work.subject.startswith(session_subject("")):
                transaction.execute("DELETE FROM forge_work WHERE project = ? AND subject = ? AND due IS NULL", key)

        await self._database.write(save)

    async def save_pull_request(self, project: str, session: str, number: int, head: str | None) -> None:
        sql = "UPDATE forge_work SET pull_request = ?, head = ? WHERE project = ? AND subject = ?"
        await self._execute(sql, (number, head, project, session_subject(session)))

    async def sessions_with_open_requests(self, project: str) -> list[str]:
        sql = "SELECT subject FROM forge_work WHERE project = ? AND head IS NOT NULL"
        return [subject.removeprefix(session_subject("")) for (subject,) in await self._database.fetch(sql, (project,))]

    async def problems(self, project: str, limit: int) -> dict[str, str]:
        """Why the last look at a subject failed, by subject."""
        sql = "SELECT subject, problem FROM forge_work WHERE project = ? AND problem IS NOT NULL AND due IS NOT NULL"
        return dict(await self._database.fetch(f"{sql} ORDER BY subject LIMIT ?", (project, limit)))

    async def problem_of(self, project: str, session: str) -> str | None:
        sql = "SELECT problem FROM forge_work WHERE project = ? AND subject = ?"
        found = await self._database.fetch(sql, (project, session_subject(session)))
        return found[0][0] if found else None

    async def requests_on(self, project: str, issue: int) -> dict[str, str]:
        """The session that got each request on an issue, by the request's id. The newest session comes last."""
        sql = (
            "SELECT forge_requests.id, session FROM forge_requests JOIN served ON served.id = session "
            "WHERE forge_requests.project = ? AND issue = ? ORDER BY number"
        )
        return dict(await self._database.fetch(sql, (project, issue)))

    async def add_requests(self, project: str, issue: int, ids: Sequence[str], session: str) -> None:
        await self._transact(lambda transaction: add_requests(transaction, project, issue, ids, session))
