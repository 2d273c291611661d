"""The commits that name a record, and whether one holds the change that was sealed."""

import re

from tackroom.core.frozen import frozen
from tackroom.runtime.git import Git, split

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


def same_change(git: Git, commit: Commit, start: str | None, tree: str) -> bool:
    """Whether the commit adds and removes the lines that lead from `start` to `tree`, wherever those now stand."""
    sealed, made = _lines_by_file(git, start, tree), _lines_by_file(git, commit.parent, commit.id)
    if sealed and sealed != made and start and commit.parent:
        renamed = {
            b"a/%b b/%b" % (old, old): b"a/%b b/%b" % (new, new)
            for old, new in renames(git, start, commit.parent).items()
        }
        sealed = sorted((renamed.get(file, file), lines) for file, lines in sealed)
    return sealed is not None and sealed == made


def _lines_by_file(git: Git, old: str | None, new: str) -> list[tuple[bytes, list[bytes]]] | None:
    """None: git lacks one side."""
    old = old or git.text("hash-object", "-t", "tree", "--stdin")
    options = ("-r", "-p", "-U0", "--binary", "--no-textconv", "--no-ext-diff")
    done = git.configured({"core.quotePath": "false"}).attempt("diff-tree", *options, old, new)
    files = []
    for section in (b"\n" + done.stdout.removesuffix(b"\n")).split(b"\ndiff --git ")[1:]:
        header, *hunks = section.split(b"\n@@ ")
        file, *facts = header.split(b"\n")
        facts = [fact for fact in facts if not fact.startswith((b"index ", b"--- ", b"+++ "))]
        files.append((file, facts + [line for hunk in hunks for line in hunk.split(b"\n")[1:]]))
    return None if done.returncode else sorted(files)
