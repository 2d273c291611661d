"""Asking a person before a setup step runs on the agent's files with hosts that the agent does not have.

The request is a call that code makes, so it waits, expires and is recorded like any other. The call does nothing. Once
it has succeeded, the checks may run that one install.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tackroom.core.checks import CheckResult
from tackroom.core.tool import CallContext, Intent, Preview, ToolSpec
from tackroom.core.workspace import InstallRequest
from tackroom.journal.events import CallMade
from tackroom.journal.state.calls import PastCall
from tackroom.journal.state.session import State
from tackroom.steps.deferred_tool import DeferredTool

NAME = "install"


class _Install(DeferredTool):
    """The deferred tool whose call asks for approval of one install."""

    async def preview(self, arguments: Mapping[str, Any], context: CallContext) -> Preview:
        return Preview(str(arguments.get("content", "")))


INSTALL = _Install(
    ToolSpec(NAME, "Runs a setup step on the agent's files, with the step's own hosts.", {}),
    lambda _: Intent(asks=True),
)


def install_call(state: State, request: InstallRequest) -> CallMade:
    arguments = json.dumps({**_identity(request), "content": request.diff}, ensure_ascii=False)
    return CallMade(f"{NAME}{len(state.call_history.made) + 1:05d}", NAME, arguments, for_code=True)


def is_approved(state: State, request: InstallRequest) -> bool:
    return any(asked == _identity(request) and call.outcome == "succeeded" for _, asked, call in _answered(state))


def has_approved_hosts(state: State, request: InstallRequest) -> bool:
    """Whether the request's hosts were approved. This serves the approved change on top of the user's later commits."""
    approved = (asked["hosts"] for _, asked, call in _answered(state) if call.outcome == "succeeded")
    return list(request.hosts) in approved


def refusal(state: State, request: InstallRequest) -> CheckResult | None:
    """The failed check for an install that may not run, if that has been settled since the user's last message."""
    for name, asked, call in _answered(state):
        if name in state.turn.made and asked == _identity(request):
            why = call.result if call.outcome != "succeeded" else "It was approved, and was still refused a host."
            return not_installed(request, why)
    return None


def not_installed(request: InstallRequest, why: str) -> CheckResult:
    text = f"It needs {', '.join(request.hosts)}, which takes a person's approval. {why}"
    return CheckResult(request.command, "setup", "failed", text)


def _identity(request: InstallRequest) -> dict[str, Any]:
    return {"command": request.command, "hosts": list(request.hosts), "snapshot": request.tree}


def _answered(state: State) -> Iterator[tuple[str, dict[str, Any], PastCall]]:
    """Each request that has ended, as it was made. One whose arguments a person edited counts as denied."""
    for name, (tool, arguments) in state.call_history.made.items():
        if tool == NAME and (call := state.call_history.past.get(name)):
            asked = {key: value for key, value in json.loads(arguments).items() if key != "content"}
            if call.arguments != arguments:
                call = PastCall(
                    tool=tool,
                    arguments=arguments,
                    result="Its request cannot be edited.",
                    outcome="denied",
                    answered=call.answered,
                    child=None,
                )
            yield name, asked, call
