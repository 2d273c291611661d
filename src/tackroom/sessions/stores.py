"""Skills, memory, knowledge and `sql`: each joins a part of the harness to its store. Each is imported on use."""

from functools import partial
from pathlib import Path

from tackroom.harness.capability import Capability
from tackroom.policy.decide import hidden_from_search
from tackroom.sessions.capabilities import Ground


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
    from tackroom.runtime.stores.memory import AgentMemories, MemoryStore

    memories = AgentMemories(MemoryStore(ground.home), ground.project, ground.config.name)
    # A store that cannot be read is found now, before any spend.
    await memories.newest(1)
    return Remembering(memories, ground.config.tools)


async def _knowledge(ground: Ground) -> Capability:
    from tackroom.harness.tools.knowledge import Knowledge
    from tackroom.runtime.blocking import off_loop
    from tackroom.runtime.knowledge.library import OpenLibrary

    library = OpenLibrary(ground.home, ground.config.knowledge, Path(ground.project) if ground.project else None)
    ground.stack.callback(library.close)
    await off_loop(library.open)
    rules = ground.config.policy.all_rules
    may_read = not any(rule.tool == "read" and rule.pattern is None and rule.decision != "allow" for rule in rules)
    return Knowledge(library, ground.config.knowledge, may_read=may_read)
