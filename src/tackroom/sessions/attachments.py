"""Files that a person attaches to a message."""

import os
from collections.abc import Sequence

from tackroom.journal.events import UserSaid
from tackroom.sessions.commands import user_said

Attachments = Sequence[str | os.PathLike[str]]


def attached(text: str, files: Attachments) -> UserSaid:
    return user_said(text)
