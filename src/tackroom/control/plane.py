"""`ControlPlane`: the parts of a server, put together once and passed to every command and query."""

import asyncio
import logging

from tackroom.control.auth.keys import ServerKeys
from tackroom.control.db import Repositories
from tackroom.control.live import ActiveRuns, EventBus, ResultCache, StatusCache
from tackroom.control.policy.organisation import Organisation
from tackroom.control.projects.clones import ProjectClones
from tackroom.journal.storage.store import Store
from tackroom.sessions.local_service import LocalSessionService

log = logging.getLogger("tackroom.server")


class ControlPlane:
    """The parts of a server, or of a fleet's worker that runs a server's sessions."""

    def __init__(self, store: Store, url: str = "") -> None:
        self.store = store
        # Where people reach the console.
        self.url = url
        self.keys = ServerKeys.of(store)
        self.db = Repositories(store, self.keys)
        # It checks no rights, so it is called only once `control` has.
        self.sessions = LocalSessionService(store)
        self.events = EventBus()
        self.runs = ActiveRuns()
        self.results = ResultCache(store)
        # Held while the search index is brought up to date, so that those who come meanwhile find the work done.
        self.indexing = asyncio.Lock()
        self.statuses = StatusCache()
        self.clones = ProjectClones(store.home.resolve() / "projects")
        # The policy in force, and why its file's last edit is not. It is loaded and replaced under the lock.
        self.organisation = Organisation()
        self.policy_problem: str | None = None
        self.policy_lock = asyncio.Lock()

    def without_own_paths(self, text: str) -> str:
        """The text without the server's own directories. A project's files are named from its name on."""
        for home in (self.store.home.resolve(), self.store.home.absolute()):
            text = text.replace(f"{home}/projects/", "").replace(f"{home}/", "TACKROOM_HOME/")
        return text
