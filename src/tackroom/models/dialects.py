"""Dialects: the quirks in which servers of one wire format differ."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from tackroom.core.frozen import frozen


@frozen
class ReasoningFields:
    """The request fields in which a server takes its reasoning settings. A name with dots is a path into the body."""

    effort: str
    # None if the server takes no thinking budget.
    budget: str | None = None
    # The values that turn reasoning on and off. Without them, the effort says whether to reason.
    on: Mapping[str, Any] = field(default_factory=dict)
    off: Mapping[str, Any] = field(default_factory=dict)
    # Asks for the reasoning's summary, as it streams.
    summary: Mapping[str, Any] = field(default_factory=dict)
    # It takes an effort or a budget, and refuses both together.
    effort_or_budget: bool = False
    # A gateway turns any effort into what the model behind it takes.
    converts_effort: bool = False


_GOOGLE = "extra_body.google.thinking_config"

# By wire format, for a dialect that has none of its own.
DEFAULT_REASONING = {
    "chat": ReasoningFields("reasoning_effort"),
    "responses": ReasoningFields("reasoning.effort", summary={"reasoning.summary": "auto"}),
    "anthropic": ReasoningFields(
        "output_config.effort",
        "thinking.budget_tokens",
        on={"thinking.type": "enabled"},
        off={"thinking.type": "disabled"},
        summary={"thinking.display": "summarized"},
    ),
}


@frozen
class Dialect:
    """The quirks of one vendor's server.

    The defaults ask the least of a server, so they suit any that calls itself compatible.
    """

    # The field that limits the reply's tokens.
    cap_field: str = "max_tokens"
    # Sends `prompt_cache_key`, which routes a session's requests to one cache.
    cache_key: bool = False
    # A field that every assistant message must carry, even when it is empty.
    reasoning_field: str | None = None
    # Stands in for the thought signature of calls that another model made.
    foreign_signature: str | None = None
    reasoning: ReasoningFields | None = None
    # Asks for encrypted reasoning, which Azure sends only then.
    asks_for_encrypted_reasoning: bool = False
    # Takes the cache mark of a result on its text. Other gateways would leave it there, where Anthropic refuses it.
    marks_text_of_results: bool = False
    anthropic_version: str = "2023-06-01"
    # The version to ask for with `temperature` or `top_p`, where `anthropic_version` no longer has them.
    sampling_version: str | None = None
    # A cloud takes Anthropic's version in the body, and some of the body's fields in the address.
    version_in_body: bool = False
    in_address: tuple[str, ...] = ()


ANTHROPIC = Dialect(anthropic_version="2026-10-21", sampling_version="2023-06-01")
BEDROCK = Dialect(anthropic_version="bedrock-2023-05-31", version_in_body=True, in_address=("model", "stream"))
VERTEX = Dialect(anthropic_version="vertex-2023-10-16", version_in_body=True, in_address=("model",))
OPENAI = Dialect(cap_field="max_completion_tokens", cache_key=True, asks_for_encrypted_reasoning=True)
GEMINI = Dialect(
    foreign_signature="skip_thought_signature_validator",
    reasoning=ReasoningFields(
        f"{_GOOGLE}.thinking_level",
        f"{_GOOGLE}.thinking_budget",
        off={f"{_GOOGLE}.thinking_budget": 0},
        summary={f"{_GOOGLE}.include_thoughts": True},
        effort_or_budget=True,
    ),
)
OPENROUTER = Dialect(
    marks_text_of_results=True,
    reasoning=ReasoningFields(
        "reasoning.effort",
        "reasoning.max_tokens",
        on={"reasoning.enabled": True},
        off={"reasoning.enabled": False},
        converts_effort=True,
        effort_or_budget=True,
    ),
)
LITELLM = Dialect(reasoning=ReasoningFields("reasoning_effort", converts_effort=True))
DEEPSEEK = Dialect(
    reasoning_field="reasoning_content",
    reasoning=ReasoningFields("reasoning_effort", on={"thinking.type": "enabled"}, off={"thinking.type": "disabled"}),
)
