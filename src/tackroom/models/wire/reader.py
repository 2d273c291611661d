"""Parsing the body of a 200 into a reply. It does no I/O: the backend feeds it chunks."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tackroom.core.errors import ModelError
from tackroom.core.model import Reply
from tackroom.core.util.sse import EventSplitter, ServerSentEvent
from tackroom.core.util.text import well_formed
from tackroom.models.endpoint import Endpoint
from tackroom.models.estimate import estimate_usage
from tackroom.models.wire import errors
from tackroom.models.wire.call_ids import seal_call_ids
from tackroom.models.wire.formats.base import Assembler, ErrorInBody

# A stream spends a few hundred bytes on each token, so these are far above any real reply.
MAX_EVENT = 16 * 2**20
MAX_STREAM = 128 * 2**20


class ReplyReader:
    """Reads one response, streamed or plain JSON, and reports its text and reasoning as they arrive."""

    def __init__(
        self,
        endpoint: Endpoint,
        assembler: Assembler,
        on_text: Callable[[str], None],
        on_thought: Callable[[str], None] | None = None,
    ) -> None:
        self.assembler = assembler
        self._endpoint = endpoint
        self._on_text = on_text
        self._on_thought = on_thought
        self._events = EventSplitter()
        self._first_byte = b""
        self._json: list[bytes] = []
        self._size = 0
        self._seen_event = False
        self._half_character = ""

    def feed(self, chunk: bytes) -> bool:
        """Take a chunk, and say whether it completed an event."""
        self._size += len(chunk)
        self._first_byte = self._first_byte or chunk.lstrip()[:1]
        events = []
        # The first byte tells a plain reply from a stream. Content types are often wrong.
        if self._first_byte.startswith((b"{", b"[")):
            self._json.append(chunk)
        else:
            events = self._events.feed(chunk)
        if self._events.pending > MAX_EVENT or self._size > (MAX_EVENT if self._json else MAX_STREAM):
            raise self.failure("sent a reply that is too large to be real")
        self._handle_events(events)
        return bool(events)

    def finish(self, content_type: str, request_size: Callable[[], int], max_output: int) -> Reply:
        """Return the reply once the body has ended, or raise `ModelError`."""
        if self._json:
            with self._as_model_errors():
                text = self.assembler.whole(json.loads(b"".join(self._json).decode(errors="replace")))
            self._emit_text(text)
        elif not self.assembler.complete:
            self._handle_events(self._events.flush())
        if self._first_byte and not (self._json or self._seen_event or content_type == "text/event-stream"):
            raise ModelError(
                f"{self._endpoint.info.name}: {errors.display_url(self._endpoint)} answered with "
                f"{errors.sanitise(self._endpoint, content_type)}, not as a model. Check {self._endpoint.url_source}.",
                "request",
            )
        if not self.assembler.complete:
            raise self.cut_short()
        with self._as_model_errors():
            parts, stop, usage = self.assembler.finish()
        return Reply(
            seal_call_ids(parts, self._endpoint.info.name),
            stop,
            usage or estimate_usage(request_size(), parts, max_output),
            errors.sanitise(self._endpoint, self.assembler.stop_detail),
        )

    def failure(self, what: str, *, billable: bool = True) -> ModelError:
        return ModelError(f"{self._endpoint.info.name}: the provider {what}.", "transient", billable=billable)

    def cut_short(self, cause: str = "") -> ModelError:
        """Return the error for a reply that the provider ended too soon. It is free if no output had come."""
        what = "ended its reply before it was whole"
        if cause:
            what += f" ({cause})"
        return self.failure(what, billable=self.assembler.started or bool(self._json))

    def _handle_events(self, events: list[ServerSentEvent]) -> None:
        # Every format names its events in their data.
        for _, data in events:
            self._seen_event = True
            if data == b"[DONE]":
                # Some chat servers give no finish reason. Any other format has an end of its own.
                self.assembler.complete |= self.assembler.started and self._endpoint.api == "chat"
                continue
            with self._as_model_errors():
                event = json.loads(data.decode(errors="replace"))
                text = self.assembler.event(event)
            if self._on_thought:
                thought = thought_in(event)
                if thought:
                    self._on_thought(well_formed(thought))
            self._emit_text(text)

    def _emit_text(self, text: str) -> None:
        """Pass text to `on_text`, holding back the first half of a surrogate pair until the second comes."""
        text = self._half_character + text
        self._half_character = ""
        if text and "\ud800" <= text[-1] <= "\udbff":
            self._half_character = text[-1]
            text = text[:-1]
        if text:
            self._on_text(well_formed(text))

    @contextmanager
    def _as_model_errors(self) -> Iterator[None]:
        """Turn whatever the assembler raises into a `ModelError`."""
        try:
            yield
        except ErrorInBody as failure:
            reported = errors.error_in_body(self._endpoint, failure.body)
            if self.assembler.started:
                raise errors.after_output(reported) from None
            raise reported from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise self.failure(f"sent a reply that is cut short or not in the {self._endpoint.api} format") from error


def thought_in(event: object) -> str:
    """Return the reasoning that a streamed event shows.

    It is only for people to watch: what goes back to a model is sealed.
    """
    match event:
        case {"delta": {"type": "thinking_delta", "thinking": str(text)}}:
            return text
        case {"type": "response.reasoning_summary_text.delta" | "response.reasoning_text.delta", "delta": str(text)}:
            return text
        case {"choices": [{"delta": {"reasoning_content": str(text)} | {"reasoning": str(text)}}, *_]}:
            return text
    return ""
