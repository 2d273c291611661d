"""The commits that name a record, and whether one holds the change that was sealed."""

import re
from collections.abc import Collection

from tackroom.core.frozen import frozen
from tackroom.journal.events import RecordSealed
from tackroom.runtime.fingerprints import change_digest, changes_by_file
from tackroom.runtime.git import Git, shown, split

# A squash may indent the trailers, and join those of several commits.
_TRAILERS = re.compile(r"^[ \t]*Tackroom-Session: ([0-9a-z]{1,32})\s+Tackroom-Record: (\S*)", re.MULTILINE)


@frozen
class Commit:
    """`seals` holds each session that it names, with the head of its chain."""

    id: str
    tree: str
    parent: str | None
    author: str
    date: str
    subject: str
    seals: tuple[tuple[str, str], ...]


def commits(git: Git, *revisions: str) -> list[Commit]:
    listing = git.run("rev-list", "--format=%x00%H%n%T%n%P%n%an <%ae>%n%aI%n%B%x00", *revisions, "--")
    found = []
    for text in listing.decode(errors="replace").split("\0")[1::2]:
        id, tree, parents, author, date, message = text.split("\n", 5)
        seals = tuple(_TRAILERS.findall(message))
        found.append(Commit(id, tree, parents.split(" ")[0] or None, author, date, message.split("\n")[0], seals))
    return found


def naming(git: Git, session: str, *revisions: str) -> list[Commit]:
    found = commits(git, "--fixed-strings", f"--grep=Tackroom-Session: {session}", *revisions)
    return [commit for commit in found if any(name == session for name, _ in commit.seals)]


def renames(git: Git, old: str, new: str) -> dict[bytes, bytes]:
    """Each renamed file's new path, by its old one."""
    listing = split(git.run("diff-tree", "-r", "-z", "-M", "--name-status", "--diff-filter=R", old, new))
    return dict(zip(listing[1::3], listing[2::3], strict=True))


def renamed_under(git: Git, commit: Commit, start: str | None) -> dict[bytes, bytes]:
    """For the files renamed between `start` and what the commit now lies on: each old path, by its new one."""
    if not start or not commit.parent or not git.commit(start):
        return {}
    return {new: old for old, new in renames(git, start, commit.parent).items()}


def makes_change(git: Git, commit: Commit, seal: RecordSealed, digests: Collection[str], start: str | None) -> bool:
    """Whether the commit adds and removes the lines that have one of these digests, wherever those lines now stand."""
    made = changes_by_file(git, commit.parent, commit.id) or {}
    if change_digest(made) in digests:
        return True
    own = {file.path for file in seal.files}
    renamed = {new: old for new, old in renamed_under(git, commit, start).items() if shown(new) not in own}
    return change_digest({renamed.get(path, path): digest for path, digest in made.items()}) in digests
