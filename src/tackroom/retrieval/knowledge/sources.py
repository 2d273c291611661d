"""Which files of a folder go into a collection, and their text. Git says which are ignored, in a repository or not."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.util.text import decode_text
from tackroom.runtime.git.command import Git, display_text, split

MAX_FILE_BYTES = 4 * 2**20
IGNORED = "git ignores it, so it is indexed only if you add it by name"
# Nobody means these for documents, and naming each would bury the skips that matter.
_LEFTOVERS = ("node_modules/", ".venv/", "__pycache__/", ".DS_Store")
_SECRET = re.compile(
    r"\.env([._-](?!example$|sample$|template$).+)?|.+\.(pem|key|ppk|env|tfvars|tfstate(\.backup)?)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_[^.]+)?|\.(netrc|envrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)"
    r"|\.?credentials(\.json)?",
    re.IGNORECASE,
)


class UnreadableSource(Exception):
    """Why a file is skipped."""


@frozen
class SourceFile:
    """`stamp` changes whenever the file does. One with a `problem` is skipped unread."""

    path: str
    stamp: str = ""
    problem: str | None = None


def repository_of(place: Path) -> Path | None:
    top = Git.users(place if place.is_dir() else place.parent).maybe("rev-parse", "--show-toplevel")
    return Path(top) if top else None


def find_sources(place: Path, home: Path) -> Iterator[SourceFile]:
    """`place` is a folder or a file, by its real path."""
    if not place.is_dir():
        yield _source(place, place.lstat())
        return
    names, ignored, unreadable = _listing(place)
    yield from (SourceFile(display_text(bytes(place / name)), problem=IGNORED) for name in ignored)
    yield from (SourceFile(display_text(bytes(folder)), problem="the folder cannot be read") for folder in unreadable)
    real: dict[Path, bool] = {}
    for path in (place / name for name in names):
        if path.parent not in real:
            # Git also lists tracked files whose folder has since become a link.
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


def read_text(path: str) -> str:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            data = file.read(MAX_FILE_BYTES)
        if b"\0" in data:
            raise UnreadableSource("it is binary, or text that is not UTF-8")
        return decode_text(data)
    except UnicodeDecodeError:
        raise UnreadableSource("it is not UTF-8 text") from None
    except OSError as error:
        raise UnreadableSource(f"it cannot be read ({error.strerror})") from None


def _source(path: Path, status: os.stat_result) -> SourceFile:
    name = display_text(bytes(path))
    problems = {
        # A link may lead out of the folder, or give a hidden file a name that no rule covers.
        "it is a symlink": stat.S_ISLNK(status.st_mode),
        "it is not a regular file": not stat.S_ISREG(status.st_mode),
        "its name is not UTF-8": name != str(path),
        "files of this name hold secrets": _SECRET.fullmatch(path.name),
        f"it is over {MAX_FILE_BYTES // 2**20} MiB": status.st_size > MAX_FILE_BYTES,
    }
    stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return SourceFile(name, stamp, next((problem for problem, has in problems.items() if has), None))


def _listing(folder: Path) -> tuple[list[str], list[str], list[Path]]:
    """The files that are not ignored, the files and folders that are, and the folders that git could not open."""
    others = ("ls-files", "-z", "--others", "--exclude-standard", *(f"--exclude={name}" for name in _LEFTOVERS))
    git = Git.users(folder)
    top = repository_of(folder) or folder
    done = git.attempt(*others, "--cached")
    # A folder that a person names is wanted, even if the repository around it ignores it.
    if done.returncode or not done.stdout.strip(b"./\0"):
        with tempfile.TemporaryDirectory(prefix="tackroom-") as empty:
            Git.private(Path(empty)).run("init", "--quiet", "--bare", "--template=")
            spare = Git.private(Path(empty)).on(folder, Path(empty, "index"))
            top = folder
            done = spare.attempt(*others, "--cached")
            passed_over = spare.attempt(*others, "--ignored", "--directory")
        if done.returncode:
            raise git.failed("ls-files", done.stderr)
    else:
        passed_over = git.attempt(*others, "--ignored", "--directory")
    ignored = [name for name in map(os.fsdecode, split(passed_over.stdout)) if not name.endswith(_LEFTOVERS)]
    unreadable = [top / os.fsdecode(name) for name in re.findall(rb"could not open directory '(.+)'", done.stderr)]
    return sorted(set(map(os.fsdecode, split(done.stdout)))), ignored, unreadable
