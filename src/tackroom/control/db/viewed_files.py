"""The files of a change that each person has marked as viewed."""

from tackroom.control.db.base import Repository
from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest


@frozen
class ViewedMarks:
    """One person's marks on one change. `rounds` are those in which they were made."""

    versions: dict[tuple[int, str], str]
    rounds: set[int]

    def version_of(self, since: int | None, path: str) -> str | None:
        """The version of the file's diff that was viewed, if any was."""
        return self.versions.get((since or 0, digest(path)))


class ViewedFileRepository(Repository):
    """A mark names a version of a file's diff, so it is void once that is another."""

    async def of(self, session: str, person: str) -> ViewedMarks:
        sql = "SELECT since, file, version, round FROM viewed_files WHERE session = ? AND person = ?"
        rows = await self._database.fetch(sql, (session, person))
        return ViewedMarks({(since, file): version for since, file, version, _ in rows}, {row[3] for row in rows})

    async def mark(self, session: str, person: str, since: int | None, path: str, *, version: str, round: int) -> None:
        sql = (
            "INSERT INTO viewed_files VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (session, person, since, file) "
            "DO UPDATE SET version = excluded.version, round = excluded.round"
        )
        await self._execute(sql, (session, person, since or 0, digest(path), version, round))

    async def unmark(self, session: str, person: str, since: int | None, path: str) -> None:
        sql = "DELETE FROM viewed_files WHERE session = ? AND person = ? AND since = ? AND file = ?"
        await self._execute(sql, (session, person, since or 0, digest(path)))
