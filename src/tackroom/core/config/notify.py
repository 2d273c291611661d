"""The settings of a webhook that is notified when a session waits or ends."""

from typing import Literal
from urllib.parse import urlsplit

from tackroom.core.frozen import frozen

WebhookFormat = Literal["json", "slack", "ntfy"]
Occasion = Literal["waits", "ends"]


@frozen
class Webhook:
    """A webhook's address, format and triggers.

    It has a `url`, which is journalled with the agent's settings, or a `url_env`, whose value never is.
    """

    url: str | None = None
    url_env: str | None = None
    format: WebhookFormat = "json"
    when: tuple[Occasion, ...] = ("waits", "ends")
    token_env: str | None = None

    @property
    def target(self) -> str:
        return f"${self.url_env}" if self.url_env else urlsplit(self.url or "").netloc

    def reach(self) -> str:
        """The grant that the user is asked to trust. Trust is stored by this text, so it must not change."""
        token = f" and the value of ${self.token_env}" if self.token_env else ""
        place = self.url or f"the address in ${self.url_env}"
        return f"send the task, the answer and waiting calls{token} to {place}"


def occasion_of(status: str) -> Occasion:
    """The notification that a status calls for. A pause waits for a person too: to raise a limit, or give a hint."""
    return "waits" if status in ("waiting", "paused", "ready") else "ends"


def is_webhook_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(usable) and url.isprintable() and " " not in url
