"""Finding the git commits that name a record, checking that one holds the sealed change, and blaming lines."""

import os
import re
from codecs import escape_decode
from collections.abc import Collection

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.patches import hunk_of
from tackroom.journal.events import RecordSealed
from tackroom.runtime.git.command import Git, display_text, output_text, split
from tackroom.runtime.git.fingerprints import change_digest, changes_by_file

# A squash may indent the trailers, and join those of several commits.
_TRAILERS = re.compile(r"^[ \t]*Tackroom-Session: ([0-9a-z]{1,32})\s+Tackroom-Record: (\S*)", re.MULTILINE)


@frozen
class Commit:
    """A git commit."""

    id: str
    tree: str
    parent: str | None
    author: str
    date: str
    subject: str
    # Each session that its trailers name, with the head of that session's hash chain.
    seals: tuple[tuple[str, str], ...]


def commits(git: Git, *revisions: str) -> list[Commit]:
    """List the commits that `git rev-list` gives for these arguments."""
    listing = git.run("rev-list", "--format=%x00%H%n%T%n%P%n%an <%ae>%n%aI%n%B%x00", *revisions, "--")
    found = []
    for text in listing.decode(errors="replace").split("\0")[1::2]:
        id, tree, parents, author, date, message = text.split("\n", 5)
        seals = tuple(_TRAILERS.findall(message))
        found.append(
            Commit(
                id=id,
                tree=tree,
                parent=parents.split(" ")[0] or None,
                author=author,
                date=date,
                subject=message.split("\n")[0],
                seals=seals,
            )
        )
    return found


def commits_naming(git: Git, session: str, *revisions: str) -> list[Commit]:
    """List the commits whose trailers name a session."""
    found = commits(git, "--fixed-strings", f"--grep=Tackroom-Session: {session}", *revisions)
    return [commit for commit in found if any(name == session for name, _ in commit.seals)]


def renames(git: Git, old: str, new: str) -> dict[bytes, bytes]:
    """Return each renamed file's new path, by its old one."""
    listing = split(git.run("diff-tree", "-r", "-z", "-M", "--name-status", "--diff-filter=R", old, new))
    return dict(zip(listing[1::3], listing[2::3], strict=True))


def renamed_under(git: Git, commit: Commit, start: str | None) -> dict[bytes, bytes]:
    """Return the old path, by its new one, of each file renamed between `start` and the commit's parent."""
    if not start or not commit.parent or not git.commit(start):
        return {}
    return {new: old for old, new in renames(git, start, commit.parent).items()}


def makes_change(git: Git, commit: Commit, seal: RecordSealed, digests: Collection[str], start: str | None) -> bool:
    """Return whether the commit adds and removes the lines that have one of these digests, wherever they now stand."""
    made = changes_by_file(git, commit.parent, commit.id) or {}
    if change_digest(made) in digests:
        return True
    own = {file.path for file in seal.files}
    renamed = {new: old for new, old in renamed_under(git, commit, start).items() if display_text(new) not in own}
    return change_digest({renamed.get(path, path): digest for path, digest in made.items()}) in digests


@frozen
class BlamedLine:
    """A line of a file, as it stands in one commit."""

    # None for a line that is not committed.
    commit: str | None
    path: str
    number: int
    text: str = ""


def blame(git: Git, path: str, number: int, revision: str | None = None) -> BlamedLine:
    """Find the commit that wrote a line.

    With no revision, the line is the working tree's. Lines that were moved, also to another file, are followed.
    """
    options = ("--porcelain", "--root", "--no-textconv", "-M", "-C", "--ignore-revs-file=")
    revisions = [revision] if revision else []
    done = git.attempt("blame", *options, "-L", f"{number},{number}", *revisions, "--", path)
    if done.returncode:
        raise UsageError(f"git cannot trace {path}:{number}: {output_text(done.stderr).removeprefix('fatal: ')}.")
    first, *headers, text = done.stdout.removesuffix(b"\n").split(b"\n")
    commit, number_in_commit, *_ = first.decode().split()
    name = next(line.removeprefix(b"filename ") for line in headers if line.startswith(b"filename "))
    if name.startswith(b'"'):
        name = escape_decode(name[1:-1])[0]
    content = text[1:].decode(errors="replace").removesuffix("\r")
    return BlamedLine(commit if commit.strip("0") else None, os.fsdecode(name), int(number_in_commit), content)


def line_in_tree(git: Git, line: BlamedLine, tree: str) -> BlamedLine | None:
    """Return the same line in another tree, or None where that lacks it."""
    assert line.commit
    path = line.path
    if git.maybe("cat-file", "-e", f"{tree}:{path}") is None:
        renamed = renames(git, line.commit, tree).get(os.fsencode(path))
        if renamed is None:
            return None
        path = os.fsdecode(renamed)
    options = ("-U0", "--inter-hunk-context=0", "--text", "--no-color", "--no-textconv", "--no-ext-diff")
    diff = git.run("diff", *options, "--ignore-cr-at-eol", f"{line.commit}:{line.path}", f"{tree}:{path}")
    shift = 0
    for start, removed, _, added in filter(None, map(hunk_of, diff.decode(errors="replace").split("\n"))):
        if start <= line.number < start + removed:
            return None
        if start + max(removed, 1) <= line.number:
            shift += added - removed
    return BlamedLine(tree, path, line.number + shift, line.text)
