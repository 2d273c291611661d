"""The view model, which is all that the templates see. It is plain text and numbers, and none of it is markup."""

from dataclasses import dataclass, field
from typing import Literal

from tackroom.core.frozen import frozen

Tone = Literal["good", "bad", "warn", "info", "quiet"]
# What a reader can narrow the timeline to.
Tag = Literal["changes", "approvals", "refusals", "failures"]


@frozen
class Note:
    """One fact about a call or an event."""

    word: str
    tone: Tone = "quiet"
    text: str = ""
    # Shown as typed.
    code: str = ""
    aside: str = ""
    # Folds out below.
    body: str = ""
    # The row that it is about.
    anchor: str = ""
    tag: Tag | None = None


@dataclass(slots=True)
class FileDiff:
    """The diff of one file."""

    path: str
    status: str = ""
    # The counts include the lines that are `left_out`.
    added: int = 0
    removed: int = 0
    # Each starts as a patch's does.
    lines: list[str] = field(default_factory=list)
    left_out: int = 0
    # The places among `lines` of those that begin the old file or the new one, where a byte order mark is in place.
    first_lines: set[int] = field(default_factory=set)


@dataclass(slots=True)
class NoteColumns:
    """The two columns of a row: what the harness asked for and decided, and what the runtime did about it."""

    harness: list[Note] = field(default_factory=list)
    runtime: list[Note] = field(default_factory=list)
    diffs: list[FileDiff] = field(default_factory=list)
    child: "PageTimeline | None" = None


@dataclass(slots=True)
class TimelineRow:
    """One row of the timeline: a step, a user's message, or what happened between two of those."""

    anchor: str
    kind: Literal["step", "message", "between"]
    label: str
    clock: str
    aside: str = ""
    text: str = ""
    pairs: list[NoteColumns] = field(default_factory=list)
    tags: set[Tag] = field(default_factory=set)


@frozen
class PageTimeline:
    """The rows of one session."""

    title: str
    aside: str
    rows: list[TimelineRow]


@frozen
class ChartBar:
    """One stacked bar of a chart."""

    left: float
    width: float
    # Each is a name, a top and a height, in hundredths of the plot.
    parts: list[tuple[str, float, float]]
    title: str
    anchor: str


@frozen
class Plot:
    """A bar chart by step."""

    title: str
    # The value at the top.
    highest: str
    # The labels of the first and the last step.
    ends: tuple[str, str]
    bars: list[ChartBar]
    legend: tuple[str, ...] = ()


@frozen
class Page:
    """All that a session's page shows."""

    session: str
    head: str
    headline: str
    tone: Tone
    because: str
    task: str
    answer: str
    cautions: list[str]
    facts: dict[str, str]
    lists: dict[str, list[Note]]
    change: list[FileDiff]
    plots: list[Plot]
    timeline: PageTimeline
    tags: dict[Tag, int]
    proof: list[Note]
