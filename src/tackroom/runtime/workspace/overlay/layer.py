"""One sandbox's copy-on-write layer over a shared checkout.

The layer's directory is the overlay's upper directory. A path is `covered` once the layer has a say in it, and stays
so. For a covered path the layer is the whole truth: it has the file, or the file is deleted. Every other file is as the
checkout has it. So git can treat the layer as a small work tree, with an index of the covered paths alone.

The kernel allows no edit to a mounted overlay's directories. While a sandbox has it mounted, the host only reads the
layer, and writes through the mount, of which the supervisor sends it a descriptor.
"""

import contextlib
import os
import socket
import subprocess
import threading
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tackroom.runtime import safe_files
from tackroom.runtime.flock import flock
from tackroom.runtime.workspace.overlay import upper
from tackroom.runtime.workspace.overlay.checkouts import SharedCheckout


class ProjectLayer:
    """The `Overlay` of a sandbox whose own files are in `files`."""

    def __init__(self, checkout: SharedCheckout, files: Path) -> None:
        self.checkout = checkout
        self.files = files
        self._covered: set[bytes] = set()
        # Where the layer hides the checkout's entry, whose files are all in `_covered`.
        self._shadowing: set[bytes] = set()
        self._sockets: tuple[socket.socket, socket.socket] | None = None
        self._mount: int | None = None
        self._mount_lock = files.with_name("mount.lock")
        self._lock = threading.RLock()
        files.mkdir(parents=True, exist_ok=True)

    @property
    def lower(self) -> Path:
        return self.checkout.files

    def socket_for_mount(self) -> int:
        with self._lock:
            self._sockets = self._sockets or socket.socketpair(type=socket.SOCK_DGRAM)
            return self._sockets[1].fileno()

    def finish_mounting(self) -> None:
        """Look up each merged directory.

        The first lookup of one that the host made changes its parent's status. If that were left to `tar`, it would
        fail with "file changed as we read it".
        """
        with self._lock, contextlib.suppress(PermissionError):
            self._receive_mount()
            if self._mount is not None:
                for path in upper.merged(self.files, self.lower):
                    safe_files.is_directory(safe_files.path_of_descriptor(self._mount), path)

    def cover(self, paths: Iterable[bytes]) -> None:
        """Make the layer the whole truth for these paths. A sandbox sees that after the next `editing`."""
        with self._lock:
            self._covered.update(paths)

    def covered(self) -> set[bytes]:
        """The covered paths, with those that a sandbox has written or deleted by now."""
        with self._lock:
            self._scan()
            return set(self._covered)

    def own_entries(self) -> list[bytes]:
        """The topmost files and directories that are the layer's alone."""
        return safe_files.despite_modes(self.files, lambda: list(upper.unmerged(self.files, self.lower)))

    def _scan(self) -> list[bytes]:
        found = [path for path in self.own_entries() if upper.mode_of(self.lower, path)]
        for path in set(found) - self._shadowing:
            self._covered.update(upper.files_at(self.lower, path))
            self._shadowing.add(path)
        return found

    @contextlib.contextmanager
    def editing(self, paths: Collection[bytes] = ()) -> Iterator[None]:
        """Make the layer a plain directory for a while. No sandbox may be running.

        It has the covered files, and all that a sandbox would see at `paths` and on the way to them. A covered path
        that it lacks afterwards is deleted.
        """
        with self._lock:
            self.wait_until_unmounted()
            try:
                self.remove_markers()
                safe_files.despite_modes(self.files, lambda: self._copy_up(paths))
                yield
            finally:
                safe_files.despite_modes(self.files, self._hide_deleted)

    def remove_markers(self) -> None:
        """Make the layer a plain directory. It may not be mounted again before an `editing`."""
        safe_files.despite_modes(self.files, lambda: upper.remove_markers(self.files, self._scan()))

    def _copy_up(self, paths: Collection[bytes]) -> None:
        if paths:
            deleted = upper.Covered(self.lower, self._covered)
            for path in paths:
                upper.copy_up(self.files, self.lower, path, deleted.holds)
            self._scan()

    def _hide_deleted(self) -> None:
        self._scan()
        upper.Covered(self.lower, self._covered).hide_missing(self.files)

    @contextlib.contextmanager
    def writing(self, paths: Collection[bytes]) -> Iterator[Path]:
        """Yield a directory in which `safe_files` can write or delete these paths, also while a sandbox runs."""
        with self._lock:
            self._receive_mount()
            if self._mount is None:
                with self.editing(paths):
                    yield self.files
            else:
                yield safe_files.path_of_descriptor(self._mount)

    def _receive_mount(self) -> None:
        if self._sockets and self._mount is None:
            self._sockets[0].setblocking(False)
            with contextlib.suppress(BlockingIOError):
                (self._mount,) = socket.recv_fds(self._sockets[0], 1, 1)[1]
                os.set_inheritable(self._mount, False)

    def wait_until_unmounted(self) -> None:
        """`unmount`, and wait until the mount has ended. Before that, some kernels refuse to mount the layer again."""
        self.unmount()
        with self._mount_lock.open("a") as lock:
            flock(lock)

    def unmount(self) -> None:
        """Let go of the overlay of a sandbox that has ended."""
        with self._lock:
            self._receive_mount()
            for end in self._sockets or ():
                end.close()
            self._sockets = None
            mount = self._mount
            self._mount = None
            if mount is not None:
                _close_elsewhere(mount, self._mount_lock)


def editing(layer: ProjectLayer | None, paths: Collection[bytes] = ()) -> contextlib.AbstractContextManager[None]:
    """`ProjectLayer.editing`, for files that may also be a copy, which is a plain directory already."""
    return layer.editing(paths) if layer else contextlib.nullcontext()


def remove_throwaway(directory: Path, layer: ProjectLayer | None) -> None:
    """Delete the directory of a sandbox that has ended. That comes first, so that its files are never synced."""
    try:
        safe_files.remove(directory)
    finally:
        if layer:
            layer.unmount()


def _close_elsewhere(mount: int, lock: Path) -> None:
    """Have another process be the last to close a mount. It holds the `lock` until it has.

    Whoever ends an overlay waits until the whole file system under it is synced, which on a busy machine takes seconds.
    """
    with contextlib.ExitStack() as ours:
        ours.callback(os.close, mount)
        held = subprocess.DEVNULL
        # A layer that has been deleted is not mounted again.
        with contextlib.suppress(FileNotFoundError):
            held = ours.enter_context(lock.open("a")).fileno()
            flock(held, shared=True)
        command = ["/bin/sh", "-c", "read _; exec >&-"]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=mount, stderr=held, cwd="/", env={})
    assert holder.stdin
    holder.stdin.close()
    threading.Thread(target=holder.wait, daemon=True).start()
