"""macOS and Windows, as far as Linux can stand in for them: the system's name is patched, or its modules removed."""

import asyncio
import errno
import fcntl
import os
import signal
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import aiohttp
import filelock
import pytest
import truststore

from tackroom import SandboxError
from tackroom.config.overrides import Overrides
from tackroom.core.util import durability, signals, tls
from tackroom.core.util.file_locks import locked
from tackroom.journal.storage.locks import DriverLocks
from tackroom.journal.storage.sqlite import Sqlite
from tackroom.models.wire.connection import HttpConnection
from tackroom.runtime import host
from tackroom.runtime.backends.bubblewrap import diagnosis
from tackroom.scaffold.doctor import diagnose
from tackroom.testing import say
from tests.support.environment import require
from tests.support.servers import COMPANY, serving
from tests.support.sessions import scripted

F_FULLFSYNC = 51


@pytest.fixture
def pretend(monkeypatch):
    """Gives one module another system's name. The standard library must keep the real one."""

    def patch(module, platform):
        monkeypatch.setattr(module, "sys", type("sys", (), {"platform": platform}))

    return patch


def test_an_agent_with_only_python_tools_needs_nothing_of_posix(tmp_path):
    program = Path(__file__).with_name("program.py")
    strict = ("-X", "warn_default_encoding", "-W", "error::EncodingWarning")
    done = subprocess.run([sys.executable, *strict, program, tmp_path, "--without-posix"], capture_output=True)
    assert (done.stderr.decode(), done.stdout.decode().splitlines()) == (
        "",
        [
            "A second driver is refused.",
            "A killed worker's session goes on.",
            "A conversation goes on in memory.",
            "A turn is read again from a cursor.",
            "Memory and knowledge are found.",
        ],
    )


async def test_a_session_that_an_older_release_has_locked_is_held(tmp_path):
    locks = DriverLocks(tmp_path)
    with (tmp_path / "abcd1234").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert await locks.is_held("abcd1234")
    assert not await locks.is_held("abcd1234")


def test_those_who_look_at_a_dead_drivers_lock_do_not_take_each_other_for_one(tmp_path):
    directory = tmp_path / "locks"
    directory.mkdir()

    def look(_):
        (directory / "abcd1234").touch()
        return DriverLocks(directory).all_held()

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(look, range(100)))


def test_a_python_without_a_system_lock_opens_a_store_that_another_has_used(monkeypatch, tmp_path):
    Sqlite(tmp_path / "own.sqlite").close()
    monkeypatch.setattr(filelock, "has_fcntl", False)
    with closing(Sqlite(tmp_path / "own.sqlite")) as database:
        assert database.query("SELECT count(*) FROM migrations") != [(0,)]


def test_a_lock_file_that_root_makes_belongs_to_the_owner_of_its_directory(tmp_path):
    require(os.getuid() == 0, "root, to give a file away")
    os.chown(tmp_path, 12345, 12345)
    with locked(tmp_path / "opening.lock"):
        assert (tmp_path / "opening.lock").stat().st_uid == 12345


def test_on_windows_a_file_is_synced_in_binary_mode(pretend, monkeypatch, tmp_path):
    """Opened for writing in text mode, a file that ends in Ctrl-Z loses that byte. A flag of Linux stands in."""
    pretend(durability, "win32")
    monkeypatch.setattr(os, "O_BINARY", os.O_APPEND, raising=False)
    flags = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flags.append(fcntl.fcntl(descriptor, fcntl.F_GETFL)))
    (tmp_path / "log").write_bytes(b"\x1a")
    durability.sync_path(tmp_path / "log")
    assert [each & os.O_BINARY for each in flags] == [os.O_BINARY]


