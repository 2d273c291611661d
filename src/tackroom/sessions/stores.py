"""Skills, memory, knowledge and `sql`: each joins a part of the harness to its store. Each is imported on use."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tackroom.core.config import kept_under
from tackroom.harness.capability import Capability
from tackroom.journal.database import Database
from tackroom.policy.decide import hidden_from_search
from tackroom.sessions.capabilities import Ground

if TYPE_CHECKING:
    from tackroom.runtime.stores.memory import AnyMemoryStore


def memory_of(home: Path, shared: Database | None) -> "AnyMemoryStore":
    from tackroom.runtime.stores.memory import MemoryStore
    from tackroom.sessions.shared.memory import SharedMemoryStore

    return SharedMemoryStore(shared) if shared else MemoryStore(home)


def knowledge_home(home: Path, shared: Database | None, names: Collection[str] | None) -> Path:
    """The folder under which these collections, or all, can be read."""
    if shared is None:
        return home
    from tackroom.sessions.shared.knowledge import copies_in

    return copies_in(home, shared, names)


async def open_stores(ground: Ground) -> list[Capability]:
    config, found = ground.config, list[Capability]()
    # Skills are on by default, so they give way to a program's own tool of that name.
    if config.skills and config.sandbox and "skill" not in config.functions:
        from tackroom.harness.skills import Skills

        found.append(Skills(config.skills, partial(hidden_from_search, config.policy), ground.on_note))
    if "remember" in config.tools or "recall" in config.tools:
        found.append(await _memory(ground))
    if "lookup" in config.tools:
        found.append(await _knowledge(ground))
    if "sql" in config.tools:
        from tackroom.harness.tools.sql import Sql
        from tackroom.runtime.stores.sql import run_sql

        found.append(Sql(run_sql))
    return found


async def _memory(ground: Ground) -> Capability:
    from tackroom.harness.tools.memory import Remembering
    from tackroom.runtime.stores.memory import AgentMemories

    owner = kept_under(ground.project, ground.identity, ground.config.served)
    memories = AgentMemories(memory_of(ground.home, ground.shared), owner, ground.config.name)
    # A store that cannot be read is found now, before any spend.
    await memories.newest(1)
    return Remembering(memories, ground.config.tools)


async def _knowledge(ground: Ground) -> Capability:
    from tackroom.harness.tools.knowledge import Knowledge
    from tackroom.runtime.blocking import off_loop
    from tackroom.runtime.knowledge.library import OpenLibrary

    home = await off_loop(lambda: knowledge_home(ground.home, ground.shared, ground.config.knowledge))
    library = OpenLibrary(home, ground.config.knowledge, Path(ground.project) if ground.project else None)
    ground.stack.callback(library.close)
    await off_loop(library.open)
    rules = ground.config.policy.all_rules
    may_read = not any(rule.tool == "read" and rule.pattern is None and rule.decision != "allow" for rule in rules)
    return Knowledge(library, ground.config.knowledge, may_read=may_read)
