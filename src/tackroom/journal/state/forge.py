"""The part of a session's state that is about its remote, its issue and its pull request."""

from dataclasses import dataclass, field

from tackroom.journal import events as e
from tackroom.journal.forge_links import FeedbackItem, IssueLink, PullRequestLink


@dataclass(slots=True)
class ForgeState:
    """What has come from the forge, and what has gone to it."""

    issue: IssueLink | None = None
    pull_request: PullRequestLink | None = None
    # The latest push, and its time.
    pushed: e.Pushed | None = None
    pushed_at: float = 0.0
    # Where the remote's branch was when it was last pushed or taken in. Others' commits start from there.
    remote_tip: str | None = None
    # The tips of the pull requests that were merged. The forge keeps them, also once the branch is deleted.
    merged_tips: list[str] = field(default_factory=list)
    # Whether the latest seal has been pushed, and whether the pull request shows it.
    is_pushed: bool = False
    is_announced: bool = False
    # The commit and the verdict that the pull request last showed.
    shown: str | None = None
    # How often the agent has gone back to work for this pull request: on feedback, a conflict or a failed check.
    rounds: int = 0
    # Whether a clean update is being checked. That is a round only if the agent then has to edit a file.
    is_rechecking: bool = False
    items: list[FeedbackItem] = field(default_factory=list)
    # The agent's answers since the first of those. Its replies are in them.
    answers: list[str] = field(default_factory=list)
    # How many of the items the agent had been given when it last edited a file.
    edited_through: int = 0
    # The keys of the comments that are known to be on the forge.
    posted: set[str] = field(default_factory=set)

    @property
    def open_request(self) -> PullRequestLink | None:
        return self.pull_request if self.pull_request and self.pull_request.state == "open" else None

    @property
    def taken(self) -> set[str]:
        """The ids of all that the agent has been given."""
        return {each for item in self.items for each in item.ids}

    @property
    def unanswered(self) -> list[FeedbackItem]:
        return [item for item in self.items if item.reply_key not in self.posted]

    def has_edited_since(self, item: FeedbackItem) -> bool:
        return item.number <= self.edited_through

    def note_edit(self) -> None:
        self.edited_through = len(self.items)
        if self.is_rechecking:
            self.rounds += 1
            self.is_rechecking = False

    def note_answer(self, answer: str | None) -> None:
        if self.items and answer and answer not in self.answers[-1:]:
            self.answers.append(answer)

    def apply(self, event: e.UserSaid | e.Updated | e.RecordSealed | e.Pushed | e.ForgeSynced, at: float) -> None:
        match event:
            case e.UserSaid():
                self.is_rechecking = False
                self.issue = self.issue or event.issue
                self.items += event.feedback
                if event.feedback:
                    self.rounds += 1
                if self.pull_request and self.pull_request.state == "merged":
                    # Further work is for a new pull request.
                    self.pull_request = None
            case e.Updated():
                self.is_rechecking = bool(self.open_request) and not event.conflicts and not event.before_message
                if self.open_request and event.conflicts and not event.before_message:
                    self.rounds += 1
            case e.RecordSealed():
                self.is_pushed = False
                self.is_announced = False
            case e.Pushed():
                self.is_pushed = True
                self.pushed = event
                self.pushed_at = at
                self.remote_tip = event.commit or self.remote_tip
            case e.ForgeSynced():
                self.pull_request = event.pull_request or self.pull_request
                if self.pull_request and self.pull_request.state == "merged":
                    self.shown = None
                    self.rounds = 0
                self.remote_tip = event.remote_tip or self.remote_tip
                if event.shown:
                    self.shown = event.shown
                    self.is_announced = True
                self.posted.update(event.posted)
                if event.pull_request and event.pull_request.state == "merged" and self.remote_tip:
                    self.merged_tips.append(self.remote_tip)
