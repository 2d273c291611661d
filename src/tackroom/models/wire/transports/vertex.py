"""Claude on Google's Vertex AI: a path that names the project and the model, and a token from google-auth."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

from tackroom.core.errors import ModelError, UsageError
from tackroom.core.util.network import CA_BUNDLE
from tackroom.core.util.tls import has_own_trust_store
from tackroom.models.accounts import SERVICE_ACCOUNT, GoogleAccount, ServiceAccount, checked_project
from tackroom.models.addresses import with_path
from tackroom.models.endpoint import Endpoint
from tackroom.models.wire import errors
from tackroom.models.wire.transports.base import CloudTransport, OutgoingRequest, run_in_daemon_thread

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_TOKEN_TIMEOUT = 30.0
_SIGN_IN = "Run `gcloud auth application-default login`, or check GOOGLE_APPLICATION_CREDENTIALS."

# Each of Google's statuses, as the status and the type that Anthropic's own API has for the same trouble.
_STATUSES = {"RESOURCE_EXHAUSTED": (429, "rate_limit_error"), "UNAVAILABLE": (529, "overloaded_error")}


class VertexTransport(CloudTransport):
    """Addresses and authorises requests for Vertex AI, and converts its errors to Anthropic's."""

    def __init__(self, endpoint: Endpoint, environ: Mapping[str, str]) -> None:
        super().__init__(endpoint)
        assert isinstance(endpoint.account, GoogleAccount)
        self._account = endpoint.account
        self._environ = environ
        self._project = self._account.project
        self._credentials: Any = None

    async def prepare(self, request: OutgoingRequest) -> OutgoingRequest:
        headers = dict(request.headers)
        if not self.endpoint.key:
            if self._credentials is None or not self._credentials.valid:
                await run_in_daemon_thread(self._sign_in)
            self.secrets = (self._credentials.token,)
            headers["authorization"] = f"Bearer {self._credentials.token}"
            if self._credentials.quota_project_id:
                headers.setdefault("x-goog-user-project", self._credentials.quota_project_id)
        method = "streamRawPredict" if request.streams else "rawPredict"
        model = f"publishers/anthropic/models/{quote(self.endpoint.model, safe='@')}"
        path = f"/projects/{self._project}/locations/{self._account.region}/{model}:{method}"
        return replace(request, url=with_path(request.url, path), headers=headers)

    def refused(self, status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
        label, message = _google_error(body)
        detail = f"{label or f'HTTP {status}'}: {message}"
        where = f"in the project {self._project} and the region {self._account.region}"
        if status == 401:
            return self._not_accepted(detail)
        if label == "PERMISSION_DENIED":
            fix = "Enable the Vertex AI API and billing, and grant the role roles/aiplatform.user."
            return self.denied(f"these credentials may not use this model {where}", detail, fix)
        if label in ("NOT_FOUND", "FAILED_PRECONDITION"):
            return ModelError(
                f"{self.endpoint.info.name}: Vertex AI offers no such model {where} "
                f"({errors.sanitise(self.endpoint, detail)}). Enable it in Model Garden, and check CLOUD_ML_REGION.",
                "request",
            )
        if label in _STATUSES:
            return self.as_anthropic(*_STATUSES[label], message, headers)
        # What the model itself refuses comes in Anthropic's own shape.
        return super().refused(status, headers, body)

    def _not_accepted(self, detail: str) -> ModelError:
        if self.endpoint.key:
            return self.denied("Google did not accept the token", detail, f"Check {self.endpoint.key_source}.")
        self._credentials = None
        return self.retried_once(self.denied("Google did not accept the credentials", detail, self._fix))

    @property
    def _fix(self) -> str:
        return _SIGN_IN if self._account.ambient else f"Check {SERVICE_ACCOUNT}."

    def _sign_in(self) -> None:
        """Get a token. It blocks: google-auth may read files, run a helper, or ask a server."""
        from google.auth import exceptions

        name = self.endpoint.info.name
        try:
            with _token_session(self._environ) as session:
                self._renew(session)
        except UsageError as error:
            raise ModelError(str(error), "request") from None
        # google-auth has plain errors of any kind for a file or a key that is not what it expects.
        except Exception as error:
            if isinstance(error, exceptions.TransportError) or getattr(error, "retryable", False):
                raise ModelError(f"{name}: Google gave no token ({type(error).__name__}).", "transient") from None
            # The later arguments of such an error may hold the whole answer of the token's server.
            detail = type(error).__name__
            if isinstance(error, exceptions.GoogleAuthError) and error.args:
                detail = str(error.args[0])
            raise self.denied("there are no usable Google credentials", detail, self._fix) from None

    def _renew(self, session: Any) -> None:
        import google.auth
        from google.auth.transport.requests import Request

        request = partial(Request(session), timeout=_TOKEN_TIMEOUT)
        credentials = self._credentials
        if credentials is None and self._account.service_account:
            credentials = _self_signing(self._account.service_account)
        elif credentials is None:
            assert self._account.ambient
            credentials, project = google.auth.default(scopes=_SCOPES)
            self._project = checked_project(self.endpoint.info.name, self._project or project)
        credentials.refresh(request)
        self._credentials = credentials


def _self_signing(account: ServiceAccount) -> Any:
    """Return credentials that sign their own tokens, and so contact no server that a project's secret could name."""
    from google.auth.crypt import RSASigner
    from google.oauth2.service_account import Credentials

    signer = RSASigner.from_string(account.private_key, account.key_id or None)  # type: ignore[no-untyped-call]
    return Credentials(signer, account.email, "", _SCOPES, always_use_jwt_access=True)  # type: ignore[no-untyped-call]


def _token_session(environ: Mapping[str, str]) -> Any:
    """Return a `requests` session that trusts the same certificate authorities as a model's requests.

    `requests` would not look for them by itself.
    """
    import requests

    from tackroom.models.wire.connection import ssl_context_for

    class CustomTrustAdapter(requests.adapters.HTTPAdapter):
        """An adapter that verifies servers with tackroom's TLS context."""

        def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
            host, settings = super().build_connection_pool_key_attributes(request, verify, cert)
            return host, {**settings, "ssl_context": ssl_context_for(request.url, environ)}

    session = requests.Session()
    if environ.get("SSL_CERT_FILE") or environ.get(CA_BUNDLE) or has_own_trust_store():
        session.mount("https://", CustomTrustAdapter())
    return session


def _google_error(body: bytes) -> tuple[str, str]:
    """Return the status and the message of a Google error. A streaming method wraps the error in a list."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, list) and document:
        document = document[0]
    match document:
        case {"error": {"status": str(label), "message": str(message)}}:
            return label, message
    return "", body.decode(errors="replace")
