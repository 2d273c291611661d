"""The part of the state that only a guest's session has."""

from dataclasses import dataclass, field

from tackroom.core.config.guest import FilePatch
from tackroom.journal import events as e


@dataclass(slots=True)
class GuestState:
    """What a guest has been sent, and what it has saved."""

    started: e.GuestStarted | None = None
    # The set of bridged MCP tools whose instructions it has been sent, in the session that it now has.
    instructed: str | None = None
    # How many of the conversation's messages it has been sent, and how many it has answered.
    messages_sent: int = 0
    answered: int = 0
    calls: int = 0
    # Since it was last prompted: the calls that ended without its seeing how, and the paths that were put back.
    unseen_calls: list[str] = field(default_factory=list)
    put_back: dict[str, None] = field(default_factory=dict)
    listed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    patches: list[FilePatch] = field(default_factory=list)

    def apply(self, event: e.GuestStarted | e.GuestPrompted | e.GuestListed | e.GuestSaved) -> None:
        match event:
            case e.GuestStarted():
                self.started = event
                if event.history != "loaded":
                    self.instructed = None
            case e.GuestPrompted():
                self.messages_sent = event.through
                self.unseen_calls = []
                self.put_back = {}
                self.instructed = self.started.projection if self.started else None
            case e.GuestListed():
                self.listed[event.what] = event.lines
            case e.GuestSaved():
                self.patches += event.files
