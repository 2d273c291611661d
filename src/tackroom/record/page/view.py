"""All that the templates see. It is plain text and numbers, and none of it is markup."""

from dataclasses import dataclass, field
from typing import Literal

from tackroom.core.frozen import frozen

Tone = Literal["good", "bad", "warn", "info", "quiet"]
# What a reader can narrow the timeline to.
Tag = Literal["changes", "approvals", "refusals", "failures"]


@frozen
class Note:
    """One fact. `code` is shown as typed, `body` folds out below, and `anchor` is the row that it is about."""

    word: str
    tone: Tone = "quiet"
    text: str = ""
    code: str = ""
    aside: str = ""
    body: str = ""
    anchor: str = ""
    tag: Tag | None = None


@dataclass(slots=True)
class FileDiff:
    """`lines` start as a patch's do. The counts include the lines that are `left_out`."""

    path: str
    status: str = ""
    added: int = 0
    removed: int = 0
    lines: list[str] = field(default_factory=list)
    left_out: int = 0


@dataclass(slots=True)
class Pair:
    """What the harness asked for and decided, beside what the runtime did about it."""

    harness: list[Note] = field(default_factory=list)
    runtime: list[Note] = field(default_factory=list)
    diffs: list[FileDiff] = field(default_factory=list)
    child: "Timeline | None" = None


@dataclass(slots=True)
class Row:
    """A step, a person's message, or what happened between two of those."""

    anchor: str
    kind: Literal["step", "message", "between"]
    label: str
    clock: str
    aside: str = ""
    words: str = ""
    pairs: list[Pair] = field(default_factory=list)
    tags: set[Tag] = field(default_factory=set)


@frozen
class Timeline:
    title: str
    aside: str
    rows: list[Row]


@frozen
class Bar:
    """Each of `parts` is a name, a top and a height, in hundredths of the plot."""

    left: float
    width: float
    parts: list[tuple[str, float, float]]
    title: str
    anchor: str


@frozen
class Plot:
    """`most` is the value at the top, and `ends` name the first and the last step."""

    title: str
    most: str
    ends: tuple[str, str]
    bars: list[Bar]
    legend: tuple[str, ...] = ()


@frozen
class Page:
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
    timeline: Timeline
    tags: dict[Tag, int]
    proof: list[Note]
