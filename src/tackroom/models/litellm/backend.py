"""The `ModelBackend` for LiteLLM. It takes and gives chat completions, so that format encodes the request."""

import asyncio
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tackroom.core.config.model_settings import as_settings
from tackroom.core.errors import ModelError
from tackroom.core.messages import Part, Text
from tackroom.core.model import Model, ModelInfo, ModelRequest, Reply, Usage
from tackroom.core.util.text import well_formed
from tackroom.models import headers
from tackroom.models.dialects import LITELLM
from tackroom.models.endpoint import HOSTED_TIMEOUTS, Endpoint
from tackroom.models.estimate import estimate_usage, prompt_size
from tackroom.models.litellm.library import library
from tackroom.models.wire import errors
from tackroom.models.wire.call_ids import seal_call_ids
from tackroom.models.wire.formats.base import Json, arguments_text, make_call, seal
from tackroom.models.wire.formats.chat import STOPS, usage_of
from tackroom.models.wire.request_builder import RequestBuilder

# Where LiteLLM puts a provider's reasoning, and looks for it again.
_REASONING = ("reasoning_content", "thinking_blocks", "reasoning_items")
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD")


class RefusalReader:
    """Reads each of a provider's chunks before LiteLLM does.

    Chat completions put a refusal's text in `refusal` and leave `content` empty. LiteLLM takes such a chunk for an
    empty one and never yields it, so the text is moved into `content` first.
    """

    def __init__(self, stream: Any) -> None:
        self.was_seen = False
        self._convert = stream.chunk_creator
        stream.chunk_creator = self._read

    def _read(self, chunk: Any) -> Any:
        # A chunk's type depends on the provider, and some are plain text.
        for choice in getattr(chunk, "choices", None) or ():
            delta: Any = getattr(choice, "delta", None)
            if refusal := getattr(delta, "refusal", None):
                self.was_seen = True
                delta.content = (delta.content or "") + refusal
                delta.refusal = None
        return self._convert(chunk=chunk)


