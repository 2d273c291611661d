"""Asserting in a test that an agent still behaves as in a recorded session."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tackroom.api.agent import Agent


def assert_replays(record: str | os.PathLike[str], agent: "Agent[Any] | None" = None) -> None:
    """Fail at the first place where today's prompt, tools or rules differ from a session's. Nothing runs.

    Args:
        record: A session's id, or a file that `tackroom export` wrote.
        agent: By default, the one of the session's name in the current directory's tackroom.yaml.
    """
    __tracebackhide__ = True
    from tackroom.api.threads import blocking
    from tackroom.core.util.home import tackroom_home
    from tackroom.sessions.opening import database_url, open_store
    from tackroom.sessions.records.replaying import replay_named

    if agent:
        store = agent._binding.store
        spec = agent._binding.spec
    else:
        store = open_store(tackroom_home(), database_url())
        spec = None
    directory = spec.project.root if spec and spec.project else Path()
    difference = blocking(replay_named(store, os.fspath(record), directory, spec=spec)).difference
    if difference:
        raise AssertionError(f"The replay differs in {difference.place}:\n{difference.diff}")
