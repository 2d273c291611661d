"""tackroom runs AI agents safely: a sandbox, a git branch, crash recovery and a record of who allowed what."""

from importlib import import_module
from typing import TYPE_CHECKING

from tackroom.core import VERSION

if TYPE_CHECKING:
    from tackroom.core.checks import CheckResult as CheckResult
    from tackroom.core.config import Limits as Limits
    from tackroom.core.errors import AlreadyAnswered as AlreadyAnswered
    from tackroom.core.errors import SandboxError as SandboxError
    from tackroom.core.errors import SessionBusy as SessionBusy
    from tackroom.core.errors import StoreError as StoreError
    from tackroom.core.errors import TackroomError as TackroomError
    from tackroom.core.errors import UsageError as UsageError
    from tackroom.core.evidence import Evidence as Evidence
    from tackroom.core.hooks import HookEvent as HookEvent
    from tackroom.core.hooks import Veto as Veto
    from tackroom.core.model import Model as Model
    from tackroom.core.model import Price as Price
    from tackroom.core.settings import ModelSettings as ModelSettings
    from tackroom.core.tool import OutcomeUnknown as OutcomeUnknown
    from tackroom.harness.base import Harness as Harness
    from tackroom.sessions.api.agent import Agent as Agent
    from tackroom.sessions.api.contracts import Rubric as Rubric
    from tackroom.sessions.api.conversation import Conversation as Conversation
    from tackroom.sessions.api.flow import Approval as Approval
    from tackroom.sessions.api.flow import Flow as Flow
    from tackroom.sessions.api.functions import Call as Call
    from tackroom.sessions.api.functions import tool as tool
    from tackroom.sessions.api.hooks import Hook as Hook
    from tackroom.sessions.api.permissions import Permissions as Permissions
    from tackroom.sessions.api.sandbox import Completed as Completed
    from tackroom.sessions.api.sandbox import Sandbox as Sandbox
    from tackroom.sessions.api.stream import CallEnded as CallEnded
    from tackroom.sessions.api.stream import CallStarted as CallStarted
    from tackroom.sessions.api.stream import Ended as Ended
    from tackroom.sessions.api.stream import ReasoningDelta as ReasoningDelta
    from tackroom.sessions.api.stream import TextDelta as TextDelta
    from tackroom.sessions.api.stream import TextRetracted as TextRetracted
    from tackroom.sessions.api.stream import Waiting as Waiting
    from tackroom.sessions.api.workflow import Workflow as Workflow
    from tackroom.sessions.api.workflow import workflow as workflow
    from tackroom.sessions.result import Pending as Pending
    from tackroom.sessions.result import Result as Result
    from tackroom.workflows.engine import StepFailed as StepFailed

__version__ = VERSION

# Each name is imported on first use, so that `tackroom --help` pays for none of them.
_HOMES = {
    "core.checks": ("CheckResult",),
    "core.config": ("Limits",),
    "core.errors": ("AlreadyAnswered", "SandboxError", "SessionBusy", "StoreError", "TackroomError", "UsageError"),
    "core.evidence": ("Evidence",),
    "core.hooks": ("HookEvent", "Veto"),
    "core.model": ("Model", "Price"),
    "core.settings": ("ModelSettings",),
    "core.tool": ("OutcomeUnknown",),
    "harness.base": ("Harness",),
    "sessions.api.agent": ("Agent",),
    "sessions.api.contracts": ("Rubric",),
    "sessions.api.conversation": ("Conversation",),
    "sessions.api.flow": ("Approval", "Flow"),
    "sessions.api.functions": ("Call", "tool"),
    "sessions.api.hooks": ("Hook",),
    "sessions.api.permissions": ("Permissions",),
    "sessions.api.sandbox": ("Completed", "Sandbox"),
    "sessions.api.stream": (
        "CallEnded",
        "CallStarted",
        "Ended",
        "ReasoningDelta",
        "TextDelta",
        "TextRetracted",
        "Waiting",
    ),
    "sessions.api.workflow": ("Workflow", "workflow"),
    "sessions.result": ("Pending", "Result"),
    "workflows.engine": ("StepFailed",),
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"tackroom.{module}"), name)
        raise AttributeError(f"module 'tackroom' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
