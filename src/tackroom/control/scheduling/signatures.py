"""Checking that a webhook's delivery comes from whoever has its secret."""

import hmac
from collections.abc import Mapping

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from tackroom.core.util.ids import digest

# The headers that hold an HMAC of the body, each with what stands before it.
_BODY_SIGNATURES = {"x-hub-signature-256": "sha256=", "x-gitea-signature": "", "x-forgejo-signature": ""}


def verified_delivery(secret: str, headers: Mapping[str, str], body: bytes) -> str | None:
    """The id that tells a repeat, or None if nothing proves the secret. The names of `headers` are in lower case."""
    if not secret:
        return None
    if any(name in headers for name in _BODY_SIGNATURES):
        return _by_body_signature(secret, headers, body)
    # GitLab can send its signing token's signature and its secret token at once, and either may be the stored one.
    return _by_standard_signature(secret, headers, body) or _by_gitlab_token(secret, headers, body)


def _by_body_signature(secret: str, headers: Mapping[str, str], body: bytes) -> str | None:
    """GitHub, Gitea and Forgejo sign the body alone. Anybody could replay it under a new id, so only it can tell."""
    signature = hmac.digest(secret.encode(), body, "sha256").hex()
    if any(_equal(headers.get(name, ""), prefix + signature) for name, prefix in _BODY_SIGNATURES.items()):
        return digest(body)
    return None


def _by_standard_signature(secret: str, headers: Mapping[str, str], body: bytes) -> str | None:
    try:
        webhook = Webhook(secret if secret.startswith("whsec_") else secret.encode())
        webhook.verify(body, dict(headers), json_parse=False)
    except (WebhookVerificationError, ValueError):
        return None
    return headers["webhook-id"]


def _by_gitlab_token(secret: str, headers: Mapping[str, str], body: bytes) -> str | None:
    if not _equal(headers.get("x-gitlab-token", ""), secret):
        return None
    # GitLab before 17.4 has no such key. Its event's id is shared by all events that one webhook goes on to cause.
    return headers.get("idempotency-key") or f"{headers.get('x-gitlab-event-uuid', '')} {digest(body)}"


def _equal(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
