"""The harness protocol: the prompt, the tools, context compaction, and the wording of all else that a model is told."""

from collections.abc import Sequence
from typing import Literal, Protocol

from tackroom.core.frozen import frozen
from tackroom.core.messages import Message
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
    "vetoed",
    "withheld",
    "hook_adds",
    "expired",
    "edited",
    "person_notes",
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
    "put_back_read_only",
    "put_back_plan_mode",
    "put_back_stored_form",
    "put_back_no_filter",
    "put_back_attributes",
    "put_back_secret",
    "ignored",
    "large_change",
    "net_trouble",
    "net_approved",
    "net_approved_standing",
    "net_answer",
    "child_stopped",
    "child_rejected",
    "child_merged",
    "child_conflict",
    "child_unmerged",
    "guest_cut_off",
    "guest_not_run",
]

# The harness's notes between two replies.
NoteTopic = Literal[
    "empty",
    "cut_off",
    "refused",
    "rejected",
    "weakened",
    "repeating",
    "wrap_up",
    "room_again",
    "jobs_ended",
    "moved",
    "updated",
    "new_day",
    "allowed",
    "plan_mode_on",
    "plan_mode_off",
]

# The parts of the note about an update.
UpdateTopic = Literal[
    "updated_from_branch",
    "updated_from_target",
    "updated_from_working_tree",
    "update_conflicts",
    "update_causes",
    "update_failures",
]

# Why a result was rejected, by the kind of check.
CheckTopic = Literal[
    "failed_command",
    "failed_protect",
    "failed_output",
    "failed_function",
    "failed_hook",
    "failed_rubric",
    "failed_setup",
    "failed_original_tests",
    "failed_conflict",
    "failed_before",
    "failed_tests_before",
    "passed_before",
]

# What stands in place of text that the context window has no room for.
ContextTopic = Literal[
    "preview",
    "cleared",
    "in_file",
    "in_tool",
    "summary",
    "summary_plan",
    "summary_files",
    "all_in_files",
    "all_in_tool",
]

Topic = CallTopic | NoteTopic | UpdateTopic | CheckTopic | ContextTopic | Literal["to_judge"]

# Where a sandbox finds the whole results of earlier calls.
RESULTS_DIRECTORY = "/tmp/tackroom-results"


@frozen
class Use:
    """A call of a tool by the name that rules use. `arguments` is JSON."""

    tool: str
    arguments: str


@frozen
class Clear:
    """Replace these calls' results with a line that says where they are."""

    calls: tuple[str, ...]


@frozen
class Summarise:
    """Replace the first `through` messages, but for the user's own, with the model's answer to `request`."""

    through: int
    system: str
    request: str


class Harness(Protocol):
    """All that shapes what a model is sent: its prompt, its tools and the compaction of its context."""

    @property
    def tools(self) -> Sequence[Tool]:
        """Every tool that can run. The prompt says which of them the model is shown."""

    @property
    def result_reader(self) -> Tool | None:
        """The tool that reads a shortened result where no file can hold it. It is offered once one is shortened."""

    async def prompt(self, sandbox: SandboxHandle | None) -> Prompt: ...

    def openers(self, task: str) -> Sequence[Use]:
        """Calls to make before the first request. They pass the pipeline, and the model is told their results."""

    def route(self, name: str, arguments: str) -> Use | None:
        """The call that a model's call stands for, where the model knows the tool by another name."""

    def shrink(self, messages: Sequence[Message], room: int, *, wholly: bool = False) -> Clear | Summarise | None:
        """The next compaction step towards fitting well within `room` bytes. It is asked again until it has none.

        `wholly`: a person asked for a summary, however much room there is.
        """

    def word(self, topic: Topic, **facts: str) -> str:
        """The text that the model is told on a topic. It is journalled, so a later harness cannot change it."""
