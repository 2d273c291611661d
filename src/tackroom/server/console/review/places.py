"""What an address asks for of a change, and what its forms are checked against."""

from typing import Annotated, Literal

from pydantic import Field

from tackroom.core.util.line_anchors import Side
from tackroom.journal.state.session import State
from tackroom.server.api.bodies import Body
from tackroom.sessions.review.reading.history import ReviewHistory
from tackroom.sessions.review.status import inspect

Layout = Literal["unified", "split"]
# A line of the new file, as `n12`, or of the old one, as `o12`.
LineName = Annotated[str, Field(pattern=r"^[no][1-9][0-9]{0,8}$")]
Position = Annotated[int, Field(ge=0, le=10**9)]


class Place(Body):
    """A place in a change. `since` is the round to compare it with, and `only` the version of the one file to show.

    Of that file, the rows from `start` to `end` are drawn, with all context from `open_start` to `open_end`. `comment`
    is where to put a comment's form, `why` the line whose authors to show, and `find` a comment, by its event's number.
    """

    since: int | None = None
    view: Layout | None = None
    page: int = Field(default=1, ge=1, le=10**6)
    only: str | None = Field(default=None, max_length=64)
    start: Position = 0
    end: Position = 10**9
    open_start: Position = 0
    open_end: Position = 0
    comment: LineName | Literal["file"] | None = None
    why: LineName | None = None
    find: int | None = None


def line_named(name: str) -> tuple[Side, int]:
    return ("old" if name.startswith("o") else "new"), int(name[1:])


def standing_of(state: State, history: ReviewHistory) -> list[object]:
    """What a decision is taken on. The commit alone does not tell of a rejection, and unfinished work has none."""
    status = inspect(state, None).status
    return [status.commit, status.round, history.decision.seq if history.decision else 0]


def standing_with_comments(state: State, history: ReviewHistory, person: str) -> list[object]:
    """What is sent back. One's own comments are left out, since the page adds those just before it sends."""
    others = [step.seq for step in history.comments if step.seq > history.sent_through and step.by != person]
    return [*standing_of(state, history), others]
