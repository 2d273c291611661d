"""Opening the capabilities for skills, memory, retrieval (RAG) and `sql`. Each is imported on use."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tackroom.core.config.agent import project_key
from tackroom.harness.base import Capability
from tackroom.harness.skills import Skills
from tackroom.journal.storage.database import Database
from tackroom.policy.decide import hidden_from_search
from tackroom.runtime.blocking import off_loop
from tackroom.sessions.assembly.capabilities import CapabilityContext

if TYPE_CHECKING:
    from tackroom.retrieval.memory.storage import AnyMemoryStore


def memory_of(home: Path, shared: Database | None) -> "AnyMemoryStore":
    from tackroom.retrieval.memory.storage import MemoryStore
    from tackroom.sessions.storage.memory import SharedMemoryStore

    return SharedMemoryStore(shared) if shared else MemoryStore(home)


def knowledge_home(home: Path, shared: Database | None, names: Collection[str] | None) -> Path:
    """The directory under which these collections, or all, can be read."""
    if shared is None:
        return home
    from tackroom.sessions.storage.knowledge import copies_in

    return copies_in(home, shared, names)


async def open_stores(context: CapabilityContext) -> list[Capability]:
    config = context.config
    found = list[Capability]()
    # Skills are on by default, so they give way to a program's own tool of that name.
    if config.skills and config.sandbox and "skill" not in config.functions:
        hidden = partial(hidden_from_search, config.policy)
        found.append(Skills(config.skills, hidden, context.on_note, context.on_first_note))
    if "remember" in config.tools or "recall" in config.tools:
        found.append(await _memory(context))
    if "lookup" in config.tools:
        found.append(await _knowledge(context))
    if "sql" in config.tools:
        from tackroom.harness.tools.retrieval import SqlCapability
        from tackroom.retrieval.sql.engine import run_sql

        found.append(SqlCapability(run_sql))
    return found


async def _memory(context: CapabilityContext) -> Capability:
    from tackroom.harness.tools.retrieval import MemoryCapability
    from tackroom.retrieval.memory.storage import AgentMemories

    owner = project_key(context.project, context.identity, context.config.served)
    agent = context.config.name
    if context.session_context is not None:
        # What one user has told an agent must not come up in another's session.
        agent += f" for {context.session_context}"
    memories = AgentMemories(memory_of(context.home, context.shared), owner, agent)
    # A store that cannot be read is found now, before any spend.
    await memories.newest(1)
    return MemoryCapability(memories, context.config.tools)


async def _knowledge(context: CapabilityContext) -> Capability:
    from tackroom.harness.tools.retrieval import KnowledgeCapability
    from tackroom.retrieval.knowledge.library import OpenLibrary

    home = await off_loop(lambda: knowledge_home(context.home, context.shared, context.config.knowledge))
    library = OpenLibrary(home, context.config.knowledge, Path(context.project) if context.project else None)
    context.stack.callback(library.close)
    await off_loop(library.open)
    rules = context.config.policy.all_rules
    may_read = not any(rule.tool == "read" and rule.pattern is None and rule.decision != "allow" for rule in rules)
    return KnowledgeCapability(library, context.config.knowledge, may_read=may_read)
