"""The control plane's repositories. They hold all of its SQL, check no rights, and never block the event loop."""

from tackroom.control.auth.keys import ServerKeys
from tackroom.control.db.audit import AuditRepository
from tackroom.control.db.deliveries import DeliveryRepository
from tackroom.control.db.firings import FiringRepository
from tackroom.control.db.forges import ForgeRepository
from tackroom.control.db.principals import PrincipalRepository
from tackroom.control.db.projects import ProjectRepository
from tackroom.control.db.secrets import SecretRepository
from tackroom.control.db.sessions import NoticeRepository, SessionRepository
from tackroom.control.db.settings import SettingRepository
from tackroom.control.db.sign_in_limits import SignInLimitRepository
from tackroom.control.db.sso import SsoRepository
from tackroom.control.db.submissions import SubmissionRepository
from tackroom.control.db.tokens import TokenRepository
from tackroom.control.db.viewed_files import ViewedFileRepository
from tackroom.journal.storage.store import Store
from tackroom.sessions.storage.queue import JobQueue


class Repositories:
    """One of each, on one store."""

    def __init__(self, store: Store, keys: ServerKeys) -> None:
        self.audit = AuditRepository(store)
        self.deliveries = DeliveryRepository(store)
        self.firings = FiringRepository(store)
        self.forges = ForgeRepository(store)
        self.jobs = JobQueue(store.database)
        self.notices = NoticeRepository(store)
        self.principals = PrincipalRepository(store)
        self.projects = ProjectRepository(store)
        self.secrets = SecretRepository(store, keys)
        self.sessions = SessionRepository(store)
        self.settings = SettingRepository(store)
        self.sign_in_limits = SignInLimitRepository(store)
        self.sso = SsoRepository(store)
        self.submissions = SubmissionRepository(store)
        self.tokens = TokenRepository(store)
        self.viewed_files = ViewedFileRepository(store)
