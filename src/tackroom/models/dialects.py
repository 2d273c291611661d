"""How servers differ within one wire format."""

from tackroom.core.frozen import frozen


@frozen
class Dialect:
    """The defaults ask the least of a server, so they suit any that calls itself compatible."""

    cap_field: str = "max_tokens"
    # Sends `prompt_cache_key`, which routes a session's requests to one cache.
    cache_key: bool = False
    # A field that every assistant message must carry, even when it is empty.
    reasoning_field: str | None = None
    # Stands in for the thought signature of calls that another model made.
    foreign_signature: str | None = None
    anthropic_version: str = "2023-06-01"
    # A cloud takes Anthropic's version in the body, and some of the body's fields in the address.
    version_in_body: bool = False
    in_address: tuple[str, ...] = ()


ANTHROPIC = Dialect(anthropic_version="2026-10-21")
BEDROCK = Dialect(anthropic_version="bedrock-2023-05-31", version_in_body=True, in_address=("model", "stream"))
VERTEX = Dialect(anthropic_version="vertex-2023-10-16", version_in_body=True, in_address=("model",))
OPENAI = Dialect(cap_field="max_completion_tokens", cache_key=True)
AZURE = Dialect(cap_field="max_completion_tokens", cache_key=True)
GEMINI = Dialect(foreign_signature="skip_thought_signature_validator")
OPENROUTER = Dialect()
DEEPSEEK = Dialect(reasoning_field="reasoning_content")
