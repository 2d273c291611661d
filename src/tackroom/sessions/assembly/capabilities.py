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
    """What a capability is built on. What it opens, it leaves to `stack` to close.

    `project` is the project's root, or empty. A new session has no journal until its prompt is known. What happens
    before there is one goes in `early_events`, which are appended before the first step.
    """

    home: Path
    session: str
    project: str
    config: AgentConfig
    stack: AsyncExitStack
    journal: Callable[[], Journal | None]
    on_note: Callable[[str], None]
    variables: Mapping[str, str]
    # The database that has memory and knowledge, where machines share one.
    shared: Database | None
    base: Base | None = None
    identity: str = ""
    early_events: list[Event] = field(default_factory=list)
