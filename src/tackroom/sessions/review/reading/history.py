"""The history of a change's review: its rounds, and who said or decided what in each."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from typing import Literal

from tackroom.core.frozen import frozen
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.sessions.review.reading.revision import COMMENTS_FOLLOW

Action = Literal["delivered", "commented", "sent_back", "updated", "merged", "applied", "rejected", "reopened"]
_DECISIONS = ("merged", "applied", "rejected", "reopened")


@frozen
class ReviewStep:
    """One step of a review. `round` is the latest that had been delivered, and `seq` is its event's number."""

    action: Action
    _: KW_ONLY
    seq: int
    at: str
    round: int
    by: str | None = None
    # What was said, or the reason that was given.
    text: str = ""
    # The round's commit, the one that an update took in, or the merge.
    commit: str | None = None
    comment: e.Commented | None = None


@dataclass
class ReviewHistory:
    """Give `see` to a journal as its listener."""

    steps: list[ReviewStep] = field(default_factory=list)
    _round: int = 0

    def see(self, entry: e.Entry, _: State) -> None:
        def add(
            action: Action,
            by: str | None,
            text: str = "",
            commit: str | None = None,
            comment: e.Commented | None = None,
        ) -> None:
            at = datetime.fromtimestamp(entry.at, UTC).isoformat(timespec="seconds")
            self.steps.append(
                ReviewStep(
                    action, seq=entry.seq, at=at, round=self._round, by=by, text=text, commit=commit, comment=comment
                )
            )

        match event := entry.event:
            case e.Published():
                self._round += 1
                add("delivered", None, commit=event.branch.commit if event.branch else None)
            case e.Commented():
                add("commented", event.by, event.text, comment=event)
            case e.UserSaid(revises=True):
                add("sent_back", event.by, event.text.partition(COMMENTS_FOLLOW)[0].strip())
            case e.Updated():
                add("updated", event.by, commit=event.base.commit)
            case e.Reviewed():
                add(event.action, event.by or None, event.text, event.commit)
            case e.Reopened():
                add("reopened", event.by)

    @property
    def comments(self) -> list[ReviewStep]:
        return [step for step in self.steps if step.comment]

    @property
    def sent_through(self) -> int:
        """The comments before this event have gone to the agent."""
        return max((step.seq for step in self.steps if step.action == "sent_back"), default=0)

    @property
    def decision(self) -> ReviewStep | None:
        """The latest merge, rejection or reopening."""
        return next((step for step in reversed(self.steps) if step.action in _DECISIONS), None)

    def last_reviewed(self, person: str, also: Iterable[int], through: int) -> int | None:
        """The latest round up to `through` that the person has acted on, or that is among `also`."""
        acted = (step.round for step in self.steps if step.by == person and step.action != "updated")
        return max((number for number in (*acted, *also) if 1 <= number <= through), default=None)
