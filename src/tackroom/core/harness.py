"""What tackroom needs from a harness: the prompt, the tools, and the words for all else that the model is told."""

from collections.abc import Sequence
from typing import Literal, Protocol

from tackroom.core.model import Prompt
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.tool import Tool

# What stands in place of a call's result.
CallTopic = Literal[
    "unknown_tool",
    "not_json",
    "call_cut_off",
    "invalid_arguments",
    "tool_raised",
    "denied_by_rule",
    "denied_by_person",
    "expired",
    "edited",
    "too_long",
    "not_run",
    "interrupted",
    "undone",
    "sandbox_died",
    "outcome_unknown",
    "settled_done",
    "settled_failed",
    "files_undone",
    "put_back",
    "net_trouble",
    "net_approved",
    "net_answer",
]

# What is said between two replies.
NoteTopic = Literal["empty", "cut_off", "refused", "rejected", "repeating", "wrap_up", "jobs_ended"]

# Why a result was rejected, by the kind of check.
CheckTopic = Literal["failed_command", "failed_protect", "failed_output", "failed_function"]

Topic = CallTopic | NoteTopic | CheckTopic


class Harness(Protocol):
    @property
    def tools(self) -> Sequence[Tool]: ...

    async def prompt(self, sandbox: SandboxHandle | None) -> Prompt: ...

    def word(self, topic: Topic, **facts: str) -> str:
        """The words are journalled, so a later harness cannot change what an earlier request held."""
