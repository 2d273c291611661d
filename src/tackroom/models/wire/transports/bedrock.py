"""Claude on Amazon Bedrock: requests signed with SigV4, and replies in AWS's binary event stream."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from botocore import exceptions
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.eventstream import EventStreamBuffer, ParserError

from tackroom.core.errors import ModelError
from tackroom.core.util.sse import event_bytes
from tackroom.models.accounts import AwsAccount
from tackroom.models.addresses import with_path
from tackroom.models.endpoint import Endpoint
from tackroom.models.wire import errors
from tackroom.models.wire.formats.base import dump
from tackroom.models.wire.transports.base import (
    CloudTransport,
    Decoder,
    OutgoingRequest,
    anthropic_error,
    run_in_daemon_thread,
)

_EVENT_STREAM = "application/vnd.amazon.eventstream"

# Each of Bedrock's exceptions, as the status and the type that Anthropic's own API has for the same trouble.
_EXCEPTIONS = {
    "throttlingexception": (429, "rate_limit_error"),
    "servicequotaexceededexception": (429, "rate_limit_error"),
    "serviceunavailableexception": (529, "overloaded_error"),
    "modelnotreadyexception": (529, "overloaded_error"),
    "internalserverexception": (500, "api_error"),
    "modelerrorexception": (500, "api_error"),
    "modelstreamerrorexception": (500, "api_error"),
    "modeltimeoutexception": (500, "api_error"),
    "validationexception": (400, "invalid_request_error"),
}
_TOO_LONG = re.compile(r"input is too long|too many total text bytes", re.IGNORECASE)
_NO_SUCH_MODEL = re.compile(r"model identifier is invalid|on-demand throughput|end of its life", re.IGNORECASE)
_BAD_CREDENTIALS = re.compile(r"expired|UnrecognizedClient|signature|security token|API key", re.IGNORECASE)
_NO_ACCESS = re.compile(r"AccessDenied|use case details", re.IGNORECASE)
_SIGN_IN = "Sign in again, such as with `aws sso login`, or check AWS_PROFILE and AWS_ACCESS_KEY_ID."


class BedrockTransport(CloudTransport):
    """Signs requests for Bedrock, and converts its replies and errors to Anthropic's."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        assert isinstance(endpoint.account, AwsAccount)
        self._account = endpoint.account
        self._ambient_credentials: Any = None

    async def prepare(self, request: OutgoingRequest) -> OutgoingRequest:
        method = "invoke-with-response-stream" if request.streams else "invoke"
        url = with_path(request.url, f"/model/{quote(self.endpoint.model, safe=':')}/{method}")
        request = _with_betas_in_body(replace(request, url=url))
        if self.endpoint.key:
            return request
        credentials = await self._credentials()
        if not re.fullmatch(r"[!-~]+", credentials.access_key + credentials.secret_key + (credentials.token or "")):
            problem = "they hold whitespace or a character that is not ASCII"
            raise self.denied("there are no usable AWS credentials", problem, "Set them again.")
        self.secrets = tuple(filter(None, [credentials.token]))
        signed = AWSRequest("POST", url, dict(request.headers), request.body)
        SigV4Auth(credentials, "bedrock", self._account.region).add_auth(signed)
        return replace(request, headers={name.lower(): value for name, value in signed.headers.items()})

    def decoder(self, content_type: str, request: OutgoingRequest) -> Decoder | None:
        super().decoder(content_type, request)
        # Some gateways have made server-sent events of it already.
        return _EventStream().decode if content_type == _EVENT_STREAM else None

    def refused(self, status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
        exception = headers.get("x-amzn-errortype", "").partition(":")[0]
        message = _message_in(body)
        detail = f"{exception or f'HTTP {status}'}: {message}"
        if status == 401 or (status == 403 and _BAD_CREDENTIALS.search(detail)):
            return self._not_accepted(detail)
        if status == 403 or _NO_ACCESS.search(detail):
            fix = "Enable the model for the account, and allow bedrock:InvokeModelWithResponseStream on it."
            return self.denied(f"these credentials may not use this model in {self._account.region}", detail, fix)
        if _NO_SUCH_MODEL.search(message):
            return ModelError(
                f"{self.endpoint.info.name}: Bedrock cannot run a model by this name in {self._account.region} "
                f"({errors.sanitise(self.endpoint, detail)}). Most need an inference profile, such as "
                "global.anthropic.claude-sonnet-5-5.",
                "request",
            )
        if translated := _translated(exception, message):
            return self.as_anthropic(*translated, message, headers)
        return super().refused(status, headers, body)

    def _not_accepted(self, detail: str) -> ModelError:
        if self.endpoint.key:
            return self.denied("AWS did not accept the key", detail, f"Check {self.endpoint.key_source}.")
        if not self._account.ambient:
            fix = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN."
            return self.denied("AWS did not accept the credentials", detail, fix)
        self._ambient_credentials = None
        return self.retried_once(self.denied("AWS did not accept the credentials", detail, _SIGN_IN))

    async def _credentials(self) -> Any:
        if keys := self._account.keys:
            return ReadOnlyCredentials(keys.access_key, keys.secret_key, keys.token)
        assert self._account.ambient
        try:
            return await run_in_daemon_thread(self._load_ambient_credentials)
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            name = self.endpoint.info.name
            raise ModelError(
                f"{name}: cannot reach AWS for credentials ({type(error).__name__}).", "transient"
            ) from None
        # The plain errors are for credentials that stay expired, and for a helper that is missing or prints junk.
        except (exceptions.BotoCoreError, exceptions.ClientError, RuntimeError, OSError, ValueError) as error:
            fix = f"{_SIGN_IN} A Bedrock API key goes in AWS_BEARER_TOKEN_BEDROCK."
            raise self.denied("there are no usable AWS credentials", str(error), fix) from None

    def _load_ambient_credentials(self) -> Any:
        """Get credentials from botocore. It blocks: botocore may read files, run a helper, or ask a server."""
        from botocore.session import Session

        self._ambient_credentials = self._ambient_credentials or Session().get_credentials()
        if self._ambient_credentials is None:
            raise exceptions.NoCredentialsError
        return self._ambient_credentials.get_frozen_credentials()


class _EventStream:
    """Decodes AWS's binary event stream into server-sent events."""

    def __init__(self) -> None:
        self._buffer = EventStreamBuffer()

    def decode(self, chunk: bytes) -> bytes:
        self._buffer.add_data(chunk)
        try:
            return b"".join(_as_event(message.headers, message.payload) for message in self._buffer)
        except (ParserError, LookupError, TypeError) as error:
            raise ValueError("The event stream is damaged.") from error


def _as_event(headers: Mapping[str, str], payload: bytes) -> bytes:
    if headers.get(":message-type") != "event":
        exception = headers.get(":exception-type") or headers.get(":error-code", "")
        message = headers.get(":error-message") or _message_in(payload)
        _, kind = _translated(exception, message) or (500, "api_error")
        return event_bytes(json.dumps(anthropic_error(kind, message)), "error")
    if headers.get(":event-type") != "chunk":
        return b""
    event = json.loads(base64.b64decode(json.loads(payload)["bytes"]))
    # Bedrock may add a chunk of its own, such as its metrics, which has no type.
    return event_bytes(json.dumps(event), str(event["type"])) if "type" in event else b""


def _translated(exception: str, message: str) -> tuple[int, str] | None:
    translated = _EXCEPTIONS.get(exception.lower())
    if translated and translated[0] == 400 and _TOO_LONG.search(message):
        return 413, "request_too_large"
    return translated


def _message_in(body: bytes) -> str:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = None
    match document:
        case {"message": str(message)} | {"Message": str(message)}:
            return message
    return body.decode(errors="replace")


def _with_betas_in_body(request: OutgoingRequest) -> OutgoingRequest:
    """Move the beta features into the body. Bedrock reads them from there, and ignores the header."""
    headers = dict(request.headers)
    betas = re.findall(r"[^,\s]+", headers.pop("anthropic-beta", ""))
    if not betas:
        return request
    fields = json.loads(request.body)
    stated = fields.pop("anthropic_beta", None)
    if isinstance(stated, list):
        betas = [*map(str, stated), *betas]
    return replace(request, headers=headers, body=dump({"anthropic_beta": list(dict.fromkeys(betas))} | fields))
