"""Real processes that start in milliseconds, as forks of one that has imported tackroom and has done nothing else."""

import atexit
import multiprocessing
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.support.warmth"])
# A folder that all workers share, with a file for each command that has been used in this run.
uses = None


def run_command(command, folder, environment, stdin):
    """As `subprocess.run` with `capture_output`, for the tackroom command."""
    (its_in, our_in), (our_out, its_out), (our_err, its_err) = (PROCESSES.Pipe(duplex=False) for _ in range(3))
    streams = its_in, its_out, its_err
    process = PROCESSES.Process(target=_be_the_command, args=(command, folder, environment, _umask(), streams))
    process.start()
    for stream in streams:
        stream.close()
    with ThreadPoolExecutor(3) as pool:
        try:
            pool.submit(_write_all, our_in, stdin)
            out, err = pool.map(_read_all, (our_out, our_err))
            process.join()
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.exitcode, out, err)


def _umask():
    """A fork would have that of the test which happened to start the fork server."""
    return int(re.search(r"^Umask:\s*(\d+)", Path("/proc/self/status").read_text(), re.MULTILINE)[1], 8)


def _write_all(pipe, data):
    with pipe, suppress(BrokenPipeError), open(pipe.fileno(), "wb", closefd=False) as file:
        file.write(data)


def _read_all(pipe):
    with pipe, open(pipe.fileno(), "rb", closefd=False) as file:
        return file.read()


def _be_the_command(command, folder, environment, umask, streams):
    from tackroom.cli import main

    sys.stdin.close()
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin, sys.stdout, sys.stderr = (
        os.fdopen(0, "r", encoding="utf-8", errors="surrogateescape", closefd=False),
        os.fdopen(1, "w", encoding="utf-8", errors="surrogateescape", closefd=False),
        os.fdopen(2, "w", 1, encoding="utf-8", errors="backslashreplace", closefd=False),
    )
    os.chdir(folder)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, sys.path[0] = command, os.path.dirname(command[0])
    try:
        main()
    finally:
        # What an interpreter does as it ends, and a fork does not.
        threading._shutdown()
        atexit._run_exitfuncs()
