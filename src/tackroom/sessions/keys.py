"""Idempotency keys. A key names one session of an agent, so a repeated request starts nothing new."""

from tackroom.config.overrides import Overrides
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
    # An issue's discussion moves on, and it is still the same task.
    if message.issue:
        return digest(message.issue.url)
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


def require_same_models(
    key: str | None, session: str, first: AgentConfig, repeated: AgentConfig, overrides: Overrides
) -> None:
    """For a session that keeps its models, as several attempts do. Naming others must not pass unnoticed."""
    names_any = overrides.model or overrides.models or overrides.guest or overrides.guests
    if names_any and (first.model, first.attempts) != (repeated.model, repeated.attempts):
        raise KeyConflict(f"The key '{key}' names session {session}, which has other models or guests. Use a new key.")


def require_already_in_force(key: str | None, session: str, config: AgentConfig, overrides: Overrides) -> None:
    """For a session that keeps its rules and checks, as on a server. It must not run without one that is wanted."""
    rules = {(rule.decision, rule.text) for rule in config.policy.rules}
    missing = [
        *(
            f"the rule {rule.decision} {rule.text}"
            for rule in overrides.rules
            if (rule.decision, rule.text) not in rules
        ),
        *(f"the check `{check}`" for check in overrides.checks if check not in config.contract.checks),
        *(f"the protected path {path}" for path in overrides.protect if path not in config.contract.protect),
    ]
    if missing:
        raise KeyConflict(f"The key '{key}' names session {session}, which began without {missing[0]}. Use a new key.")
