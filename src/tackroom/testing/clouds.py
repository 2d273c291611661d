"""Fake Amazon Bedrock and Google Vertex AI endpoints, in front of a strict server.

A front checks what its cloud would: the credentials, the path and the cloud's own rules for a body. The strict server
then gets the request as Anthropic's API would, and its answer goes back in the cloud's framing.
"""

import base64
import hashlib
import hmac
import json
import re
import struct
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self
from urllib.parse import parse_qs, parse_qsl, quote, unquote

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tackroom.core.util.sse import EventSplitter
from tackroom.testing.formats.rules import Json
from tackroom.testing.server import StrictServer
from tackroom.testing.transport import HttpListener, Response

# Anthropic's API has these versions. Each cloud has a name of its own for the older one.
_OLDER_VERSION = "2023-06-01"
_NEWER_VERSION = "2026-10-21"

_BEDROCK_PATH = re.compile(r"/model/(?P<model>[^/]+)/(?P<method>invoke|invoke-with-response-stream)")
_AWS_EXCEPTIONS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
    529: "ServiceUnavailableException",
}
_AWS_STREAM_EXCEPTIONS = {"overloaded_error": "serviceUnavailableException", "rate_limit_error": "throttlingException"}

_VERTEX_PATH = re.compile(
    r"/v1/projects/(?P<project>[^/]+)/locations/(?P<region>[^/]+)/publishers/anthropic/models/(?P<model>[^/:]+)"
    r":(?P<method>rawPredict|streamRawPredict)"
)
_GOOGLE_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>[^/]+)/(?P<scope>[^,]+), ?SignedHeaders=(?P<names>[^,]+), ?"
    r"Signature=(?P<signature>[0-9a-f]{64})"
)
_SKEW = timedelta(minutes=5)


