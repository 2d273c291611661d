"""Opening a served change to read it: its files, their lines, who wrote those, and which a person has viewed."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

from tackroom.control.auth.rights import Caller
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Conflict, NotFound
from tackroom.control.plane import ControlPlane
from tackroom.control.projects.clones import ProjectClone
from tackroom.control.sessions.commands import require_begun
from tackroom.control.sessions.results import find_session
from tackroom.control.sessions.statuses import clone_of
from tackroom.control.sessions.updating import refreshed_clone
from tackroom.core.frozen import frozen
from tackroom.core.util.line_anchors import Side
from tackroom.core.workspace import FileChange
from tackroom.journal.log import Journal, Listener
from tackroom.journal.state.session import State
from tackroom.policy.grants import grants_for
from tackroom.record.record import from_store
from tackroom.record.why import Authors
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.snapshot_store import MAX_READ_BYTES
from tackroom.runtime.workspace.denials import Patterns
from tackroom.sessions.assembly.resume_checks import with_denials_of_updates
from tackroom.sessions.review import changes
from tackroom.sessions.review.diff import Comparison, comparing
from tackroom.sessions.review.reading.authors import authors_of_line
from tackroom.sessions.review.reading.files import ComparedFile, files_of, lines_of, patch_of
from tackroom.sessions.review.reading.history import ReviewHistory
from tackroom.sessions.review.reading.lines import FileLines


@frozen
class ReadDenials:
    """What an agent may not read now. Where that is `unknown`, which says why, every path counts as denied."""

    patterns: tuple[Patterns, ...] = ()
    unknown: str | None = None

    def cover(self, path: str) -> bool:
        return self.unknown is not None or any(each.match(path.encode()) for each in self.patterns)


@dataclass(kw_only=True)
class OpenChange:
    """A change that a caller may view, compared with its target or with the round `since`. Made by `open_change`."""

    plane: ControlPlane
    caller: Caller
    row: SessionRow
    journal: Journal
    history: ReviewHistory
    clone: ProjectClone | None
    since: int | None
    comparison: Comparison
    files: list[ComparedFile]
    denials: ReadDenials

    def find(self, path: str | None) -> ComparedFile | None:
        return next((file for file in self.files if file.path == path), None)

    def require(self, path: str) -> ComparedFile:
        if (file := self.find(path)) is None:
            raise NotFound("The change has no such file. Give the `path` of one of its `files`.")
        return file

    async def lines(self, file: ComparedFile) -> FileLines | None:
        """None unless the file is text."""
        return (await off_loop(lambda: lines_of(self.comparison.git, [file]))).get(file.version)

    async def authors(self, file: ComparedFile, side: Side, number: int) -> Authors:
        """The calls that wrote a line of the new file, or removed one of the old."""
        lines = await self.lines(file)
        if lines is None or lines.position_of(side, number) is None:
            raise NotFound(f"The {side} side of that file's diff has no line {number:,} to show.")
        record = await from_store(self.plane.store, self.row.id)
        return await off_loop(lambda: authors_of_line(record, self.comparison, file, lines, side, number))

    async def set_viewed(self, file: ComparedFile, is_viewed: bool) -> None:
        marks = self.plane.db.viewed_files
        whose = (self.row.id, self.caller.id, self.since, file.path)
        if is_viewed:
            await marks.mark(*whose, version=file.version, round=self.comparison.status.round)
        else:
            await marks.unmark(*whose)


@frozen
class ServedFile:
    """One file of a change, with all of its `diff`. That is null if a side has over 16 MiB.

    `version` differs whenever the diff does. Of a file that `is_withheld`, the diff has only the added lines.
    """

    file: FileChange
    version: str
    diff: str | None
    is_withheld: bool
    is_viewed: bool


async def journal_with_a_change(plane: ControlPlane, row: SessionRow, listener: Listener | None = None) -> Journal:
    await require_begun(plane, row.id)
    journal = await Journal.open(plane.store, row.id, listener)
    if not journal.state.workspace.changed and not journal.state.delivery.published:
        raise Conflict(f"Session {row.id} has changed no files.")
    return journal


@asynccontextmanager
async def open_change(
    plane: ControlPlane, caller: Caller, name: str, since: int | None = None, *, expecting: set[str] | None = None
) -> AsyncIterator[OpenChange]:
    """The branch is fetched first, unless the change has all the files whose versions one is `expecting`."""
    row, _ = await find_session(plane, caller, name)
    history = ReviewHistory()
    journal = await journal_with_a_change(plane, row, history.see)
    state = journal.state
    changes.require_change(state)
    stack = ExitStack()

    async def compare(clone: ProjectClone | None) -> OpenChange:
        root = clone.root if clone else None
        await changes.fetch(plane.store, state, root)
        comparison = await off_loop(lambda: stack.enter_context(comparing(plane.store.home, state, root, since)))
        denials = await _read_denials(plane, row, state)
        return OpenChange(
            plane=plane,
            caller=caller,
            row=row,
            journal=journal,
            history=history,
            clone=clone,
            since=since,
            comparison=comparison,
            denials=denials,
            files=await off_loop(lambda: files_of(comparison, denials.cover)),
        )

    try:
        change = None
        if expecting and (known := await clone_of(plane, row.project)) and known.manifest:
            change = await compare(known)
        # Another replica may have drawn the page, from a later fetch.
        if change is None or not {file.version for file in change.files}.issuperset(expecting or ()):
            change = await compare(await refreshed_clone(plane, row))
        yield change
    finally:
        await off_loop(stack.close)


async def get_file(plane: ControlPlane, caller: Caller, name: str, path: str, since: int | None) -> ServedFile:
    async with open_change(plane, caller, name, since) as change:
        file = change.require(path)
        diff = None
        if max(file.sizes.values()) <= MAX_READ_BYTES:
            diff = (await off_loop(lambda: patch_of(change.comparison, change.files, file))).decode(errors="replace")
        marks = await plane.db.viewed_files.of(change.row.id, caller.id)
        return ServedFile(
            file.change, file.version, diff, file.is_withheld, marks.version_of(since, path) == file.version
        )


async def _read_denials(plane: ControlPlane, row: SessionRow, state: State) -> ReadDenials:
    """Those of the session, of the organisation, and of the project's present manifest."""
    configs = [plane.organisation.governing(with_denials_of_updates(state.config, state))]
    if clone := await clone_of(plane, row.project):
        manifest = await clone.last_seen()
        if manifest is None:
            return ReadDenials(unknown="The server has not been able to fetch the project's manifest")
        declared = [*manifest.agents, *manifest.problems]
        # An agent that is gone may have been renamed, so any agent's rules could be its own.
        names = [state.config.name] if state.config.name in declared else declared
        if manifest.problem or not manifest.problems.keys().isdisjoint(names):
            return ReadDenials(unknown=f"The manifest on {clone.branch} is broken")
        configs += [manifest.agents[name] for name in names]
    return ReadDenials(tuple(Patterns(tuple(grants_for(config).unreadable)) for config in configs))
