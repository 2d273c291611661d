"""The only changes to what a model has already been sent. Between two of them each request extends the last."""

from dataclasses import replace

from tackroom.core.messages import AssistantMessage, ToolMessage, UserMessage
from tackroom.core.model import Prompt
from tackroom.core.tool import SHOWN
from tackroom.journal.events import Cleared, Summarised
from tackroom.journal.state.session import State


def unseal(state: State) -> None:
    """Sealed reasoning is bound to the model and to all that came before it. After any other it is refused."""
    state.measured = None
    state.messages = [
        message.unsealed() if isinstance(message, AssistantMessage) else message for message in state.messages
    ]


def set_prompt(state: State, own: Prompt) -> None:
    state.own_prompt, state.prompt = own, replace(own, tools=own.tools + state.offered)
    unseal(state)


def clear(state: State, event: Cleared) -> None:
    state.messages = [
        ToolMessage(message.call_id, event.results[message.call_id], message.failed)
        if isinstance(message, ToolMessage) and message.call_id in event.results
        else message
        for message in state.messages
    ]
    _compacted(state)


def summarise(state: State, event: Summarised) -> None:
    old, rest = state.messages[: event.through], state.messages[event.through :]
    words = [message for message in old if isinstance(message, UserMessage) and message.source == "user"]
    state.messages = [*words, UserMessage(event.text, "summary"), *rest]
    _compacted(state)


def _compacted(state: State) -> None:
    state.shortened = True
    state.kept = {name: value for name, value in state.kept.items() if not name.startswith(SHOWN)}
    unseal(state)