class LiteLLMModel:
    """A model that is reached through LiteLLM. Each `ask` is one attempt."""

    def __init__(self, model: Model, info: ModelInfo, environ: Mapping[str, str]) -> None:
        self.info = info
        own_headers = list(headers.from_model(model))
        self._connection_arguments: Json = {"api_base": model.base_url, "api_key": model.api_key}
        if own_headers:
            self._connection_arguments["extra_headers"] = {header.name: header.value for header in own_headers}
        self._secrets = [value for name, value in environ.items() if _SECRET_NAME.search(name) and len(value) >= 8]
        key_source = "the environment variables that LiteLLM reads for this provider"
        if model.api_key:
            key_source = "the model's api_key"
        # Nothing is sent to this. It gives the format, the timeouts and the wording of errors.
        self._endpoint = Endpoint(
            self.info,
            "chat",
            LITELLM,
            url="the provider's address",
            url_source="the base URL",
            key=model.api_key or "",
            key_header=None,
            key_source=key_source,
            first_token_timeout=HOSTED_TIMEOUTS[0],
            idle_timeout=HOSTED_TIMEOUTS[1],
            secrets=headers.secrets_in(own_headers),
        )
        self._request_builder = RequestBuilder(self._endpoint)
        self._request_builder.check(as_settings(model.settings))

    async def ask(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        return await self._request_builder.ask(request, on_text, self._send)

    async def close(self) -> None:
        """Do nothing: LiteLLM's connections are shared by the whole process, and it closes them at exit."""

    async def _send(self, body: bytes, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        litellm = library()
        endpoint = self._endpoint
        # tackroom meters every attempt, so LiteLLM may make no second one, and none of its callbacks gets the prompt.
        settings = {"num_retries": 0, "max_retries": 0, "caching": False, "no-log": True, "timeout": 3600}
        stream = None
        chunks = []
        try:
            async with asyncio.timeout(endpoint.first_token_timeout) as deadline:
                stream = await litellm.acompletion(
                    **_arguments(body, request), **self._connection_arguments, **settings
                )
                refusal = RefusalReader(stream)
                async for chunk in stream:
                    deadline.reschedule(asyncio.get_running_loop().time() + endpoint.idle_timeout)
                    chunks.append(chunk)
                    delta = chunk.choices[0].delta if chunk.choices else None
                    thought = getattr(delta, "reasoning_content", None)
                    if request.on_thought and thought:
                        request.on_thought(well_formed(thought))
                    if delta and delta.content:
                        on_text(well_formed(delta.content))
            # LiteLLM makes up a finish reason, and a count, for a stream that gave none.
            if not (stream.received_finish_reason or stream.intermittent_finish_reason):
                raise self._failure("ended its reply before it was whole", billable=_has_output(chunks))
            whole = litellm.stream_chunk_builder(chunks).model_dump(exclude_none=True)
            counted = any(getattr(chunk, "usage", None) for chunk in stream.chunks)
            reply = self._reply(whole["choices"][0])
            if refusal.was_seen:
                reply = replace(reply, stop="refusal")
        except ModelError:
            raise
        except TimeoutError:
            raise self._failure("went silent", billable=True) from None
        except Exception as error:  # Each of its providers lets errors of its own through.
            raise self._model_error(error, after_output=_has_output(chunks)) from None
        finally:
            if stream:
                with suppress(Exception):
                    await stream.aclose()
        usage = usage_of(whole.get("usage")) if counted else None
        return replace(
            reply, usage=usage or estimate_usage(prompt_size(body, request.messages), reply.parts, request.max_output)
        )

    def _reply(self, choice: Json) -> Reply:
        message = choice["message"]
        origin = self.info.name
        stop = STOPS.get(choice["finish_reason"], "end")
        reasoning = {name: message[name] for name in _REASONING if message.get(name)}
        parts: list[Part] = [seal(origin, {"message": reasoning})] if reasoning else []
        if text := message.get("content"):
            parts.append(Text(well_formed(text)))
        calls = message.get("tool_calls") or []
        for call in calls:
            if signature := call.get("provider_specific_fields"):
                parts.append(seal(origin, {"call": {"provider_specific_fields": signature}}))
            name = call["function"].get("name") or ""
            arguments = arguments_text(call["function"].get("arguments"))
            parts.append(make_call(name, arguments, call.get("id"), cut=stop != "end" and call is calls[-1]))
        return Reply(seal_call_ids(parts, origin), stop, Usage())

    def _failure(self, what: str, *, billable: bool) -> ModelError:
        return ModelError(f"{self.info.name}: the provider {what}.", "transient", billable=billable)

    def _model_error(self, error: Exception, *, after_output: bool) -> ModelError:
        """Convert an exception from LiteLLM into a `ModelError`, without the secrets that it may quote."""
        message = re.sub(r"litellm\.\w+: ", "", str(error).partition("\nTraceback")[0])
        for secret in self._secrets:
            message = message.replace(secret, "[key]")
        status = getattr(error, "status_code", None)
        if not isinstance(status, int) or status < 400:
            status = 500
        if "Missing credentials" in message:
            status = 401
        # LiteLLM's error has the status for its code. The provider's own is on an error behind it.
        code = " ".join(str(getattr(each, "code", None) or "") for each in _chain(error))
        if isinstance(error, library().ContextWindowExceededError):
            code += " context_length_exceeded"
        response_headers = getattr(error, "litellm_response_headers", None) or {}
        body = json.dumps({"message": message, "code": code}).encode()
        mapped = errors.error_for_status(
            self._endpoint, status, {name.lower(): response_headers[name] for name in response_headers}, body
        )
        return errors.after_output(mapped) if after_output else mapped


def _arguments(body: bytes, request: ModelRequest) -> Json:
    """Convert a body to LiteLLM's arguments. Its own options are among those, so `extra_body` must stay apart."""
    arguments: Json = json.loads(body)
    extra = {name: arguments.pop(name) for name in request.settings.extra_body}
    if extra:
        arguments["extra_body"] = extra
    return arguments


def _has_output(chunks: list[Any]) -> bool:
    deltas = (choice.delta for chunk in chunks for choice in chunk.choices)
    return any(getattr(delta, name, None) for delta in deltas for name in ("content", "tool_calls", *_REASONING))


def _chain(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain
