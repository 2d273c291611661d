"""Authorising a tool call: hooks first, then policy, then the approvals that people have given."""

import json
import posixpath
import shlex
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from tackroom.core.config.agent import DEFAULT_TOOLS, NO_SANDBOX, AgentConfig
from tackroom.core.config.guest import GUEST_TOOL
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.tool import CallContext, Intent, Tool
from tackroom.core.util.ids import digest, new_pending_id
from tackroom.journal.events import Asked, CallDecided
from tackroom.journal.log import Journal
from tackroom.journal.state.calls import Call
from tackroom.policy.decide import Decision, Subject, decide, hidden_from_search, in_plan_mode
from tackroom.steps.endings import EndCall
from tackroom.steps.hooks import run_hooks
from tackroom.steps.results import max_result_bytes, result_of
from tackroom.steps.run import Run


def call_context(run: Run, call: Call) -> CallContext:
    sandbox = run.workspace.sandbox if run.workspace else None
    fetch = run.fetch

    def hidden(path: str) -> bool:
        return hidden_from_search(run.state.config.policy, from_root(sandbox.root if sandbox else "/", path))

    rules = run.state.config.policy.all_rules
    hides_files = any(rule.tool == "read" and rule.pattern and rule.decision != "allow" for rule in rules)
    return CallContext(
        session=run.state.id,
        key=run.state.operation_key(call),
        sandbox=sandbox,
        hidden=hidden,
        fetch=(lambda url: fetch(url, call.id)) if fetch else None,
        kept=run.state.call_history.kept,
        room=max_result_bytes(run),
        unasked=call.unasked and not call.guest,
        result_of=partial(result_of, run.state),
        hides_files=hides_files,
        deps=run.deps,
    )


async def authorise(
    run: Run, call: Call, tool: Tool, arguments: Mapping[str, Any], context: CallContext
) -> CallDecided | None:
    """The decision that allows the call, not yet journalled, or None if the call now waits for a person."""
    state = run.state
    journal = run.journal
    sandbox = context.sandbox
    for guarded in _arguments_for_hooks(state.config, call, arguments):
        if run.hooks and (veto := await run_hooks(run, "before_call", call, guarded)):
            await journal.append(CallDecided(call.id, "deny", f"hook: {veto.name}", "hooks"))
            raise EndCall("denied", "vetoed", reason=veto.text)
    try:
        intent = await tool.intent(arguments)
        links = await _follow_links(state.config, intent, sandbox) if sandbox else {}
        decision = decide_call(
            config=state.config,
            tool=call.tool,
            arguments=arguments,
            intent=intent,
            root=sandbox.root if sandbox else "/",
            links=links,
        )
    except Exception as error:
        intent = Intent()
        decision = Decision("deny", "a guard that fails denies", f"{type(error).__name__}: {error}")
    decided = CallDecided(call.id, decision.decision, decision.rule, decision.source)

    if decision.decision == "deny":
        await journal.append(decided)
        raise EndCall("denied", "denied_by_rule", rule=decision.rule)
    if intent.question is not None:
        await journal.append(decided, Asked(new_pending_id(), call.id, "question", intent.question))
        return None
    if intent.sleep is not None:
        await journal.append(decided, Asked(new_pending_id(), call.id, "timer", expires=time.time() + intent.sleep))
        return None
    if decision.decision == "allow":
        return decided

    spec = tool.spec
    definition = digest(json.dumps([spec.name, spec.description, spec.parameters, tool.effect], sort_keys=True))
    preview = await tool.preview(arguments, context)
    if approver := await _approver(run, call, decision=decision, definition=definition, target=preview.target):
        return replace(decided, decision="allow", source=f"{decision.source}, {approver}")
    expires = state.now + state.config.policy.approval_expiry
    request = Asked(
        id=new_pending_id(),
        call=call.id,
        kind="approval",
        detail=preview.text,
        definition=definition,
        target=preview.target,
        scopes=decision.scopes,
    )
    await journal.append(decided, replace(request, expires=expires, approvers=decision.approvers))
    return None