@pytest.fixture
def full_syncs(pretend, monkeypatch):
    """The names of the files for which F_FULLFSYNC is asked. A stand-in answers, since Linux has no such call."""
    names = []
    pretend(durability, "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)

    def control(descriptor, command):
        assert command == F_FULLFSYNC
        names.append(Path(os.readlink(f"/proc/self/fd/{descriptor}")).name)

    monkeypatch.setattr(fcntl, "fcntl", control)
    return names


def test_on_macos_the_journal_is_flushed_from_the_drives_cache(full_syncs, tmp_path):
    scripted(say("Hi."))[0].run("Go")
    assert set(full_syncs) == {"journal", "journal.sqlite-wal"}
    database = Sqlite(tmp_path / "own.sqlite")
    assert database.query("PRAGMA fullfsync") + database.query("PRAGMA checkpoint_fullfsync") == [(1,), (1,)]
    database.close()


def test_on_macos_only_a_disk_without_a_full_sync_gets_a_plain_one(full_syncs, monkeypatch, tmp_path):
    failures = [errno.EIO, errno.ENOTSUP]
    plain = []

    def control(*_):
        raise OSError(failures.pop(), "No.")

    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", plain.append)
    durability.sync_path(tmp_path)
    with pytest.raises(OSError, match=r"Errno 5\b"):
        durability.sync_path(tmp_path)
    assert len(plain) == 1


def test_no_other_module_syncs_or_makes_a_tls_client_its_own_way():
    source = Path(durability.__file__).parents[2]
    found = {
        path.name
        for path in source.rglob("*.py")
        if any(word in path.read_text() for word in ("os.fsync", "create_default_context", "add_signal_handler"))
    }
    # A sandbox's terminal follows SIGWINCH, which only POSIX has.
    assert found == {"durability.py", "tls.py", "signals.py", "terminal.py"}


@pytest.mark.parametrize("platform", ["darwin", "win32"])
@pytest.mark.parametrize("variable", [None, "TACKROOM_CA_BUNDLE", "SSL_CERT_FILE"])
async def test_the_systems_trust_store_is_used_beside_the_companys_file(pretend, tmp_path, platform, variable):
    pretend(tls, platform)
    (tmp_path / "company.pem").write_bytes(COMPANY.pem)
    environ = {variable: str(tmp_path / "company.pem")} if variable else {}
    assert (type(tls.client_context(environ)) is truststore.SSLContext) == (variable != "SSL_CERT_FILE")

    async def status(url):
        async with HttpConnection(url, environ).request("GET", url, headers={}, timeout=aiohttp.ClientTimeout()) as got:
            return got.status

    with serving(tls="localhost") as right, serving(tls="other.example.com") as wrong:
        if variable:
            assert await status(right.url) == 200
        with pytest.raises(ssl.SSLCertVerificationError):
            await status(wrong.url if variable else right.url)


async def test_on_windows_a_signal_reaches_the_loop_without_its_help(pretend):
    pretend(signals, "win32")
    received = asyncio.Queue()
    before = signal.getsignal(signal.SIGUSR1)
    try:
        signals.on_signals("SIGUSR1 SIGNONE", received.put_nowait)
        signal.raise_signal(signal.SIGUSR1)
        assert await received.get() == signal.SIGUSR1
    finally:
        signal.signal(signal.SIGUSR1, before)


async def test_on_windows_what_needs_a_sandbox_says_how_to_get_one(pretend, home, tmp_path):
    pretend(host, "win32")
    agent, model = scripted(say("Hi."), sandbox="docker")
    with pytest.raises(SandboxError, match="wsl --install"):
        await agent.arun("Go")
    assert model.requests == []
    (problem,) = [finding for finding in await diagnose(home, tmp_path, Overrides()) if not finding.ok]
    assert (problem.name, "wsl --install" in problem.fix) == ("sandbox", True)


def test_on_macos_what_needs_a_sandbox_says_how_to_get_one():
    assert "--sandbox docker" in diagnosis.missing(None, diagnosis.HostFacts(kernel="Darwin")).fix
