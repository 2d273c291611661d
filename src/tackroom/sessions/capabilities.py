"""Which capabilities an agent's settings call for. Each is imported only by an agent that has it."""

import json
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import field
from pathlib import Path

from tackroom.core.config import AgentConfig
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base
from tackroom.harness.capability import Capability
from tackroom.journal.database import Database
from tackroom.journal.events import Event
from tackroom.journal.log import Journal


@frozen
class Ground:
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


async def open_capabilities(ground: Ground) -> list[Capability]:
    config, found = ground.config, list[Capability]()
    if config.subagents and "delegate" in config.tools:
        from tackroom.harness.tools.delegation import Delegation

        found.append(Delegation({name: _about(config.team[name]) for name in config.subagents}))
    if config.skills or not {"remember", "recall", "lookup", "sql"}.isdisjoint(config.tools):
        from tackroom.sessions.stores import open_stores

        found += await open_stores(ground)
    if config.connectors:
        from tackroom.sessions.connectors.opening import open_connectors

        found.append(await open_connectors(ground))
    return found


def _about(member: AgentConfig) -> str:
    schema = member.contract.input
    return (
        f"{member.description} Its task must be JSON of this schema: {json.dumps(schema)}".strip()
        if schema
        else member.description
    )
