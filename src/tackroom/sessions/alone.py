"""The runtime with no model and no journal. Nothing outlives it but the cache of `setup`."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from tackroom.core.config import AgentConfig, ContractConfig
from tackroom.core.frozen import frozen
from tackroom.core.ids import new_session_id
from tackroom.policy.net import NetPolicy
from tackroom.runtime.project import Project
from tackroom.runtime.workspace import GitWorkspace
from tackroom.sessions.enclosure import Enclosure


@frozen
class Alone:
    home: Path
    name: str
    workspace: GitWorkspace
    gate: NetPolicy
    redact: Callable[[str], str]


@asynccontextmanager
async def sandbox_alone(
    home: Path,
    config: AgentConfig,
    project: Project | None,
    on_note: Callable[[str], None],
    *,
    dirty: bool,
    variables: Mapping[str, str] = os.environ,
) -> AsyncIterator[Alone]:
    name, gate = f"alone-{new_session_id()}", NetPolicy(config.policy)
    enclosure = Enclosure(home, replace(config, contract=ContractConfig(), guest=None), gate, on_note, variables)
    try:
        await enclosure.create(name, project, dirty=dirty)
        assert enclosure.workspace
        yield Alone(home, name, enclosure.workspace, gate, enclosure.redact or str)
    finally:
        await enclosure.discard(name)
