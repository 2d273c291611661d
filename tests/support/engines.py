"""A real PostgreSQL, a real Temporal and real workers, all on loopback."""

import glob
import itertools
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.command import TACKROOM, eventually
from tests.support.environment import clean_environment, require_service

# TACKROOM_TEST_POSTGRES names the folder of another version's programs. Debian keeps its own off PATH.
_FOLDERS = (
    os.environ.get("TACKROOM_TEST_POSTGRES"),
    f"/var/tmp/tackroom-engines-{os.getuid()}/bin",
    os.environ["PATH"],
    *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True),
)
_PROGRAMS = os.pathsep.join(filter(None, _FOLDERS))
_NUMBERS = itertools.count(1)


def find_program(name):
    return shutil.which(name, path=_PROGRAMS)


def program(name):
    require_service(found := find_program(name), f"{name}; run .ci/engines")
    return found


def put_on_path(*names):
    """Make these programs the user's own for this test, so that a sandbox has them."""
    folders = dict.fromkeys(os.path.dirname(program(name)) for name in names)
    os.environ["PATH"] = os.pathsep.join([*folders, os.environ["PATH"]])


def free_port():
    """One below the system's ephemeral range, where any outgoing connection could take it before its server does."""
    while True:
        port = 20_000 + secrets.randbelow(12_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class PostgreSQL:
    """It will not run as root, so then it runs as nobody, in a folder that they can reach."""

    def __init__(self, folder):
        self.folder, self.port = Path(folder), free_port()
        self._as = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
        self._as |= {"env": {"PATH": os.defpath}, "cwd": folder}
        if os.getuid() == 0:
            os.chown(folder, 65534, 65534)
        made = [program("initdb"), "--no-sync", "-A", "trust", "-U", "tackroom", "-E", "UTF8", "-D", "data"]
        subprocess.run(made, check=True, capture_output=True, **self._as)

    def url(self, name):
        return f"postgresql://tackroom@127.0.0.1:{self.port}/{name}"

    def start(self):
        command = [program("postgres"), "-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", "", "-N", "200"]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        ready = [program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "tackroom"]
        eventually(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL start")

    def stop(self):
        """As in a crash: nothing is written, and the next start recovers."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def new_database(self):
        name = f"store{next(_NUMBERS)}"
        sql(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        rows = connection.execute(statement)
        return rows.fetchall() if rows.description else []


@contextmanager
def no_statement_on_the_loop(file):
    """Gives environment variables for processes that must use PostgreSQL, and never on an event loop's thread."""
    yield {"PYTHONPATH": str(Path(__file__).with_name("loop_watch")), "STATEMENTS_FILE": str(file)}
    assert set(file.read_text().splitlines()) == {"off the loop"}


def restore(url, dump):
    """Load what `pg_dump` wrote, on any version of PostgreSQL.

    A dump opens by setting each option that its own version knows, and guards itself with commands that only a recent
    `psql` has. Neither is data, so what this server lacks is left out.
    """
    known = {name.lower().encode() for (name,) in sql(url, "SELECT name FROM pg_settings")}
    opening, create, rest = dump.partition(b"\nCREATE ")
    opening = re.sub(rb"(?m)^SET (\w+) = .*;$", lambda line: line[0] if line[1] in known else b"", opening)
    script = re.sub(rb"(?m)^\\(un)?restrict \w+$", b"", opening + create + rest)
    subprocess.run([program("psql"), "--quiet", "--set=ON_ERROR_STOP=1", url], input=script, check=True)


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory(prefix="tackroom-postgres-") as folder:
        (postgres := PostgreSQL(folder)).start()
        try:
            yield postgres
        finally:
            postgres.stop()


class Temporal:
    def __init__(self, folder):
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"

    def start(self):
        host, port = self.address.split(":")
        command = [program("temporal"), "server", "start-dev", "--headless", "--ip", host, "--port", port]
        command += ["--db-filename", "temporal.sqlite", "--log-level", "error"]
        # It would otherwise ask its maker whether there is a newer version.
        command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
        environment = {"HOME": str(self.folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        with (self.folder / "temporal.log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)
        eventually(lambda: self.ask("operator", "namespace", "describe", "-n", "default") is not None, "Temporal start")

    def ask(self, *words):
        command = [program("temporal"), *words, "--address", self.address, "-o", "json"]
        done = subprocess.run(command, capture_output=True, env={"HOME": str(self.folder)})
        return None if done.returncode else json.loads(done.stdout) if done.stdout.startswith(b"{") else {}

    def stop(self):
        self.process.kill()
        self.process.wait()


class Fleet:
    """`variables` make a command part of it. Each worker starts with an empty disk."""

    def __init__(self, folder, postgres, temporal):
        self.folder, self.postgres, self.temporal, self.workers = folder, postgres, temporal, []
        self.url = postgres.new_database()
        self.variables = {"TACKROOM_DATABASE_URL": self.url, "TACKROOM_TEMPORAL_ADDRESS": temporal.address}
        self.variables["TACKROOM_SECRET_KEY"] = "made-up-" * 4

    def worker(self, *flags, env=None, cwd=None, command=TACKROOM):
        (folder := self.folder / f"worker{next(_NUMBERS)}").mkdir()
        with (folder / "log").open("w") as log:
            worker = subprocess.Popen(
                [command, "worker", "--json", *flags],
                cwd=cwd or folder,
                env=clean_environment(folder) | self.variables | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        worker.folder = folder
        self.workers.append(worker)
        with worker.stdout:
            assert b"pools" in worker.stdout.readline(), (folder / "log").read_text()
        return worker

    def dismiss_workers(self):
        while self.workers:
            (worker := self.workers.pop()).kill()
            worker.wait()


@contextmanager
def running_fleet(folder):
    with ExitStack() as stack:
        postgres = stack.enter_context(running_postgres())
        (temporal := Temporal(folder)).start()
        stack.callback(temporal.stop)
        fleet = Fleet(folder, postgres, temporal)
        stack.callback(fleet.dismiss_workers)
        yield fleet