class _Refused(Exception):
    """A request that the cloud would refuse."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class _Front(ABC):
    """A fake cloud endpoint, which serves on 127.0.0.1 inside a `with` block.

    `server` need not be listening. Its `faults` apply as ever.
    """

    def __init__(self, server: StrictServer, region: str) -> None:
        self.server = server
        self.region = region
        self.paths: list[str] = []
        self.rejections: list[str] = []

    def __enter__(self) -> Self:
        self._listener = HttpListener(self._respond)
        self.url = self._listener.url
        return self

    def __exit__(self, *exception: object) -> None:
        self._listener.stop()

    def _respond(self, path: str, headers: Mapping[str, str], raw: bytes) -> Response:
        self.paths.append(path)
        try:
            return self._serve(path, headers, raw)
        except _Refused as refused:
            self.rejections.append(str(refused))
            return self._error(refused)

    @abstractmethod
    def _serve(self, path: str, headers: Mapping[str, str], raw: bytes) -> Response: ...

    @abstractmethod
    def _error(self, refused: _Refused) -> Response: ...

    def _forward(self, body: Json, headers: Mapping[str, str], own_version: str) -> Response:
        version = body.pop("anthropic_version", None)
        if version not in (own_version, _NEWER_VERSION):
            raise _Refused(400, "anthropic_version: Field required, and it must be a known version.")
        version = _OLDER_VERSION if version == own_version else _NEWER_VERSION
        inner = {**headers, "x-api-key": self.server.key, "anthropic-version": version}
        return self.server.respond("/v1/messages", inner, json.dumps(body, separators=(",", ":")).encode())


class BedrockFront(_Front):
    """A fake Bedrock endpoint.

    It takes a request that is signed with `access_key` and `secret_key`, or that bears `api_key`.

    With `session_token`, a signed request must carry that token. Any other is answered as one that has expired.
    """

    access_key = "AKIDEXAMPLE"
    secret_key = "scripted-secret-key"
    api_key = "scripted-bedrock-key"

    def __init__(self, server: StrictServer, *, region: str = "us-east-1", session_token: str | None = None) -> None:
        super().__init__(server, region)
        self.session_token = session_token

    def environ(self) -> dict[str, str]:
        """Return the environment variables that make a client send signed requests here, and nowhere else."""
        variables = {
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "AWS_REGION": self.region,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        if self.session_token:
            variables["AWS_SESSION_TOKEN"] = self.session_token
        return variables

    def _serve(self, path: str, headers: Mapping[str, str], raw: bytes) -> Response:
        self._authenticate(path, headers, raw)
        route = _BEDROCK_PATH.fullmatch(path.partition("?")[0])
        if route is None:
            raise _Refused(404, f"There is no route {path}.", "UnknownOperationException")
        model = unquote(route["model"])
        if not re.match(r"arn:aws[a-z-]*:bedrock:|([a-z-]+\.)?anthropic\.claude-", model):
            raise _Refused(400, "The provided model identifier is invalid.")
        body = _object_in(raw)
        for name in body.keys() & {"model", "stream"}:
            raise _Refused(400, f"Malformed input request: extraneous key [{name}] is not permitted.")
        # Bedrock reads beta features from the body alone.
        inner = {name: value for name, value in headers.items() if name != "anthropic-beta"}
        if betas := body.pop("anthropic_beta", None):
            inner["anthropic-beta"] = ",".join(betas)
        streams = route["method"] != "invoke"
        response = self._forward({"model": model, "stream": streams} | body, inner, "bedrock-2023-05-31")
        if response.status != 200:
            message = re.sub(r"^prompt is too long.*", "Input is too long for requested model.", _message_of(response))
            error = self._error(_Refused(response.status, message))
            return replace(error, headers={**error.headers, **response.headers})
        if response.content_type != "text/event-stream":
            return response
        steps = [_as_frames(step) if isinstance(step, bytes) else step for step in response.steps]
        return replace(response, steps=steps, content_type="application/vnd.amazon.eventstream")

    def _authenticate(self, path: str, headers: Mapping[str, str], raw: bytes) -> None:
        if headers.get("authorization", "").startswith("Bearer "):
            if headers["authorization"] != f"Bearer {self.api_key}":
                raise _Refused(403, "Authentication failed: Please make sure your API Key is valid.")
            return
        keys = {"access_key": self.access_key, "secret_key": self.secret_key}
        problem = signature_problem(path, headers, raw, **keys, region=self.region, service="bedrock")
        if problem:
            raise _Refused(403, problem, "InvalidSignatureException")
        if headers.get("x-amz-security-token") != self.session_token:
            raise _Refused(403, "The security token included in the request is expired", "ExpiredTokenException")

    def _error(self, refused: _Refused) -> Response:
        code = refused.code or _AWS_EXCEPTIONS.get(refused.status, "InternalServerException")
        status = 503 if refused.status == 529 else refused.status
        body = json.dumps({"message": str(refused)}).encode()
        return Response(status, [body], "application/json", {"x-amzn-ErrorType": f"{code}:http://aws.example.com/"})


class VertexFront(_Front):
    """A fake Vertex AI endpoint.

    It is also Google's token endpoint, for the service account whose key `service_account` holds.

    `tokens` are those that it has given out and still takes. Each is said to last `token_seconds`.
    """

    email = "agent@scripted-project.example.com"

    def __init__(
        self,
        server: StrictServer,
        *,
        region: str = "global",
        project: str = "scripted-project",
        token_seconds: int = 3600,
    ) -> None:
        super().__init__(server, region)
        self.project = project
        self.token_seconds = token_seconds
        self.tokens: list[str] = []
        self._key = rsa.generate_private_key(65537, 2048)

    @property
    def service_account(self) -> Json:
        pem = self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return {
            "type": "service_account",
            "project_id": self.project,
            "private_key_id": "scripted",
            "private_key": pem.decode(),
            "client_email": self.email,
            "token_uri": f"{self.url}/token",
        }

    def environ(self, folder: Path) -> dict[str, str]:
        """Return the environment variables that make a client get its tokens here and send its requests here.

        The key file is written to the directory `folder`.
        """
        key_file = folder / "service-account.json"
        key_file.write_text(json.dumps(self.service_account))
        return {
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
            "CLOUD_ML_REGION": self.region,
            "GOOGLE_APPLICATION_CREDENTIALS": str(key_file),
            "NO_GCE_CHECK": "true",
        }

    def _serve(self, path: str, headers: Mapping[str, str], raw: bytes) -> Response:
        if path == "/token":
            return self._issue_token(parse_qs(raw.decode()))
        token = headers.get("authorization", "").removeprefix("Bearer ")
        if token not in self.tokens and self._claims_of(token).get("sub") != self.email:
            raise _Refused(401, "Request had invalid authentication credentials.")
        route = _VERTEX_PATH.fullmatch(path.partition("?")[0])
        if route is None or route["region"] != self.region or not route["model"].startswith("claude-"):
            raise _Refused(404, "Publisher Model was not found or your project does not have access to it.")
        if route["project"] != self.project:
            raise _Refused(403, "Permission 'aiplatform.endpoints.predict' denied on resource.")
        body = _object_in(raw)
        if "model" in body:
            raise _Refused(400, "model: Extra inputs are not permitted")
        if bool(body.get("stream")) != (route["method"] == "streamRawPredict"):
            raise _Refused(400, "The body's `stream` does not fit the method.")
        response = self._forward({"model": unquote(route["model"])} | body, headers, "vertex-2023-10-16")
        # The model's own refusals pass through. Google answers for access, quota and its own outages.
        if response.status in _GOOGLE_STATUSES and response.status != 400:
            return replace(self._error(_Refused(response.status, _message_of(response))), headers=response.headers)
        return response

    def _issue_token(self, form: Mapping[str, list[str]]) -> Response:
        grant = form.get("grant_type") == ["urn:ietf:params:oauth:grant-type:jwt-bearer"]
        if not (grant and self._claims_of(form.get("assertion", [""])[0])):
            self.rejections.append("The token endpoint got no valid assertion.")
            refusal = {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}
            return Response(400, [json.dumps(refusal).encode()], "application/json")
        self.tokens.append(f"scripted-token-{len(self.paths)}")
        answer = {"access_token": self.tokens[-1], "expires_in": self.token_seconds, "token_type": "Bearer"}
        return Response(200, [json.dumps(answer).encode()], "application/json")

    def _claims_of(self, token: str) -> Json:
        """Return the claims of a JWT that the service account signed for Google Cloud, if it is still valid."""
        signed, _, signature = token.rpartition(".")
        try:
            self._key.public_key().verify(_unpadded(signature), signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        except (InvalidSignature, ValueError):
            return {}
        claims: Json = json.loads(_unpadded(signed.partition(".")[2]))
        good = claims["iss"] == self.email and claims["exp"] > time.time() and claims.get("scope") == _GOOGLE_SCOPE
        return claims if good else {}

    def _error(self, refused: _Refused) -> Response:
        error = {"code": refused.status, "message": str(refused), "status": _GOOGLE_STATUSES[refused.status]}
        return Response(refused.status, [json.dumps([{"error": error}]).encode()], "application/json")


def _object_in(raw: bytes) -> Json:
    try:
        body = json.loads(raw)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise _Refused(400, "The body is not a JSON object.")
    return body


def _message_of(refusal: Response) -> str:
    body = b"".join(step for step in refusal.steps if isinstance(step, bytes))
    return str(json.loads(body)["error"]["message"])


def _unpadded(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


def _as_frames(events: bytes) -> bytes:
    """Convert whole server-sent events to messages of AWS's event stream."""
    frames = []
    for _, data in EventSplitter().feed(events):
        event = json.loads(data)
        if event["type"] == "error":
            exception = _AWS_STREAM_EXCEPTIONS.get(event["error"]["type"], "modelStreamErrorException")
            headers = {":message-type": "exception", ":exception-type": exception}
            frames.append(_frame(headers, {"message": event["error"]["message"]}))
        elif event["type"] != "ping":
            headers = {":message-type": "event", ":event-type": "chunk"}
            frames.append(_frame(headers, {"bytes": base64.b64encode(data).decode(), "p": "abcdefgh"}))
    return b"".join(frames)