def _arguments_for_hooks(config: AgentConfig, call: Call, arguments: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """An `edit` with several replacements is put to hooks as a call for each, so that a guard on `new` misses none."""
    if call.tool == "edit" and "edit" in config.tools and arguments.get("edits"):
        return [{"path": arguments["path"], **dict(replacement)} for replacement in arguments["edits"]]
    return [arguments]


def decide_call(
    config: AgentConfig, tool: str, arguments: Mapping[str, Any], intent: Intent, root: str, links: Mapping[str, str]
) -> Decision:
    def locate(path: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(from_root(root, name) for name in (path, links.get(path, path))))

    # Rules see the values that the tool will get, so no other spelling of an argument can slip past them.
    plain = to_jsonable_python(arguments, fallback=str) if config.policy.all_rules else {}
    on_files = (intent.command, intent.reads, intent.writes) != (None, None, None)
    in_sandbox = (
        on_files
        or (config.guest is not None and tool == GUEST_TOOL)
        or (tool in config.tools and tool in DEFAULT_TOOLS)
    )
    decision = decide(
        config.policy,
        Subject(
            tool=tool,
            arguments=plain,
            intent=intent,
            in_sandbox_tool=in_sandbox,
            sandboxed=config.sandbox != NO_SANDBOX,
            locate=locate,
        ),
    )
    return in_plan_mode(decision, tool, intent) if config.planning else decision


async def _approver(run: Run, call: Call, decision: Decision, definition: str, target: str) -> str | None:
    """Who has approved the call, if anyone.

    An approval is for this call, this definition of the tool and this content of its target, until it expires.
    """
    state = run.state
    if call.approved:
        asked, answered = call.approved
        if asked.expires is not None and asked.expires <= state.now and not call.started:
            raise EndCall("denied", "expired")
        # Edited arguments are the person's own, so they stand under whichever rule would now ask.
        covered = answered.arguments is not None or set(decision.scopes) <= set(asked.scopes)
        covered &= set(decision.approvers) <= set(asked.approvers)
        if covered and (asked.definition, asked.target) == (definition, target):
            return f"approved by {answered.by} ({asked.id})"
    return await standing_approver(run.journal, decision, definition)


async def standing_approver(journal: Journal, decision: Decision, definition: str) -> str | None:
    """Whose standing approval covers a decision, if any. A rule that names who must approve asks them each time."""
    if decision.approvers:
        return None
    state = journal.state
    standing = {key: f"{answered.by} ({answered.id})" for key, answered in state.approvals.standing.items()}
    for approval in await journal.store.index.standing(state.project_key):
        if approval.agent == state.config.name:
            standing[approval.scope, approval.definition] = f"{approval.approver} ({approval.request})"
    approvers = [standing.get((scope, definition)) for scope in decision.scopes]
    return f"standing approval by {approvers[0]}" if approvers and all(approvers) else None


async def _follow_links(config: AgentConfig, intent: Intent, sandbox: SandboxHandle) -> dict[str, str]:
    """Resolve a call's path, since a rule also holds for a symlink to it. Without such rules this costs nothing."""
    path = intent.writes or intent.reads
    if path is None or not any(rule.tool in ("read", "edit") and rule.pattern for rule in config.policy.all_rules):
        return {}
    result = await sandbox.run(f"realpath -m -- {shlex.quote(path)}", timeout=10, keep=16_000)
    if result.exit_code != 0:
        raise ValueError(f"cannot resolve {path}")
    return {path: result.output.head.removesuffix("\n")}


def from_root(root: str, path: str) -> str:
    """A path relative to the project's root where it lies within it, and absolute elsewhere."""
    absolute = "/" + posixpath.normpath(posixpath.join(root, path)).lstrip("/")
    relative = posixpath.relpath(absolute, root)
    return absolute if relative == ".." or relative.startswith("../") else relative
