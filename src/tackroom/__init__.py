"""tackroom runs AI agents safely: a sandbox, a git branch, crash recovery and a record of who allowed what."""

from importlib import import_module
from typing import TYPE_CHECKING

from tackroom.core import VERSION

if TYPE_CHECKING:
    from tackroom.api.agent import Agent as Agent
    from tackroom.api.contracts import Rubric as Rubric
    from tackroom.api.conversation import Conversation as Conversation
    from tackroom.api.flow import Approval as Approval
    from tackroom.api.flow import Flow as Flow
    from tackroom.api.functions import Call as Call
    from tackroom.api.functions import tool as tool
    from tackroom.api.hooks import Hook as Hook
    from tackroom.api.permissions import Permissions as Permissions
    from tackroom.api.sandbox import Completed as Completed
    from tackroom.api.sandbox import Sandbox as Sandbox
    from tackroom.api.streaming.events import CallEnded as CallEnded
    from tackroom.api.streaming.events import CallStarted as CallStarted
    from tackroom.api.streaming.events import Ended as Ended
    from tackroom.api.streaming.events import PartialOutput as PartialOutput
    from tackroom.api.streaming.events import ReasoningDelta as ReasoningDelta
    from tackroom.api.streaming.events import TextDelta as TextDelta
    from tackroom.api.streaming.events import TextRetracted as TextRetracted
    from tackroom.api.streaming.events import Waiting as Waiting
    from tackroom.api.streaming.messages import Message as Message
    from tackroom.api.streaming.messages import MessageCall as MessageCall
    from tackroom.api.streaming.turn import Turn as Turn
    from tackroom.api.workflow import Workflow as Workflow
    from tackroom.api.workflow import workflow as workflow
    from tackroom.core.change_state import ChangeStatus as ChangeStatus
    from tackroom.core.checks import CheckResult as CheckResult
    from tackroom.core.checks import Evidence as Evidence
    from tackroom.core.config.agent import Limits as Limits
    from tackroom.core.config.model_settings import ModelSettings as ModelSettings
    from tackroom.core.errors import AlreadyAnswered as AlreadyAnswered
    from tackroom.core.errors import ChangeMoved as ChangeMoved
    from tackroom.core.errors import DepsMismatch as DepsMismatch
    from tackroom.core.errors import Hint as Hint
    from tackroom.core.errors import OtherContext as OtherContext
    from tackroom.core.errors import SandboxError as SandboxError
    from tackroom.core.errors import SessionBusy as SessionBusy
    from tackroom.core.errors import StoreError as StoreError
    from tackroom.core.errors import TackroomError as TackroomError
    from tackroom.core.errors import UsageError as UsageError
    from tackroom.core.hooks import HookEvent as HookEvent
    from tackroom.core.hooks import Veto as Veto
    from tackroom.core.model import Model as Model
    from tackroom.core.model import Price as Price
    from tackroom.core.tool import OutcomeUnknown as OutcomeUnknown
    from tackroom.harness.base import Harness as Harness
    from tackroom.sessions.result import Pending as Pending
    from tackroom.sessions.result import Result as Result
    from tackroom.workflows.engine import StepFailed as StepFailed

__version__ = VERSION

# Each name is imported on first use, so that `tackroom --help` pays for none of them.
_HOMES = {
    "core.change_state": ("ChangeStatus",),
    "core.checks": ("CheckResult", "Evidence"),
    "core.config.agent": ("Limits",),
    "core.errors": (
        "AlreadyAnswered",
        "ChangeMoved",
        "DepsMismatch",
        "Hint",
        "OtherContext",
        "SandboxError",
        "SessionBusy",
        "StoreError",
        "TackroomError",
        "UsageError",
    ),
    "core.hooks": ("HookEvent", "Veto"),
    "core.model": ("Model", "Price"),
    "core.config.model_settings": ("ModelSettings",),
    "core.tool": ("OutcomeUnknown",),
    "harness.base": ("Harness",),
    "api.agent": ("Agent",),
    "api.contracts": ("Rubric",),
    "api.conversation": ("Conversation",),
    "api.flow": ("Approval", "Flow"),
    "api.functions": ("Call", "tool"),
    "api.hooks": ("Hook",),
    "api.permissions": ("Permissions",),
    "api.sandbox": ("Completed", "Sandbox"),
    "api.streaming.messages": ("Message", "MessageCall"),
    "api.streaming.turn": ("Turn",),
    "api.streaming.events": (
        "CallEnded",
        "CallStarted",
        "Ended",
        "PartialOutput",
        "ReasoningDelta",
        "TextDelta",
        "TextRetracted",
        "Waiting",
    ),
    "api.workflow": ("Workflow", "workflow"),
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
