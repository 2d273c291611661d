"""The context in which a capability, such as memory or a connector, is opened."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import field
from pathlib import Path

from tackroom.core.config.agent import AgentConfig
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base
from tackroom.journal.events import Event
from tackroom.journal.log import Journal
from tackroom.journal.storage.database import Database


@frozen
class CapabilityContext:
    """What a capability, such as memory or a connector, is opened with."""

    home: Path
    session: str
    # The project's root, or empty.
    project: str
    config: AgentConfig
    # Closes whatever a capability opens.
    stack: AsyncExitStack
    # A new session has no journal until its prompt is known.
    journal: Callable[[], Journal | None]
    on_note: Callable[[str], None]
    # For a note that is shown once for the project, and not on every run.
    on_first_note: Callable[[str], None]
    variables: Mapping[str, str]
    # The database that has memory and knowledge, where machines share one.
    shared: Database | None
    base: Base | None = None
    identity: str = ""
    # JSON that says whose session it is.
    session_context: str | None = None
    # What happens before there is a journal. These are appended before the first step.
    early_events: list[Event] = field(default_factory=list)
