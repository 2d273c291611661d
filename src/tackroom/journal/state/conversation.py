"""The parts of a session's state that are about its model: the conversation, the current turn, and the requests."""

from collections import Counter
from dataclasses import dataclass, field

from tackroom.core.children import Totals
from tackroom.core.config.model_settings import DEFAULT_SETTINGS, ModelSettings
from tackroom.core.harness import NoteTopic
from tackroom.core.messages import AssistantMessage, Message, ToolMessage, UserMessage
from tackroom.core.model import CACHE_LIFETIME, Usage
from tackroom.core.util.cost import Cost
from tackroom.journal import events as e

CACHEABLE_KEPT = 3


@dataclass(slots=True)
class ConversationState:
    """The messages that the model has been sent, and those that are still to be sent.

    `clear`, `summarise` and `unseal` are the only changes to what it has already been sent. Between two of them each
    request extends the last, byte for byte.
    """

    # Always a history that a provider accepts, once the open calls have all ended.
    messages: list[Message] = field(default_factory=list)
    # Messages that come while a request or a call is in flight wait here, so that none parts a call from its result.
    inbox: list[UserMessage] = field(default_factory=list)
    user_messages: list[e.UserSaid] = field(default_factory=list)
    # The user's first message, and their latest.
    task: str | None = None
    latest_request: str = ""
    input: str | None = None
    # What the harness must tell the model before its next reply.
    pending_notes: list[NoteTopic] = field(default_factory=list)
    refusal: str | None = None
    answer: str | None = None
    # Some result is no longer whole in `messages`.
    shortened: bool = False
    # Whether the model was last told that plan mode is on. None: a summary may have replaced that note.
    told_planning: bool | None = False
    # The model was told to finish because a limit was near, and that has not been withdrawn.
    told_to_wrap_up: bool = False

    def add_user_message(self, event: e.UserSaid) -> None:
        if self.task is None:
            self.task = event.text
        self.user_messages.append(event)
        self.input = event.input or self.input
        self.latest_request = event.text
        self.pending_notes = [topic for topic in self.pending_notes if topic in ("jobs_ended", "moved", "updated")]
        self.inbox.append(UserMessage(event.text, images=event.images))

    def add_note(self, event: e.Noted) -> None:
        self.pending_notes = [topic for topic in self.pending_notes if topic != event.topic]
        self.inbox.append(UserMessage(event.text, "harness"))
        if event.topic in ("plan_mode_on", "plan_mode_off"):
            self.told_planning = event.topic == "plan_mode_on"
        elif event.topic in ("wrap_up", "room_again"):
            self.told_to_wrap_up = event.topic == "wrap_up"

    def deliver_inbox(self) -> None:
        self.messages += self.inbox
        self.inbox = []
        self.answer = None
        self.refusal = None

    def clear(self, event: e.Cleared) -> None:
        """Put a short text in the place of each of some tool results."""
        self.messages = [
            ToolMessage(message.call_id, event.results[message.call_id], message.failed)
            if isinstance(message, ToolMessage) and message.call_id in event.results
            else message
            for message in self.messages
        ]
        self.shortened = True

    def summarise(self, event: e.Summarised) -> None:
        """Put a summary in the place of the oldest messages. The user's own are kept."""
        old = self.messages[: event.through]
        users = [message for message in old if isinstance(message, UserMessage) and message.source == "user"]
        self.messages = [*users, UserMessage(event.text, "summary"), *self.messages[event.through :]]
        if self.told_planning:
            self.told_planning = None
        self.shortened = True

    def unseal(self) -> None:
        """Drop sealed reasoning, which a provider takes back only for the same model and the same history."""
        self.messages = [
            message.unsealed() if isinstance(message, AssistantMessage) else message for message in self.messages
        ]


@dataclass(slots=True)
class TurnState:
    """The counters that start again with each user message."""

    steps: int = 0
    seconds: float = 0.0
    revisions: int = 0
    conversational: bool = False
    # The calls that code has made.
    made: set[str] = field(default_factory=set)
    notes_sent: set[NoteTopic] = field(default_factory=set)
    # A fingerprint of each call with its result, and how often each has come back since the last new one.
    seen: set[int] = field(default_factory=set)
    repeats: Counter[int] = field(default_factory=Counter)

    def count(self, fingerprint: int) -> None:
        """Count a repeat. Anything new restarts the count, so A-B-A-B counts and a long run of small edits does not."""
        if fingerprint not in self.seen:
            self.seen.add(fingerprint)
            self.repeats.clear()
        self.repeats[fingerprint] += 1


@dataclass(slots=True)
class RequestState:
    """The session's model requests: the one in flight, what the last ones measured, and what all have cost."""

    in_flight: e.RequestStarted | None = None
    # The place in the journal of the latest request.
    place: int = 0
    requested_at: float = 0.0
    replied_at: float = 0.0
    last_model: str | None = None
    last_settings: ModelSettings = DEFAULT_SETTINGS
    # The model that stands in for the session's own, until it is next resumed.
    fallback: str | None = None
    # The provider's count for the last request, and how many messages that request held.
    measured: tuple[Usage, int] | None = None
    # The counts of the latest requests of which each extended the one before, soon enough to find it in a cache.
    cacheable: tuple[Usage, ...] = ()
    last_cost: float = 0.0
    totals: Totals = field(default_factory=Totals)

    def start(self, event: e.RequestStarted, at: float) -> None:
        # Whatever rewrites the history also forgets what was measured.
        follows_on = self.measured is not None and at - self.replied_at < CACHE_LIFETIME
        if not follows_on or event.settings is not None or event.purpose != "reply":
            self.cacheable = ()
        self.in_flight = event
        self.requested_at = at
        self.last_model = event.model
        if event.settings is not None:
            self.last_settings = event.settings

    def settle(self, cost: float | None, usage: Usage) -> None:
        """End the request in flight."""
        totals = self.totals
        totals.input_tokens += usage.input_tokens
        totals.cached_tokens += usage.cached_tokens
        totals.output_tokens += usage.output_tokens
        totals.add_cost(Cost.of(cost, estimated=usage.estimated))
        self.in_flight = None

    def fail(self, event: e.RequestFailed) -> None:
        self.settle(event.cost, event.usage or Usage(estimated=bool(event.cost)))
        self.fallback = event.fallback or self.fallback

    def lose(self) -> None:
        """Settle a request that has no recorded end. It may have been served in full, so it costs its reservation."""
        if self.in_flight:
            self.settle(self.in_flight.reserved, Usage(estimated=bool(self.in_flight.reserved)))

    def measure(self, usage: Usage, message_count: int) -> None:
        self.measured = (usage, message_count)
        self.cacheable = (*self.cacheable, usage)[-CACHEABLE_KEPT:]
