"""Real failures for a real command: a signal at a chosen moment, and a disk that is full."""

import os
import pkgutil
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import forking
from tests.support.command import TACKROOM, Done

_EFFECTS = {"subprocess.Popen", "os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir"}


def run(project, *words, signal=None, at=0, without=()):
    """Run a command in a process group of its own, which gets `signal` just before its effect number `at`.

    Effects are processes and changes to directories, counted from the command's entry in the undo log. Gives how it
    ended, and its effects, each with its target's name. `without` names the guards to take out.
    """
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (project, dict(os.environ), [TACKROOM, *map(str, words)], scratch, signal, at, without)
        process = forking.PROCESSES.Process(target=_be_the_command, args=arguments)
        process.start()
        process.join()
        out, err, effects = (Path(scratch, name).read_text(errors="replace") for name in ("out", "err", "effects"))
    assert "Traceback" not in err and "has a bug" not in err, err
    return Done(process.exitcode, out, err), effects.splitlines()


def take_out(guard, patch=setattr):
    """`guard` is the name of a function, and what it is to return in place of doing its work."""
    name, value = guard
    owner, _, attribute = name.rpartition(".")
    patch(pkgutil.resolve_name(owner), attribute, lambda *_, **__: value)


def _be_the_command(project, environment, command, scratch, signal, at, without):
    from tackroom.cli import main

    os.setsid()
    for number, name in enumerate(("out", "err"), start=1):
        os.dup2(os.open(Path(scratch, name), os.O_WRONLY | os.O_CREAT), number)
    tally = os.open(Path(scratch, "effects"), os.O_WRONLY | os.O_CREAT)
    sys.stdout, sys.stderr = os.fdopen(1, "w", 1, closefd=False), os.fdopen(2, "w", 1, closefd=False)
    os.chdir(project)
    os.environ.clear()
    os.environ.update(environment)
    for guard in without:
        take_out(guard)
    effects = []

    def count(event, arguments):
        if event in _EFFECTS and (effects or (event == "os.rename" and "journal/undo" in str(arguments[1]))):
            effects.append(event)
            os.write(tally, f"{event} {arguments[1]!r}\n".encode())
            if signal and len(effects) == at:
                os.killpg(0, signal)

    sys.addaudithook(count)
    sys.argv = command
    main()


def run_on_a_full_disk(project, *words, free_kib):
    """The project's parent directory is a small tmpfs for the length of the command, with this much room."""
    disk = project.parent
    outside = disk.with_name("outside")
    outside.mkdir(exist_ok=True)
    script = f"""
        cp -a {outside}/. {disk}
        head -c {free_kib}K /dev/zero > {disk}/room
        cat /dev/zero > {disk}/filler 2>/dev/null
        rm {disk}/room
        (cd {project} && {shlex.join([TACKROOM, *map(str, words)])})
        code=$?
        rm {disk}/filler
        find {outside} -mindepth 1 -delete
        cp -a {disk}/. {outside}
        exit $code"""
    mounts = ["--dev-bind", "/", "/", "--bind", disk, outside, "--size", str(32 << 20), "--tmpfs", disk]
    done = subprocess.run(["bwrap", *mounts, "sh", "-c", script], capture_output=True, text=True)
    assert "Traceback" not in done.stderr and "has a bug" not in done.stderr, done.stderr
    return Done(done.returncode, done.stdout, done.stderr)


class Rewind:
    """Keeps copies of directories, to try one command after another from the same start."""

    def __init__(self, tmp_path, *directories):
        self._copies = {directory: tempfile.mkdtemp(dir=tmp_path) + "/copy" for directory in directories}
        for directory, copy in self._copies.items():
            subprocess.run(["cp", "-a", directory, copy], check=True)

    def __call__(self):
        for directory, copy in self._copies.items():
            subprocess.run(["rm", "-rf", directory], check=True)
            subprocess.run(["cp", "-a", copy, directory], check=True)
