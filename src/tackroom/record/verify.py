"""Verifying that a record is the one that the repository's commits name.

Its hash chain and its blobs were checked as it was read.
"""

from dataclasses import field

from tackroom.core.errors import Hint
from tackroom.core.frozen import frozen
from tackroom.journal import events as e
from tackroom.record.commits import Commit, commits_naming, makes_change
from tackroom.record.record import BadRecord, Record
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.fingerprints import change_digest, changes_by_file
from tackroom.runtime.git.publish import RECORDS


@frozen
class Verified:
    """The result of verifying a record."""

    session: str
    head: str
    events: int
    children: int
    blobs: int
    content: bool
    snapshots: int = 0
    # How many of its first events the commits vouch for.
    vouched: int = 0
    later_steps: int = 0
    # The commits that name the record.
    commits: list[str] = field(default_factory=list)
    # Those of them that were rebased.
    moved: list[str] = field(default_factory=list)


def verify(record: Record, repository: Git | None, *, with_snapshots: bool) -> Verified:
    """Verify a record against a repository's commits, or raise `BadRecord`."""
    entries = record.entries[record.session]
    found = commits_naming(repository, record.session, "--exclude=refs/tackroom/*", "--all") if repository else []
    seals = [seal_named(record, commit) for commit in found]
    moved = [c.id for c, seal in zip(found, seals, strict=True) if repository and _moved(record, repository, c, seal)]
    vouched = max((seal.seq for seal in seals), default=0)
    snapshots = 0
    if record.git and with_snapshots and _has_snapshots(record):
        snapshots = _check_snapshots(record, record.git)
    return Verified(
        session=record.session,
        head=entries[-1].hash,
        events=len(entries),
        children=len(record.entries) - 1,
        blobs=len({name for rows in record.chains.values() for row in rows for name in row.blobs}),
        content=record.has_content,
        snapshots=snapshots,
        vouched=vouched,
        later_steps=sum(isinstance(entry.event, e.Replied) for entry in entries[vouched:]),
        commits=[commit.id for commit in found],
        moved=moved,
    )


def seal_named(record: Record, commit: Commit) -> e.Entry:
    """Return the latest of the seals that the commit names."""
    seals = {entry.hash: entry for entry in record.entries[record.session] if isinstance(entry.event, e.RecordSealed)}
    heads = [head for session, head in commit.seals if session == record.session]
    missing = [head for head in heads if head not in seals]
    if missing:
        raise BadRecord(
            f"Commit {commit.id[:8]} names the seal {missing[0][:12]}, which the record of session {record.session} "
            "does not have. The record was rewritten or cut short, the commit's message was changed, or this copy of "
            "the record is older than the commit.",
            record.session,
        )
    return max((seals[head] for head in heads), key=lambda entry: entry.seq)


def _moved(record: Record, git: Git, commit: Commit, seal: e.Entry) -> bool:
    """Return whether a commit was rebased or squashed, and raise `BadRecord` if it was edited.

    A rebase or a squash gives another tree, but must add and remove the same lines.
    """
    assert isinstance(seal.event, e.RecordSealed)
    tree = seal.event.tree
    earlier = (entry.event for entry in record.entries[record.session][: seal.seq])
    base = [record.started.base, *(event.base for event in earlier if isinstance(event, e.Updated))][-1]
    start = base.commit if base else None
    if commit.tree == tree:
        return False
    if tree and makes_change(
        git,
        commit=commit,
        seal=seal.event,
        digests=seal.event.digests or _digests_of(record, git, tree, start),
        start=start,
    ):
        return True
    raise BadRecord(
        f"Commit {commit.id[:8]} names event {seal.seq} of session {record.session}, but does not hold the change that "
        "it sealed. Someone has edited the commit.",
        record.session,
        seal.seq,
        Hint("Where the session ran, compare it with", f"changes show {record.session}"),
    )


def _digests_of(record: Record, git: Git, tree: str, start: str | None) -> list[str]:
    """Compute the change's digests for a seal that has none. Its record then has the branch's commit as a parent."""
    ref = RECORDS + record.session
    originals = commits_naming(git, record.session, ref) if git.commit(ref) else []
    starts = [*(each.parent for each in originals if each.tree == tree), start]
    changes = (changes_by_file(git, each, tree) for each in starts)
    return [change_digest(by_file) for by_file in changes if by_file is not None]


def _has_snapshots(record: Record) -> bool:
    """Return whether a record's snapshots should be at hand.

    They stay with the journal. Only a record whose seals name no mode took them along, with its content.
    """
    seals = [entry.event for entry in record.entries[record.session] if isinstance(entry.event, e.RecordSealed)]
    return record.live or (record.has_content and all(seal.record is None for seal in seals))


def _check_snapshots(record: Record, git: Git) -> int:
    saved = [
        (session, entry.seq, entry.event.snapshot)
        for session, entries in record.entries.items()
        for entry in entries
        if isinstance(entry.event, e.Saved)
    ]
    asked = "".join(f"{snapshot.commit}^{{tree}}\n" for _, _, snapshot in saved).encode()
    trees = git.text("cat-file", "--batch-check=%(objectname)", data=asked).splitlines()
    for (session, seq, snapshot), tree in zip(saved, trees, strict=True):
        if tree != snapshot.tree:
            message = f"Event {seq} of session {session} names the snapshot {snapshot.commit[:12]}, which is missing."
            raise BadRecord(message, session, seq)
    return len(saved)


def require_prefix(copy: Record, journal: Record, label: str) -> None:
    """Raise `BadRecord` unless a copy is a prefix of the journal. The error names the very event that was rewritten."""
    for session, rows in copy.chains.items():
        own = journal.chains.get(session, ())
        for row in rows:
            if row.seq > len(own) or own[row.seq - 1].hash != row.hash:
                message = f"Event {row.seq} of session {session} in {label} differs from this machine's journal."
                raise BadRecord(message, session, row.seq)
