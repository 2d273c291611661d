"""How a server stands, in numbers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import field

from tackroom.control.auth.directory import all_projects, why_stopped
from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.plane import ControlPlane
from tackroom.control.reporting import costs
from tackroom.control.scheduling import queue
from tackroom.control.scheduling.scheduler import due
from tackroom.core.frozen import frozen


@frozen
class ServerMetrics:
    """Each mapping is by project."""

    running: Mapping[str, float] = field(default_factory=dict)
    queued: Mapping[str, float] = field(default_factory=dict)
    waiting: Mapping[str, float] = field(default_factory=dict)
    spent: Mapping[str, float] = field(default_factory=dict)
    unsent: int = 0
    audited: int = 0
    stopped: bool = False
    policy_broken: bool = False


async def figures(plane: ControlPlane, caller: Caller) -> ServerMetrics:
    caller.require("viewer", EVERYTHING)
    none = {project.name: 0.0 for project in await all_projects(plane)}
    waiting = "SELECT served.project, COUNT(*) FROM sessions JOIN served USING (id) WHERE status = 'waiting' GROUP BY 1"
    spent = await costs.report(plane, caller, "project", "", None, 2**31, None)
    return ServerMetrics(
        running={**none, **Counter(project for _, project in await queue.being_driven(plane))},
        queued={
            **none,
            **Counter(project for session, project in await due(plane) if not plane.store.locks.is_held(session)),
        },
        waiting=none | dict(plane.query(waiting)),
        spent={spend.group: spend.cost_usd for spend in spent.items if spend.cost_usd is not None},
        unsent=plane.query("SELECT COUNT(*) FROM notices")[0][0],
        audited=plane.query("SELECT COALESCE(MAX(seq), 0) FROM audit")[0][0],
        stopped=await why_stopped(plane) is not None,
        policy_broken=plane.policy_problem is not None,
    )
