"""A server's metrics."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import field

from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.plane import ControlPlane
from tackroom.core.frozen import frozen


@frozen
class ServerMetrics:
    """A server's state in numbers. Each mapping is by project."""

    running: Mapping[str, float] = field(default_factory=dict)
    queued: Mapping[str, float] = field(default_factory=dict)
    waiting: Mapping[str, float] = field(default_factory=dict)
    spent: Mapping[str, float] = field(default_factory=dict)
    unsent: int = 0
    audited: int = 0
    stopped: bool = False
    policy_broken: bool = False


async def measure(plane: ControlPlane, caller: Caller) -> ServerMetrics:
    caller.require("viewer", EVERYTHING)
    db = plane.db
    zeros = {project.name: 0.0 for project in await db.projects.all()}
    running = await db.sessions.running()
    due = await db.sessions.due()
    started = {*plane.runs.by_session, *await plane.store.locks.held_among(list(due))}
    spent = await db.sessions.costs(caller.visible, "project", since="", project=None)
    return ServerMetrics(
        running={**zeros, **Counter(running.values())},
        queued={**zeros, **Counter(project for session, project in due.items() if session not in started)},
        waiting={**zeros, **await db.sessions.count_waiting()},
        spent={spend.group: spend.known_cost_usd for spend in spent},
        unsent=await db.notices.count(),
        audited=await db.audit.length(),
        stopped=await db.settings.stop_reason() is not None,
        policy_broken=plane.policy_problem is not None,
    )
