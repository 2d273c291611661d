"""Verifying AWS Signature Version 4, from its specification and without botocore, which makes the signatures."""

import hashlib
import hmac
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, quote

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>[^/]+)/(?P<scope>[^,]+), ?SignedHeaders=(?P<names>[^,]+), ?"
    r"Signature=(?P<signature>[0-9a-f]{64})"
)
_SKEW = timedelta(minutes=5)


def problem_with(
    path: str, headers: Mapping[str, str], body: bytes, *, access_key: str, secret_key: str, region: str, service: str
) -> str | None:
    """Why AWS would refuse the signature of this POST, or None. The names of `headers` are in lower case."""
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
