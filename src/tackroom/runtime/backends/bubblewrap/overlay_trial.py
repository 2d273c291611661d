"""Finding out, by trying, whether bubblewrap can mount a project as an overlay."""

import os
import stat
import subprocess
import tempfile
from pathlib import Path

from tackroom.core.util.ids import digest
from tackroom.runtime import safe_files
from tackroom.runtime.workspace.overlay.upper import OPAQUE

# It needs a whiteout that the host made to hide a file, and a file system that can mark a directory as opaque.
_SCRIPT = 'cd "$1" && test ! -e deleted && rm -r remade && mkdir remade && ls -i kept'


def overlays_work(program: str, directory: Path) -> bool:
    """Whether they work in this directory. A yes is kept there, since ending an overlay syncs the whole disk."""
    answer = directory / "overlays-work"
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        machine = digest(repr((boot, program, os.stat(program).st_mtime_ns, directory.stat().st_dev, os.getuid())))
        if answer.exists() and answer.read_text() == machine:
            return True
        trial = Path(tempfile.mkdtemp(dir=directory, prefix=".trial-"))
        try:
            works = _try(program, trial)
        finally:
            safe_files.remove(trial)
        if works:
            answer.write_text(machine)
        return works
    except (OSError, subprocess.TimeoutExpired):
        return False


def _try(program: str, trial: Path) -> bool:
    for name in ("lower/remade", "upper", "work", "merged"):
        (trial / name).mkdir(parents=True)
    for name in ("deleted", "kept", "remade/file"):
        (trial / "lower" / name).touch()
    os.mknod(trial / "upper/deleted", stat.S_IFCHR, 0)
    overlay = ("--overlay-src", trial / "lower", "--overlay", trial / "upper", trial / "work", trial / "merged")
    command = (
        program,
        "--unshare-user",
        "--ro-bind",
        "/",
        "/",
        *overlay,
        "/bin/sh",
        "-c",
        _SCRIPT,
        "sh",
        trial / "merged",
    )
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={"PATH": os.defpath}, timeout=120)
    # The sandbox's git knows an unchanged file by its inode number.
    keeps_numbers = done.stdout.split()[:1] == [b"%d" % (trial / "lower/kept").stat().st_ino]
    return keeps_numbers and os.getxattr(trial / "upper/remade", OPAQUE) == b"y"
