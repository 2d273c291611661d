"""A process's one lasting connection to PostgreSQL. It hears of news, and shows others that the process is alive."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

_CHANNEL = "tackroom"
_LOOK_SECONDS = 0.5
# A machine that has lost its power closes no connection. With these, the database notices in about ten seconds.
_KEEPALIVE = "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3"


class Presence:
    """While it is connected it holds an advisory lock on `id`. It connects when it is first needed."""

    def __init__(self, options: dict[str, Any], renew: Callable[[], None]) -> None:
        self.id = secrets.randbits(63)
        self._options = options
        self._renew = renew
        self._listeners: list[Callable[[str], None]] = []
        # For each session that this process drives: the last event that it has heard of.
        self._latest: dict[str, int | None] = {}
        self._connected = threading.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._stay, name="tackroom-listen", daemon=True)
        self._starting = threading.Lock()
        self.is_lost = False

    def arrive(self, seconds: float) -> bool:
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()
        return self._connected.wait(seconds)

    @contextmanager
    def listen(self, heard: Callable[[str], None]) -> Iterator[None]:
        self._listeners.append(heard)
        self.arrive(0)
        try:
            yield
        finally:
            self._listeners.remove(heard)

    @contextmanager
    def following(self, session: str) -> Iterator[None]:
        self._latest[session] = None
        try:
            yield
        finally:
            self._latest.pop(session, None)

    def may_have_news(self, session: str, after: int) -> bool:
        """Only while nothing can have been missed since the last event that it heard of."""
        latest = self._latest.get(session)
        return not self._connected.is_set() or latest is None or latest > after

    def close(self) -> None:
        self._closed.set()

    def _stay(self) -> None:
        while not self._closed.is_set():
            with suppress(psycopg.Error), psycopg.connect(**self._options) as connection:
                connection.execute(f"{_KEEPALIVE}; SELECT pg_advisory_lock({self.id}); LISTEN {_CHANNEL}".encode())
                self._latest.update(dict.fromkeys(list(self._latest)))
                if self.is_lost:
                    # The pool's connections went the same way, and it would wait ever longer to make new ones.
                    self._renew()
                self.is_lost = False
                self._connected.set()
                self._tell("")
                while not self._closed.is_set():
                    for news in connection.notifies(timeout=_LOOK_SECONDS):
                        session, _, seq = news.payload.partition(" ")
                        if seq and session in self._latest:
                            self._latest[session] = int(seq)
                        self._tell(session)
            if self._connected.is_set() and not self._closed.is_set():
                self._connected.clear()
                self.is_lost = True
            time.sleep(_LOOK_SECONDS)

    def _tell(self, session: str) -> None:
        for heard in list(self._listeners):
            # A listener's event loop may have closed just now.
            with suppress(RuntimeError):
                heard(session)
