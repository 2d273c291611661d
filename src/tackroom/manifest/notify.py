"""The keys of `notify`."""

from typing import Any

from tackroom.core.notify import Webhook
from tackroom.manifest.values import Section


class NotifyKeys(Section):
    url: str

    def webhook(self) -> Webhook:
        return Webhook(self.url)


Notify = list[NotifyKeys]


def webhooks_from_program(given: Any) -> tuple[Webhook, ...]:
    raise NotImplementedError
