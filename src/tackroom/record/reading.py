"""Parsing an untrusted record file. It runs nothing, and all that later views rely on is checked here."""

import hashlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json

from tackroom.core.children import MAX_TREE_DEPTH
from tackroom.core.errors import Hint, UsageError
from tackroom.core.util.ids import digest
from tackroom.journal import codec
from tackroom.journal import events as e
from tackroom.journal.bundle import FORMAT, end_line
from tackroom.journal.state import fold
from tackroom.journal.state.session import State
from tackroom.record.record import BadRecord, Record
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.publish import RECORD_FILE, RECORDS

# Each use of a blob counts in full. JSON may nest 200 deep, which is its parser's limit.
MAX_BYTES = 1 << 30
MAX_LINE_BYTES = 128 << 20
MAX_EVENTS = 2_000_000
_EVENT = re.compile(rb'\{"hash":"([0-9a-f]{64})",(.*)', re.DOTALL)
_SESSION = re.compile(rb'\{"session":"([0-9a-z]{1,32})"\}')
_OBJECT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LAST_DATE = 2.5e11


def from_file(path: Path, git: Git | None = None) -> Record:
    try:
        with path.open("rb") as file:
            return read(file, str(path), git)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def sessions_in(git: Git) -> list[str]:
    """List the sessions that have a record in the repository, newest first."""
    return git.text("for-each-ref", "--sort=-committerdate", "--format=%(refname:lstrip=3)", RECORDS).split()


def from_repository(git: Git, session: str) -> Record:
    object_name = f"{RECORDS}{session}:{RECORD_FILE}"
    with git.spawn("cat-file", "blob", object_name) as process:
        assert process.stdout
        try:
            record = read(process.stdout, object_name, git)
        finally:
            process.kill()
    if record.session != session:
        raise BadRecord(f"{object_name} holds the record of another session, {record.session}.")
    return record


def read(file: IO[bytes], label: str, git: Git | None) -> Record:
    """Parse and verify a record, or raise `BadRecord`. `label` names it in error messages."""
    reader = _RecordParser()
    whole = hashlib.sha256()
    number = 0
    lines = _lines(file, label)
    for number, line in enumerate(lines, start=1):
        if line.startswith(b'{"end":') and reader.session:
            if line + b"\n" != end_line(whole.hexdigest()):
                reader.check_tree()
                raise BadRecord(
                    f"{label}:{number}: the last line does not match those before it. Events were dropped after event "
                    f"{len(reader.rows)} of session {reader.session}, or a line was changed.",
                    reader.session,
                    len(reader.rows) + 1,
                )
            if any(lines):
                raise BadRecord(f"{label}:{number + 1}: something follows the record's last line.")
            reader.check_tree()
            return Record(next(iter(reader.chains)), reader.chains, reader.entries, git)
        whole.update(line + b"\n")
        try:
            if number == 1:
                _check_format(line)
            else:
                reader.feed(line)
        except (BadRecord, codec.DamagedEvent) as error:
            problem = str(error)
            if isinstance(error, codec.DamagedEvent) and "newer" not in error.problem:
                problem = error.problem
            raise BadRecord(f"{label}:{number}: {problem}", error.session, error.seq) from None
    where = "before its first event"
    if reader.session:
        where = f"after event {len(reader.rows)} of session {reader.session}"
    raise BadRecord(f"{label}:{number + 1}: the record is cut off {where}.", reader.session, len(reader.rows) + 1)


def _lines(file: IO[bytes], label: str) -> Iterator[bytes]:
    """Yield a record's lines, without the byte order mark or carriage returns that an editor or a checkout may add."""
    size = 0
    while line := file.readline(MAX_LINE_BYTES + 1):
        if len(line) > MAX_LINE_BYTES or size + len(line) > MAX_BYTES:
            raise BadRecord(
                f"{label} is over the limit of {MAX_BYTES >> 30} GiB, or of {MAX_LINE_BYTES >> 20} MiB a line."
            )
        text = line.removesuffix(b"\r\n").removesuffix(b"\n")
        yield text if size else text.removeprefix(b"\xef\xbb\xbf")
        size += len(line)


def _check_format(line: bytes) -> None:
    if line.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise BadRecord("it was saved as UTF-16, as PowerShell's `>` does. Save it as UTF-8.")
    found = re.fullmatch(rb'\{"tackroom_record":([1-9]\d{0,5})[,}].*', line)
    if not found:
        raise BadRecord("this is not a tackroom record.", hint=Hint("Make one with", "export ID --format jsonl"))
    if int(found[1]) > FORMAT:
        raise BadRecord(f"it has format {int(found[1])}, and this tackroom reads up to {FORMAT}. Upgrade tackroom.")


