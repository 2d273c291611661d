"""Which `deps` a run of a session gets. A session never goes on with others than its own.

Deps are live objects, so the journal has only marks of them, and the context from which an agent can build them again.
"""

import os
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from tackroom.core.errors import DepsMismatch, OtherContext, UsageError
from tackroom.core.util.ids import digest
from tackroom.journal.contexts import DepsMark, DepsOrigin
from tackroom.journal.state.session import State
from tackroom.sessions.assembly.spec import AgentSpec, Caller, Deps

if TYPE_CHECKING:
    from tackroom.core.util.fingerprint import Fingerprint

_USE_CONTEXT = "For deps that differ by user, give the session a context= and the agent a deps_from="


def require_same_context(state: State, context: str | None) -> None:
    """Refuse a caller who names another context than the session's. The error does not say whose it is."""
    if context is not None and context != state.started.context:
        raise OtherContext(
            "That key or id names a session that has another context, or none. Put the user's id in each key."
        )


def new_marks(spec: AgentSpec, caller: Caller, state: State | None = None) -> tuple[DepsMark, ...]:
    """The marks that a session lacks for this run's deps. Raises `DepsMismatch` unless those that it has all fit."""
    if not spec.config.needs_program:
        return ()
    known = state.deps_marks if state else {}
    offered = {holder: (origin, fingerprint) for holder, origin, fingerprint in _offered(spec, caller, state)}
    for holder, mark in known.items():
        assert state
        # A tool or a subagent that holds nothing any longer has changed with the program's code.
        if holder in offered or not holder:
            _require_fit(state, mark, offered.get(holder), spec=spec, caller=caller)
    return tuple(
        _mark(holder, origin, fingerprint)
        for holder, (origin, fingerprint) in offered.items()
        if holder not in known and not (origin == "agent" and spec.deps.are_shared)
    )


def _offered(
    spec: AgentSpec, caller: Caller, state: State | None
) -> "Iterator[tuple[str, DepsOrigin, Fingerprint | None]]":
    source = spec.deps
    context = state.started.context if state else caller.context
    if caller.deps:
        yield "", "run", caller.deps.fingerprint
    elif source.build and context is not None:
        yield "", "context", None
    elif source.given:
        yield "", "agent", source.given.fingerprint
    for tool, fingerprint in source.of_tools.items():
        yield f"tool '{tool}'", "agent", fingerprint
    for name, member in spec.team.items():
        if member.deps.are_shared:
            continue
        if member.deps.given:
            yield f"subagent '{name}'", "agent", member.deps.given.fingerprint
        for tool, fingerprint in member.deps.of_tools.items():
            yield f"tool '{tool}' of subagent '{name}'", "agent", fingerprint


def _mark(holder: str, origin: DepsOrigin, fingerprint: "Fingerprint | None", salt: str = "") -> DepsMark:
    if fingerprint is None:
        return DepsMark(holder, origin)
    salt = salt or os.urandom(8).hex()
    return DepsMark(
        holder=holder,
        origin=origin,
        type=fingerprint.type,
        salt=salt,
        values=digest(salt + fingerprint.values)[:16],
        instance=digest(salt + fingerprint.instance)[:16],
    )


def _require_fit(
    state: State,
    mark: DepsMark,
    offered: "tuple[DepsOrigin, Fingerprint | None] | None",
    spec: AgentSpec,
    caller: Caller,
) -> None:
    if offered:
        origin, fingerprint = offered
        now = _mark(mark.holder, origin, fingerprint, mark.salt)
        # The context says whose the session is, so deps that come from it, or come with it, are that user's.
        if origin == "context" or (origin == "run" and caller.context is not None):
            return
        if now.type == mark.type and (now.values == mark.values or now.instance == mark.instance):
            return
        if now.type == mark.type and origin == mark.origin == "agent" and spec.deps.are_shared:
            return
    raise DepsMismatch(f"Session {state.id} waits for its own deps. {_explanation(state, mark, caller)}")


def _explanation(state: State, mark: DepsMark, caller: Caller) -> str:
    if mark.origin == "context":
        return "They were built from its context. Give this agent the deps_from= that does so."
    if mark.origin == "agent":
        what = f"the {mark.holder} held other values" if mark.holder else f"its agent's deps were another {mark.type}"
        return (
            f"When it began, {what}. If those serve all users alike, give the agent shared_deps=True. {_USE_CONTEXT}."
        )
    problem = "these differ from that" if caller.deps else "none was given now"
    is_opaque = bool(caller.deps and caller.deps.fingerprint and caller.deps.fingerprint.is_opaque)
    if is_opaque:
        problem = "these hold no text or id to compare"
    if state.started.context is not None:
        fix = "Pass deps= together with its context=, or give the agent a deps_from= that builds them from that."
    elif is_opaque:
        fix = f"{_USE_CONTEXT}."
    else:
        fix = f"Pass the same as deps=. {_USE_CONTEXT}."
    return f"It began with a {mark.type} that was given for that run, and {problem}. {fix}"


async def open_deps(
    spec: AgentSpec, caller: Caller, stack: AsyncExitStack, *, is_child: bool
) -> tuple[AgentSpec, Caller]:
    """The spec with its instructions written for this run, and the caller with the run's deps.

    A child takes its parent's deps, unless it has its own.
    """
    source = spec.deps
    deps = caller.deps
    if deps is None or (is_child and (source.build or source.given)):
        deps = source.given
        if source.build:
            if caller.context is None:
                raise UsageError(
                    f"The agent '{spec.config.name}' builds its deps from a context. Give the session a context=, "
                    "such as the user's id."
                )
            deps = Deps(await stack.enter_async_context(source.build(caller.context)), None)
    if spec.instructions:
        text = await spec.instructions(deps.value if deps else None)
        spec = replace(spec, config=replace(spec.config, instructions=text))
    return spec, replace(caller, deps=deps)
