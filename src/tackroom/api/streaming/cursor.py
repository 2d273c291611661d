"""`Cursor`: how far a reader has come in a session, in terms that are the same in every process."""

import re
from typing import Self

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen

_FORM = re.compile(r"([\w.-]{1,200}):([0-9]{1,12}):([0-9]{1,12}):([0-9]{1,12})")


@frozen
class Cursor:
    """The reader has had the entries through `seq`, and so many characters of the request then in flight."""

    session: str
    seq: int = 0
    text: int = 0
    reasoning: int = 0

    def __str__(self) -> str:
        return f"{self.session}:{self.seq}:{self.text}:{self.reasoning}"

    @classmethod
    def parse(cls, given: object, session: str) -> Self:
        found = _FORM.fullmatch(given) if isinstance(given, str) else None
        if not found or found[1] != session:
            raise UsageError("That is no cursor of this session. Give the `cursor` of one of its events, or none.")
        return cls(session, *map(int, found.groups()[1:]))
