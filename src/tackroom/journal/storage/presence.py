"""A process's one lasting connection to PostgreSQL. It hears of news, and shows others that the process is alive."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

_CHANNEL = "tackroom"
_POLL_SECONDS = 0.5
# A machine that has lost its power closes no connection. With these, the database notices in about ten seconds.
_KEEPALIVE = "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3"


class Presence:
    """The listening connection, made on first use. While it is connected, it holds an advisory lock on `id`."""

    def __init__(self, options: dict[str, Any], renew: Callable[[], None]) -> None:
        self.id = secrets.randbits(63)
        self._options = options
        self._renew = renew
        self._listeners: list[Callable[[str], None]] = []
        # For each session that this process runs: the last event that it has heard of.
        self._latest: dict[str, int | None] = {}
        self._connected = threading.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._listen_until_closed, name="tackroom-listen", daemon=True)
        self._starting = threading.Lock()
        self.is_lost = False

    def connect(self, seconds: float) -> bool:
        """Start connecting, and wait this long for it."""
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()
        return self._connected.wait(seconds)

    @contextmanager
    def listen(self, on_news: Callable[[str], None]) -> Iterator[None]:
        self._listeners.append(on_news)
        self.connect(0)
        try:
            yield
        finally:
            self._listeners.remove(on_news)

    @contextmanager
    def following(self, session: str) -> Iterator[None]:
        self._latest[session] = None
        try:
            yield
        finally:
            self._latest.pop(session, None)

    def may_have_news(self, session: str, after: int) -> bool:
        """False only if nothing can have been missed since the last event that it heard of."""
        latest = self._latest.get(session)
        return not self._connected.is_set() or latest is None or latest > after

    def close(self) -> None:
        self._closed.set()

    def _listen_until_closed(self) -> None:
        while not self._closed.is_set():
            with suppress(psycopg.Error), psycopg.connect(**self._options) as connection:
                connection.execute(f"{_KEEPALIVE}; SELECT pg_advisory_lock({self.id}); LISTEN {_CHANNEL}".encode())
                self._latest.update(dict.fromkeys(list(self._latest)))
                if self.is_lost:
                    # The pool's connections went the same way, and it would wait ever longer to make new ones.
                    self._renew()
                self.is_lost = False
                self._connected.set()
                self._notify_listeners("")
                while not self._closed.is_set():
                    for news in connection.notifies(timeout=_POLL_SECONDS):
                        session, _, seq = news.payload.partition(" ")
                        if seq and session in self._latest:
                            self._latest[session] = int(seq)
                        self._notify_listeners(session)
            if self._connected.is_set() and not self._closed.is_set():
                self._connected.clear()
                self.is_lost = True
            time.sleep(_POLL_SECONDS)

    def _notify_listeners(self, session: str) -> None:
        for on_news in list(self._listeners):
            # A listener's event loop may have closed just now.
            with suppress(RuntimeError):
                on_news(session)
