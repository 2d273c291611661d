"""The files of a directory that go into a collection, and their text. Git says which are ignored, in a repository or
not.
"""

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.util.text import decode_text
from tackroom.retrieval.documents import limits
from tackroom.retrieval.documents.formats import format_by_name, is_document_name
from tackroom.runtime.git.command import Git, display_text, split

MAX_FILE_BYTES = 4 * 2**20
IGNORED = "git ignores it, so it is indexed only if you add it by name"
# Nobody means these for documents, and naming each would bury the skips that matter.
_LEFTOVERS = ("node_modules/", ".venv/", "__pycache__/", ".DS_Store")
# Office and LibreOffice keep the first two beside an open document. macOS leaves the last on shares and in archives.
_SIDECAR = re.compile(r"(^|/)(~\$[^/]*|\.~lock\.[^/]*#|\._[^/]*)$")
_SECRET = re.compile(
    r"\.env([._-](?!example$|sample$|template$).+)?|.+\.(pem|key|ppk|env|tfvars|tfstate(\.backup)?)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_[^.]+)?|\.(netrc|envrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)"
    r"|\.?credentials(\.json)?",
    re.IGNORECASE,
)


class UnreadableSource(Exception):
    """A file cannot be indexed. The message says why."""


@frozen
class SourceFile:
    """A file that was found for indexing."""

    path: str
    # It changes whenever the file does.
    stamp: str = ""
    # Why it is skipped unread, if it is.
    problem: str | None = None


def repository_of(place: Path) -> Path | None:
    top = Git.users(place if place.is_dir() else place.parent).maybe("rev-parse", "--show-toplevel")
    return Path(top) if top else None


def find_sources(place: Path, home: Path) -> Iterator[SourceFile]:
    """Yield the files at `place`, which is a directory or a file, by its real path."""
    if not place.is_dir():
        yield _source(place, place.lstat())
        return
    names, ignored, unreadable = _listing(place)
    yield from (SourceFile(display_text(bytes(place / name)), problem=IGNORED) for name in ignored)
    yield from (
        SourceFile(display_text(bytes(directory)), problem="the directory cannot be read") for directory in unreadable
    )
    real: dict[Path, bool] = {}
    for path in (place / name for name in names):
        if path.parent not in real:
            # Git also lists tracked files whose directory has since become a link.
            real[path.parent] = path.parent.resolve() == path.parent and not path.parent.is_relative_to(home)
        try:
            status = path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            yield SourceFile(display_text(bytes(path)), problem=f"it cannot be read ({error.strerror})")
            continue
        if real[path.parent] and not stat.S_ISDIR(status.st_mode):
            yield _source(path, status)
        elif real[path.parent] and path != place and os.path.lexists(path / ".git"):
            yield from find_sources(path, home)


def read_bytes(path: str) -> bytes:
    try:
        # Windows has neither flag. There, links are kept out only when the files are listed.
        flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
        with open(os.open(path, flags), "rb") as file:
            return file.read(_most_bytes(path))
    except OSError as error:
        raise UnreadableSource(f"it cannot be read ({error.strerror})") from None


def text_of(data: bytes) -> str:
    if b"\0" in data:
        raise UnreadableSource("it is binary, or text that is not UTF-8")
    if len(data) > MAX_FILE_BYTES:
        raise UnreadableSource(f"it is over {MAX_FILE_BYTES // 2**20} MiB")
    try:
        return decode_text(data)
    except UnicodeDecodeError:
        raise UnreadableSource("it is not UTF-8 text") from None


def _most_bytes(name: str) -> int:
    if format_by_name(name) == "html":
        return limits.MAX_HTML_BYTES
    if is_document_name(name):
        return limits.MAX_FILE_BYTES
    return MAX_FILE_BYTES


def _source(path: Path, status: os.stat_result) -> SourceFile:
    name = display_text(bytes(path))
    most = _most_bytes(name)
    problems = {
        # A link may lead out of the directory, or give a hidden file a name that no rule covers.
        "it is a symlink": stat.S_ISLNK(status.st_mode),
        "it is not a regular file": not stat.S_ISREG(status.st_mode),
        "its name is not UTF-8": name != str(path),
        "files of this name hold secrets": _SECRET.fullmatch(path.name),
        f"it is over {most // 2**20} MiB": status.st_size > most,
    }
    stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return SourceFile(name, stamp, next((problem for problem, has in problems.items() if has), None))


def _listing(directory: Path) -> tuple[list[str], list[str], list[Path]]:
    """The files that are not ignored, the paths that are, and the directories that git could not open."""
    others = ("ls-files", "-z", "--others", "--exclude-standard", *(f"--exclude={name}" for name in _LEFTOVERS))
    git = Git.users(directory)
    top = repository_of(directory) or directory
    done = git.attempt(*others, "--cached")
    # A directory that a person names is wanted, even if the repository around it ignores it.
    if done.returncode or not done.stdout.strip(b"./\0"):
        with tempfile.TemporaryDirectory(prefix="tackroom-") as empty:
            Git.private(Path(empty)).run("init", "--quiet", "--bare", "--template=")
            spare = Git.private(Path(empty)).on(directory, Path(empty, "index"))
            top = directory
            done = spare.attempt(*others, "--cached")
            passed_over = spare.attempt(*others, "--ignored", "--directory")
        if done.returncode:
            raise git.failed("ls-files", done.stderr)
    else:
        passed_over = git.attempt(*others, "--ignored", "--directory")
    ignored = [name for name in map(os.fsdecode, split(passed_over.stdout)) if not name.endswith(_LEFTOVERS)]
    unreadable = [top / os.fsdecode(name) for name in re.findall(rb"could not open directory '(.+)'", done.stderr)]
    names = {name for name in map(os.fsdecode, split(done.stdout)) if not _SIDECAR.search(name)}
    return sorted(names), ignored, unreadable
