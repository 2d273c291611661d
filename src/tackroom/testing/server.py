"""The strict server: a fake model provider over real HTTP, and the faults that it can be told to have.

It plays a script in every wire format, and refuses what a strict provider would.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field, replace
from importlib import import_module
from itertools import count, pairwise
from threading import Lock
from typing import Self, cast

from tackroom.core.frozen import frozen
from tackroom.core.model import Model, Price, Usage, WireFormat
from tackroom.core.util.extras import require
from tackroom.models.estimate import size_of, tokens_in
from tackroom.models.scripted import ScriptedReply
from tackroom.testing.cache import PromptCache
from tackroom.testing.formats.chat_dialects import as_written
from tackroom.testing.formats.gemini import lifted
from tackroom.testing.formats.images import ReceivedImage, images_in
from tackroom.testing.formats.rules import AssistantTurn, Json, Rejected, ServedFormat, ServedReply, parse
from tackroom.testing.transport import HttpListener, Response

_APIS: dict[str, WireFormat] = {"/chat/completions": "chat", "/responses": "responses", "/v1/messages": "anthropic"}
_APIS |= {":generateContent": "gemini", ":streamGenerateContent": "gemini"}
_PRESETS = {"chat": "openai-chat", "responses": "openai", "anthropic": "anthropic", "gemini": "gemini"}
_KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key")
_CACHE_MARK = re.compile(rb',\s*"cache_control":\s*\{[^{}]*\}')


@frozen
class Status:
    """A fault: refuse with this HTTP status, and an error in the format's own shape.

    `code` is such as "insufficient_quota".
    """

    status: int
    message: str = "The scripted server failed as it was told to."
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


@frozen
class CutStream:
    """A fault: send all of the reply's content, then drop the connection before saying that it is whole."""


@frozen
class ErrorInReply:
    """A fault: answer 200, send the reply's content, then report an error in place of its end.

    With `before_output` no content comes first. `code` is such as "rate_limit_exceeded".
    """

    message: str = "Overloaded"
    code: str | None = None
    before_output: bool = False


@frozen
class Stall:
    """A fault: go silent before the first token, or with `midway` after the reply's content.

    The reply then goes on, unless the server has stopped.
    """

    seconds: float = 3600
    midway: bool = False


@frozen
class RawReply:
    """A fault: send exactly these chunks, unchecked, as a server with quirks of its own would."""

    chunks: Sequence[bytes]
    content_type: str = "text/event-stream"
    status: int = 200


Fault = Status | CutStream | ErrorInReply | Stall | RawReply


