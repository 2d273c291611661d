"""Idempotency keys. A key names one session of an agent, so a repeated request starts nothing new."""

from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import KeyConflict, UsageError
from tackroom.core.util.ids import digest
from tackroom.core.util.text import plural
from tackroom.journal.events import UserSaid

KEY_CHARACTERS = 512


def require_valid_key(key: str | None) -> None:
    if key is None:
        return
    if not (isinstance(key, str) and key.strip() and len(key) <= KEY_CHARACTERS and key.isprintable()):
        raise UsageError(f"A key must be 1 to {KEY_CHARACTERS} printable characters, such as ticket-7.")


def task_digest(message: UserSaid) -> str:
    return digest(message.text.strip() + "".join(image.data for image in message.images))


def require_same_task(key: str | None, session: str, first_digest: str | None, repeated_digest: str) -> None:
    if first_digest != repeated_digest:
        raise KeyConflict(f"The key '{key}' names session {session}, which has another task. Use a new key.")


def require_same_kind(key: str | None, session: str, first: AgentConfig, repeated: AgentConfig) -> None:
    """Refuse a key whose session is of another kind. Above all, a question must not resume one that writes."""
    naming = f"The key '{key}' names session {session}"
    if first.read_only != repeated.read_only:
        kind = "read-only" if first.read_only else "not read-only"
        raise KeyConflict(f"{naming}, which is {kind}. Use a new key.")
    if len(first.attempts) != len(repeated.attempts):
        attempts = plural(len(first.attempts) or 1, "attempt")
        raise KeyConflict(f"{naming}, which makes {attempts}. Ask for as many, or use a new key.")
