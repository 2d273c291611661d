"""A webhook that hears when a session waits or ends."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Webhook:
    url: str

    def reach(self) -> str:
        """What the user is asked to trust."""
        return f"notify {self.url}"
