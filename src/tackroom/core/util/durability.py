"""Getting what was written onto the disk, so that it survives a power cut."""

import errno
import os
import sys
from pathlib import Path

# Every SQLite connection that writes needs this. It does for SQLite what `sync_descriptor` does for us.
FULL_SYNC_PRAGMAS = {"fullfsync": 1, "checkpoint_fullfsync": 1}
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY)


def sync_descriptor(descriptor: int) -> None:
    # The `fsync` of macOS leaves the data in the drive's cache.
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            # A network share may have nothing better than `fsync`. Any other failure means that the data is not safe.
            if error.errno not in _UNSUPPORTED:
                raise
        else:
            return
    os.fsync(descriptor)


def sync_path(path: Path) -> None:
    """Sync a file's contents, or the names in a directory."""
    flags = os.O_RDONLY
    if sys.platform == "win32":
        # Windows cannot open a directory this way, and NTFS logs names itself. A file must be open for writing.
        if path.is_dir():
            return
        # In text mode, opening it so would cut off a last byte that happens to be Ctrl-Z.
        flags = os.O_RDWR | os.O_BINARY
    descriptor = os.open(path, flags)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)