def _frame(headers: Mapping[str, str], content: Json) -> bytes:
    """Encode one message: two lengths and their CRC, the headers as strings (type 7), the payload, and its CRC."""
    block = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in {**headers, ":content-type": "application/json"}.items()
    )
    payload = json.dumps(content).encode()
    prelude = struct.pack(">II", 16 + len(block) + len(payload), len(block))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + block + payload
    return message + struct.pack(">I", zlib.crc32(message))


def signature_problem(
    path: str, headers: Mapping[str, str], body: bytes, *, access_key: str, secret_key: str, region: str, service: str
) -> str | None:
    """Return why AWS would refuse the signature of this POST, or None. The names of `headers` are in lower case.

    It follows the specification of Signature Version 4, and does not use botocore, which makes the signatures.
    """
    given = _AUTHORIZATION.fullmatch(headers.get("authorization", ""))
    stamp = headers.get("x-amz-date", "")
    if given is None or not re.fullmatch(r"\d{8}T\d{6}Z", stamp):
        return "The request has no well-formed signature and date."
    if given["key"] != access_key:
        return "The security token included in the request is invalid."
    if abs(datetime.now(UTC) - datetime.fromisoformat(stamp)) > _SKEW:
        return "Signature expired."
    scope = f"{stamp[:8]}/{region}/{service}/aws4_request"
    if given["scope"] != scope:
        return f"The signature's credential should be scoped to {scope}."
    names = given["names"].split(";")
    required = {"host", *(name for name in headers if name.startswith("x-amz-"))}
    if not required <= set(names) <= set(headers):
        return "The signature leaves out a header that it must cover, or covers one that was not sent."

    canonical = _canonical_request(path, {name: headers[name] for name in names}, body)
    to_sign = "\n".join(["AWS4-HMAC-SHA256", stamp, scope, hashlib.sha256(canonical.encode()).hexdigest()])
    digest = f"AWS4{secret_key}".encode()
    for part in (*scope.split("/"), to_sign):
        digest = hmac.digest(digest, part.encode(), "sha256")
    if digest.hex() != given["signature"]:
        # AWS quotes this too, with the session's token in it.
        return f"The request signature we calculated does not match. The canonical string was '{canonical}'"
    return None


def _canonical_request(target: str, signed: Mapping[str, str], body: bytes) -> str:
    path, _, query = target.partition("?")
    pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in parse_qsl(query, True))
    return "\n".join(
        [
            "POST",
            # Every service but S3 encodes the path once more.
            quote(path),
            "&".join(f"{name}={value}" for name, value in pairs),
            "".join(f"{name}:{' '.join(value.split())}\n" for name, value in sorted(signed.items())),
            ";".join(sorted(signed)),
            hashlib.sha256(body).hexdigest(),
        ]
    )