@frozen
class RecordedRequest:
    """A request that the strict server received.

    `step` is one more than the number of assistant turns in the request, or 0 if the request was malformed.
    """

    api: WireFormat
    path: str
    headers: Mapping[str, str]
    raw: bytes
    body: Json
    step: int = 0
    images: tuple[ReceivedImage, ...] = ()

    @property
    def tokens(self) -> int:
        """The request's size in tokens: four bytes to a token, but an image counts by its pixels."""
        encoded = sum(-(-len(image.data) // 3) * 4 for image in self.images)
        return tokens_in(len(self.raw) - encoded) + sum(image.tokens for image in self.images)


class StrictServer:
    """A fake model provider that validates every request. It serves on 127.0.0.1 inside a `with` block.

    The history in a request picks its reply, so a client may restart. `replies` may also be a function of the request.
    `faults` are by attempt, counted from 1 over all requests. With `streaming=False` every reply is plain JSON.
    With `vision=False` a request that holds an image is refused. With `cache=True` the usage that is reported is that
    of a provider with a prompt cache.
    """

    def __init__(
        self,
        replies: Iterable[ScriptedReply] | Callable[[RecordedRequest], ScriptedReply],
        *,
        faults: Mapping[int, Fault] | None = None,
        context_window: int | None = None,
        streaming: bool = True,
        vision: bool = True,
        key: str = "scripted-key",
        cache: bool = False,
    ) -> None:
        require("The strict server", "testing", "openai", "anthropic")
        self.requests: list[RecordedRequest] = []
        self.rejections: list[str] = []
        self.faults = dict(faults or {})
        self.key = key
        self._replies = replies if callable(replies) else tuple(replies)
        self._context_window = context_window
        self._streaming = streaming
        self._vision = vision
        self._cache = PromptCache() if cache else None
        self._lock = Lock()
        self._reasoning: dict[tuple[object, ...], set[str | None]] = {}

    def __enter__(self) -> Self:
        self._listener = HttpListener(self.respond)
        self.url = self._listener.url
        return self

    def __exit__(self, *exception: object) -> None:
        self._listener.stop()

    def model(self, api: WireFormat, name: str = "scripted", *, price: Price | None = None) -> Model:
        return Model(f"{_PRESETS[api]}:{name}", self.base_url(api), self.key, price=price)

    def environ(self, api: WireFormat, name: str = "scripted") -> dict[str, str]:
        """Return the environment variables that make a subprocess use this server.

        TACKROOM_MODEL holds the model's name.
        """
        vendor = api.upper() if api in ("anthropic", "gemini") else "OPENAI"
        return {
            "TACKROOM_MODEL": self.model(api, name).name,
            f"{vendor}_BASE_URL": self.base_url(api),
            f"{vendor}_API_KEY": self.key,
        }

    def base_url(self, api: WireFormat) -> str:
        return self.url if api in ("anthropic", "gemini") else f"{self.url}/v1"

    def assert_each_request_extends_the_last(self) -> None:
        """Assert that each request begins with the bytes of the one before, to the end of its history.

        Only the cap and the places of the cache marks may differ.
        """
        if len(self.requests) < 2:
            raise AssertionError(f"It takes two requests to compare, and there were {len(self.requests)}.")
        for number, (last, request) in enumerate(pairwise(self.requests), 2):
            prefix = _through_history(last)
            raw = _CACHE_MARK.sub(b"", request.raw)
            if not raw.startswith(prefix):
                at = next((i for i, (a, b) in enumerate(zip(prefix, raw, strict=False)) if a != b), 0)
                near = slice(max(at - 40, 0), at + 40)
                raise AssertionError(f"Request {number} differs at byte {at}: {prefix[near]!r} became {raw[near]!r}")
            if _settings(last) != _settings(request):
                raise AssertionError(f"Request {number} changes {_settings(last)} to {_settings(request)}")

    def respond(self, path: str, headers: Mapping[str, str], raw: bytes) -> Response:
        api = next((api for ending, api in _APIS.items() if path.partition("?")[0].endswith(ending)), None)
        if api is None:
            self.rejections.append(f"There is no route {path}.")
            return Response(404, [b"Not found"], "text/plain")
        # One at a time, so that attempts are numbered in order and a script's function needs no lock of its own.
        with self._lock:
            body = _parse_body(raw)
            self.requests.append(RecordedRequest(api=api, path=path, headers=headers, raw=raw, body=body))
            try:
                self.requests[-1] = self._admit(self.requests[-1])
                return self._serve(self.requests[-1], self.faults.get(len(self.requests)))
            except Rejected as rejected:
                self.rejections.append(str(rejected))
                return _refusal(api, Status(rejected.status, str(rejected), rejected.code))

    def _admit(self, request: RecordedRequest) -> RecordedRequest:
        served = _format(request.api)
        headers = request.headers
        if self.key not in (*map(headers.get, _KEY_HEADERS), headers.get("authorization", "")[7:]):
            raise Rejected("The key is missing or wrong.", "invalid_api_key", 401)
        if request.api == "anthropic" and "anthropic-version" not in headers:
            raise Rejected("The anthropic-version header is missing.")
        if not request.body:
            raise Rejected("The body is not a JSON object in UTF-8, or it holds NaN or a lone surrogate.")
        if request.api == "gemini":
            request = replace(request, body=lifted(request.path, request.body))
        turns = _turns_in(request)
        request = replace(request, images=images_in(request.body[served.HISTORY]))
        if request.images and not self._vision:
            raise Rejected("This model takes no image input.")
        if self._context_window is not None and request.tokens > self._context_window:
            raise served.overflow(request.tokens, self._context_window)
        for step, turn in enumerate(turns, 1):
            self._check_reasoning(request, step, turn)
        return replace(request, step=len(turns) + 1)

    def _check_reasoning(self, request: RecordedRequest, step: int, turn: AssistantTurn) -> None:
        given = self._reasoning.get((request.api, request.body["model"], step, *turn.calls), set())
        # The other formats sign their reasoning, and have verified it by now.
        if request.api == "chat" and turn.reasoning is not None:
            own = (texts for key, texts in self._reasoning.items() if key[:2] == ("chat", request.body["model"]))
            if turn.reasoning not in given and not any(turn.reasoning in texts for texts in own):
                raise Rejected(f"The reasoning of assistant turn {step} was altered, or comes from another model.")
        if turn.calls and turn.reasoning is None and given and None not in given and self._follows(request, step):
            raise Rejected(f"The reasoning that led to the calls of assistant turn {step} was not sent back.")

    def _follows(self, request: RecordedRequest, step: int) -> bool:
        """Return whether this is the latest turn, after the very history that it was given for.

        Reasoning is bound to what came before it, so after a compaction it must be left out.
        """
        name = _format(request.api).HISTORY
        return len(_turns_in(request)) == step and any(
            request.body[name][: len(earlier.body[name])] == earlier.body[name]
            for earlier in self.requests
            if (earlier.api, earlier.step) == (request.api, step)
            if all(earlier.body.get(key) == request.body.get(key) for key in ("tools", "system"))
        )

    def _serve(self, request: RecordedRequest, fault: Fault | None) -> Response:
        if isinstance(fault, Status):
            return _refusal(request.api, fault)
        if isinstance(fault, RawReply):
            return Response(fault.status, list(fault.chunks), fault.content_type)
        reply = self._pick(request)
        if request.api == "chat":
            reply = as_written(request.body, reply)
        key = (request.api, request.body["model"], request.step, *(call.name for call in reply.calls))
        self._reasoning.setdefault(key, set()).add(reply.reasoning or None)
        ids = (f"call_{len(self.requests)}_{index}" for index in count())
        reply = replace(reply, calls=tuple(replace(call, id=call.id or next(ids)) for call in reply.calls))
        usage = _usage(request, reply)
        if self._cache and not reply.usage:
            usage = self._cache.usage(request.api, request.body, usage.output_tokens)
        served = _format(request.api)
        answer = served.answer(request.body, reply, usage)
        if request.api == "responses" and "/openai/" in request.path:
            from tackroom.testing.formats.responses import as_azure

            answer = as_azure(request.body, answer)
        _check_answer(served, answer)
        return _play(served, answer, fault, reply.delay, stream=self._streaming and bool(request.body.get("stream")))

    def _pick(self, request: RecordedRequest) -> ScriptedReply:
        if callable(self._replies):
            try:
                return self._replies(request)
            except Exception as error:
                raise Rejected(f"The script's function raised {error!r} at step {request.step}.") from error
        if request.step > len(self._replies):
            raise Rejected(f"The script has no reply for step {request.step}: it ends after {len(self._replies)}.")
        return self._replies[request.step - 1]


def _format(api: WireFormat) -> ServedFormat:
    return cast(ServedFormat, import_module(f"tackroom.testing.formats.{api}"))


def _turns_in(request: RecordedRequest) -> list[AssistantTurn]:
    if request.api == "anthropic":
        from tackroom.testing.formats import anthropic

        beta = "anthropic-beta" in request.headers
        return anthropic.read(request.body, beta=beta, version=request.headers["anthropic-version"])
    return _format(request.api).read(request.body)


def _parse_body(raw: bytes) -> Json:
    try:
        body = parse(raw.decode())
    except UnicodeDecodeError:
        return {}
    return body if isinstance(body, dict) else {}


def _usage(request: RecordedRequest, reply: ScriptedReply) -> Usage:
    size = len(reply.text) + len(reply.reasoning or "") + size_of(reply.calls)
    usage = reply.usage or Usage(request.tokens, tokens_in(size))
    caps = [request.body[name] for name in _format(request.api).CAP_FIELDS if request.body.get(name) is not None]
    return replace(usage, output_tokens=min([usage.output_tokens, *caps]))


def _check_answer(served: ServedFormat, answer: ServedReply) -> None:
    from tackroom.testing.sdk_types import mismatch

    events = [(served.EVENT_TYPE, event) for event in (*answer.opening, *answer.content, *answer.ending)]
    for type_name, value in [(served.REPLY_TYPE, answer.whole), *events]:
        # A script may hold a lone surrogate on purpose, which pydantic cannot read.
        readable = json.loads(json.dumps(served.official(value), ensure_ascii=False).encode(errors="replace"))
        problem = mismatch(type_name, readable) if type_name else None
        if problem:
            raise Rejected(f"The server's own reply does not fit {type_name}: {problem}")


def _play(served: ServedFormat, answer: ServedReply, fault: Fault | None, delay: float, *, stream: bool) -> Response:
    if stream:
        opening = [*map(served.frame, answer.opening)]
        content = [*map(served.frame, answer.content)]
        ending = [*map(served.frame, answer.ending), served.frame(None)]
        if isinstance(fault, ErrorInReply):
            if fault.before_output:
                content = []
            ending = [served.frame(served.error_event(fault.message, fault.code))]
    else:
        whole = served.error(500, fault.message, fault.code) if isinstance(fault, ErrorInReply) else answer.whole
        text = json.dumps(whole).encode()
        opening = []
        content = [text[:-1]]
        ending = [text[-1:]]
    before = delay
    midway = 0.0
    if isinstance(fault, Stall) and fault.midway:
        midway = fault.seconds
    elif isinstance(fault, Stall):
        before += fault.seconds
    steps: list[bytes | float] = [*opening, before, *content, midway]
    cut = isinstance(fault, CutStream)
    if not cut:
        steps += ending
    return Response(200, steps, "text/event-stream" if stream else "application/json", cut=cut)


def _refusal(api: WireFormat, fault: Status) -> Response:
    body = json.dumps(_format(api).error(fault.status, fault.message, fault.code)).encode()
    return Response(fault.status, [body], "application/json", fault.headers)


def _through_history(request: RecordedRequest) -> bytes:
    """Return a request's bytes up to the end of its history, less the brackets that a longer history closes later."""
    text = request.raw.decode()
    decoder = json.JSONDecoder()
    position = 0
    while True:
        key, position = decoder.raw_decode(text, text.index('"', position))
        _, position = decoder.raw_decode(text, len(text) - len(text[position:].lstrip(": \t\r\n")))
        if key == _format(request.api).HISTORY:
            return _CACHE_MARK.sub(b"", text[:position].encode()).rstrip(b"]} \r\n")


def _settings(request: RecordedRequest) -> Json:
    served = _format(request.api)
    return {key: value for key, value in request.body.items() if key not in (served.HISTORY, *served.CAP_FIELDS)}
