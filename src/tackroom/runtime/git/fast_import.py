"""Writing one commit with `git fast-import`, which is handed bytes and so never opens a file of the work tree."""

import contextlib
import shutil
import subprocess
from collections.abc import Mapping
from types import TracebackType
from typing import IO

from tackroom.core.workspace import Snapshot
from tackroom.runtime.git.command import EMAIL, NAME, Blob, Git, quote_path

_NO_REF = "refs/tackroom/scratch"


class FastImport:
    """A `git fast-import` process. It starts with the first write, so a snapshot with no change costs none."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "FastImport":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._process and self._process.returncode is None:
            # Told that it is done, git leaves no half-written pack and no crash report.
            _, errors = self._process.communicate(b"done\n")
            if isinstance(error, BrokenPipeError):
                raise self._git.failed("fast-import", errors) from None

    @property
    def _stream(self) -> IO[bytes]:
        if self._process is None:
            self._process = self._git.spawn("fast-import", "--quiet", "--force", "--done", "--date-format=now")
        assert self._process.stdin
        return self._process.stdin

    def blob(self, content: IO[bytes], size: int) -> None:
        self._stream.write(b"blob\ndata %d\n" % size)
        shutil.copyfileobj(content, self._stream)

    def commit(self, ref: str, parent: str | None, message: str, entries: dict[bytes, Blob | None]) -> Snapshot:
        """Write the commit, and return once its objects and the ref are on disk. An entry of None is a deletion."""
        return self._commit(ref, [b"from " + parent.encode()] if parent else [], message, entries, "")

    def tree(self, start: str | None, entries: Mapping[bytes, Blob | None]) -> str:
        """Write the tree `start` with these entries changed. Only the directories above them are read."""
        root = [b'M 040000 %s ""' % start.encode()] if start else []
        # A branch that is reset to nothing is never written.
        return self._commit(_NO_REF, root, "", entries, f"reset {_NO_REF}\n\n").tree

    def _commit(
        self, ref: str, start: list[bytes], message: str, entries: Mapping[bytes, Blob | None], then: str
    ) -> Snapshot:
        text = message.encode(errors="replace").replace(b"\0", b" ") + b"\n"
        lines = [f"commit {ref}\nmark :1\ncommitter {NAME} <{EMAIL}> now\ndata {len(text)}".encode(), text, *start]
        lines += [b"D " + quote_path(path) for path, blob in entries.items() if blob is None]
        lines += [b"M %s %s %s" % (blob.mode, blob.id, quote_path(path)) for path, blob in entries.items() if blob]
        with contextlib.suppress(BrokenPipeError):
            self._stream.write(b"\n".join(lines) + b"\n\n")
        assert self._process
        output, errors = self._process.communicate(f'get-mark :1\nls :1 ""\n{then}done\n'.encode())
        if self._process.returncode:
            raise self._git.failed("fast-import", errors)
        commit, _mode, _kind, tree, *_ = output.decode().split()
        return Snapshot(commit, tree)