@dataclass
class _RecordParser:
    """Parses a record line by line, checking each hash chain and folding each session's state."""

    session: str | None = None
    rows: list[codec.Row] = field(default_factory=list)
    chains: dict[str, list[codec.Row]] = field(default_factory=dict)
    entries: dict[str, list[e.Entry]] = field(default_factory=dict)
    states: dict[str, State] = field(default_factory=dict)
    blobs: dict[str, str] = field(default_factory=dict)
    # For each child: its parent, and its depth.
    named: dict[str, tuple[str, int]] = field(default_factory=dict)
    # For each child that stopped: the parent, the event's number, the child, and the head that was reported.
    reported: list[tuple[str, int, str, str]] = field(default_factory=list)
    events: int = 0
    unpacked: int = 0

    def _bad_event(self, problem: str) -> BadRecord:
        seq = len(self.rows) + 1
        return BadRecord(f"Event {seq} of session {self.session} {problem}.", self.session, seq)

    def feed(self, line: bytes) -> None:
        if found := _SESSION.fullmatch(line):
            self._begin(found[1].decode())
            return
        try:
            value = from_json(line, allow_inf_nan=False)
        except ValueError as error:
            raise self._bad_event(f"is cut off or damaged ({error})") from None
        found = _EVENT.fullmatch(line)
        match value:
            case {"blob": str(name), "text": str(text)} if digest(text) == name:
                self.blobs[name] = text
            case {"blob": _}:
                raise self._bad_event("has a blob that does not match its digest")
            case {"seq": int(seq)} if self.session and found:
                if seq != len(self.rows) + 1:
                    raise self._bad_event(f"is missing or out of order: event {seq} stands in its place")
                self._event(self.session, found[1].decode(), "{" + found[2].decode(), value)
            case _:
                raise self._bad_event("is damaged: the line is no event")

    def _begin(self, session: str) -> None:
        if session in self.chains or (self.chains and session not in self.named):
            raise BadRecord(f"No event delegates to session {session}, or it is there twice.", session, 1)
        self.session = session
        self.rows = self.chains.setdefault(session, [])

    def _event(self, session: str, hash: str, body: str, value: dict[str, Any]) -> None:
        previous = self.rows[-1].hash if self.rows else session
        seq = len(self.rows) + 1
        try:
            blobs = [(name, self.blobs[name]) for _, name in value.get("blobs", ()) if name in self.blobs]
            self.events += 1
            self.unpacked += sum(len(text) for _, text in blobs)
            if self.events > MAX_EVENTS or self.unpacked > MAX_BYTES:
                raise self._bad_event(
                    f"takes the record past {MAX_EVENTS:,} events or {MAX_BYTES >> 30} GiB of content"
                )
            row = codec.Row(seq, body, hash, dict(blobs))
            entry = codec.decode(row, session, previous, may_lack_content=not self.blobs)
            if not 0 <= entry.at < _LAST_DATE or not all(map(_OBJECT.fullmatch, _objects(entry.event))):
                raise ValueError
            self._fold(session, entry)
        except (
            AssertionError,
            AttributeError,
            ArithmeticError,
            LookupError,
            RecursionError,
            StopIteration,
            TypeError,
            ValueError,
        ):
            raise self._bad_event("has the right hash, but is no event that can follow the one before") from None
        self.rows.append(row)
        self.entries.setdefault(session, []).append(entry)

    def _fold(self, session: str, entry: e.Entry) -> None:
        if entry.seq == 1:
            self.states[session] = fold.begin(session, entry)
            return
        state = self.states[session]
        event = entry.event
        fold.apply(state, entry)
        if not math.isfinite(state.requests.totals.cost.usd):
            raise ValueError
        if isinstance(event, e.Delegated):
            position = (session, self.named.get(session, ("", 0))[1] + 1)
            if (
                event.child in self.chains
                or self.named.setdefault(event.child, position) != position
                or position[1] > MAX_TREE_DEPTH
            ):
                raise ValueError
        elif isinstance(event, e.ChildStopped) and event.report.head:
            self.reported.append((session, entry.seq, state.calls[event.call].child or "", event.report.head))

    def check_tree(self) -> None:
        hashes = {session: {row.hash for row in rows} for session, rows in self.chains.items()}
        empty = next((session for session, rows in self.chains.items() if not rows), None)
        if empty:
            raise BadRecord(f"Session {empty} has no events in the record.", empty, 1)
        for session, seq, child, head in self.reported:
            if head not in hashes.get(child, ()):
                raise BadRecord(
                    f"Event {seq} of session {session} vouches for its child {child}, which is missing or changed.",
                    session,
                    seq,
                )


def _objects(event: e.Event) -> list[str]:
    """Return an event's git object names, which must not be able to pass for an option when git gets them."""
    match event:
        case e.Started():
            base = event.base
            origin = event.lineage.origin if event.lineage else None
            snapshots = [base.snapshot if base else None, origin]
            others = [base.commit if base else None]
        case e.Saved():
            snapshots = [event.snapshot]
            others = []
        case e.ChildStopped():
            snapshots = [event.report.origin, event.report.snapshot]
            others = []
        case e.RecordSealed() | e.Published():
            snapshots = []
            others = [event.tree]
        case _:
            return []
    return [*(name for each in snapshots if each for name in (each.commit, each.tree)), *filter(None, others)]
