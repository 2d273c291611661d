"""Keeping a model's refusal, which LiteLLM drops from a stream."""

from typing import Any


class RefusalReader:
    """Reads each of a provider's chunks before LiteLLM does.

    Chat completions put a refusal's words in `refusal` and leave `content` empty. LiteLLM takes such a chunk for an
    empty one and never yields it, so the words are moved into `content` first.
    """

    def __init__(self, stream: Any) -> None:
        self.was_seen = False
        self._convert = stream.chunk_creator
        stream.chunk_creator = self._read

    def _read(self, chunk: Any) -> Any:
        # A chunk's type depends on the provider, and some are plain text.
        for choice in getattr(chunk, "choices", None) or ():
            delta: Any = getattr(choice, "delta", None)
            if words := getattr(delta, "refusal", None):
                self.was_seen = True
                delta.content = (delta.content or "") + words
                delta.refusal = None
        return self._convert(chunk=chunk)
