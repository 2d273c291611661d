"""Classifying a provider's errors. This is the one place that decides whether one is worth another attempt."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

from tackroom.core.errors import ModelError, ModelFault
from tackroom.models.endpoint import Endpoint
from tackroom.models.headers import without_secrets

_OVERFLOW = re.compile(
    "|".join(
        (
            r"context_length_exceeded|exceeds the context window",  # OpenAI
            r"maximum context length",  # OpenAI, OpenRouter, DeepSeek, vLLM
            r"prompt is too long|exceed context limit|request_too_large",  # Anthropic
            r"input token count .{0,20}exceeds the maximum",  # Gemini
            r"exceed_context_size_error|exceeds the available context size",  # llama.cpp
            r"(longer than|exceeds) the context length",  # Ollama
        )
    ),
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits|balance)|billing_(error|hard_limit|not_active)|credit balance|spend(ing)?[_ ]limit"
    r"|specified (\w+ )?API usage limits",
    re.IGNORECASE,
)
_OVERLOADED = re.compile(r"overloaded|slow_down|high demand|(over|at|no|insufficient) capacity", re.IGNORECASE)
# One request is larger than all that a minute allows, so no wait helps.
_NEVER_FITS = re.compile(r"Request too large for .{0,200} on tokens per min")
# OpenAI, Azure and Gemini give their delay in prose, such as "try again in 1m2.5s".
_DELAY = re.compile(
    r'(?:(?:try again|retry) (?:in|after)|"retryDelay":)\s*"?((?:\d{1,6}(?:\.\d+)? ?(?:ms|h|m|s)[a-z]*)+)',
    re.IGNORECASE,
)
_DELAY_PART = re.compile(r"([\d.]+) ?(ms|milli|h|m|s)")
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_BAD_KEY = re.compile(r"invalid_api_key|API[_ ]key[_ ](not valid|invalid|expired)|valid API key", re.IGNORECASE)
_NO_MODEL = re.compile(
    r"model_not_found|DeploymentNotFound|not_found_error model:|(invalid|unknown|not a valid) model"
    r"|model\b.{0,200}\b(not found|not exist)",
    re.IGNORECASE,
)

# An error inside a 200 has no status of its own, so its type or code stands in for one.
_STATUS_OF_TYPE = {
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "invalid_encrypted_content": 400,
}


def error_for_status(endpoint: Endpoint, status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """Return the error for an HTTP status other than 200."""
    text = body.decode(errors="replace")
    labels, message = _parse_error_text(text)
    if 300 <= status < 400:
        return ModelError(
            f"{endpoint.info.name}: {display_url(endpoint)} redirects elsewhere (HTTP {status}), and a key is never "
            f"sent after a redirect. Put the final address in {endpoint.url_source}.",
            "request",
        )
    fault = _fault(status, " ".join([*labels, message]))
    match headers.get("x-should-retry"):
        case "true" if fault == "request":
            fault = "transient"
        case "false" if fault in ("transient", "rate_limit", "overloaded"):
            fault = "request"
    explanation = _explain(endpoint, fault=fault, status=status, labels=labels, message=message, how=f"HTTP {status}")
    delay = _retry_after(headers)
    return ModelError(explanation, fault, retry_after=_delay_in(text) if delay is None else delay)


def error_in_body(endpoint: Endpoint, body: object) -> ModelError:
    """Return the error for a failure that the body of a 200 reports."""
    labels, message = _parse_error(body)
    status = next(filter(None, map(_status_of, labels)), None)
    fault = _fault(status, " ".join([*labels, message]))
    explanation = _explain(endpoint, fault=fault, status=status, labels=labels, message=message, how="in its reply")
    return ModelError(explanation, fault, retry_after=_delay_in(message))


def after_output(error: ModelError) -> ModelError:
    """Return the same error for an attempt that produced output, and so is billed.

    Only free attempts are retried for minutes.
    """
    fault = "transient" if error.retryable else error.fault
    return ModelError(str(error), fault, retry_after=error.retry_after, billable=True)


def display_url(endpoint: Endpoint) -> str:
    """Return the endpoint's URL without its query, where some gateways take a key."""
    return urlsplit(endpoint.url)._replace(query="").geturl()


def sanitise(endpoint: Endpoint, text: str) -> str:
    """Make a server's text safe to show: without secrets or control characters, and short."""
    text = without_secrets(text.encode(errors="replace"), endpoint.secrets).decode()
    if key := endpoint.key:
        # A dummy key such as "x" is hidden only as a word, or no message could be read.
        text = re.sub(re.escape(key) if len(key) >= 8 else rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text)
    text = " ".join("".join(char if char.isprintable() else " " for char in text[:4000]).split())
    return text if len(text) <= 500 else text[:500] + "..."


def _status_of(label: str) -> int | None:
    """Return the HTTP status that an error's type or code stands for."""
    if re.fullmatch(r"[45]\d\d", label):
        return int(label)
    return _STATUS_OF_TYPE.get(label)


def _fault(status: int | None, text: str) -> ModelFault:
    if status == 402 or _NO_CREDIT.search(text):
        return "billing"
    if _NEVER_FITS.search(text):
        return "request"
    # Before overflow: a limit on tokens per minute is often worded like one.
    if status == 429 or "rate_limit_exceeded" in text:
        return "rate_limit"
    if status == 413 or _OVERFLOW.search(text):
        return "overflow"
    if (
        status == 401
        or _BAD_KEY.search(text)
        or (status == 403 and not _NO_MODEL.search(text) and "moderation" not in text)
    ):
        return "auth"
    if status is not None and status < 500 and status not in (408, 409):
        return "request"
    return "overloaded" if status == 529 or _OVERLOADED.search(text) else "transient"


def _explain(
    endpoint: Endpoint, fault: ModelFault, status: int | None, labels: list[str], message: str, how: str
) -> str:
    what = "refused the request"
    fix = ""
    if fault == "auth" and endpoint.key is None:
        what = "needs a key"
        fix = f"Set {endpoint.key_source}."
    elif fault == "auth":
        what = "did not accept the key"
        fix = f"Check {endpoint.key_source}."
    elif fault == "billing":
        what = "has no credit left for this key"
        fix = "Add credit or raise the spend limit with the provider."
    elif fault == "rate_limit":
        what = "is limiting the rate of requests"
    elif fault == "overloaded":
        what = "is overloaded"
    elif fault == "overflow":
        what = "found the prompt too long for the model's context window"
    elif fault == "transient":
        what = "failed"
    elif _NO_MODEL.search(" ".join([*labels, message])):
        what = f"has no model called '{endpoint.model}'"
        fix = "Check the name against the provider's list of models."
    elif status in (404, 405):
        what = f"has nothing at {display_url(endpoint)}"
        fix = f"Check {endpoint.url_source} and the model's name."
    quoted = sanitise(endpoint, message or " ".join(labels)).rstrip(".")
    detail = f"{how}: {quoted}" if quoted else how
    return f"{endpoint.info.name}: the provider {what} ({detail}). {fix}".rstrip()


def _parse_error(body: object) -> tuple[list[str], str]:
    """Return an error's codes and its message, from any of the shapes that servers use."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return [], str(body)
    details = body["details"] if isinstance(body.get("details"), dict) else {}
    labels = (details.get("error_code"), body.get("code"), body.get("type"), body.get("status"))
    codes = [str(label) for label in labels if label]
    message = str(body.get("message") or body.get("detail") or "")
    # OpenRouter says only "Provider returned error", and passes on the real one as it came.
    metadata = body.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    if raw:
        inner_codes, inner_message = _parse_error_text(raw) if isinstance(raw, str) else _parse_error(raw)
        return codes + inner_codes, inner_message or message
    return codes, message


def _parse_error_text(text: str) -> tuple[list[str], str]:
    try:
        return _parse_error(json.loads(text))
    except (ValueError, RecursionError):
        return [], text


def _delay_in(text: str) -> float | None:
    found = _DELAY.search(text)
    if not found:
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in _DELAY_PART.findall(found[1].lower()))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    try:
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0.0)
    except (ValueError, OverflowError):
        return None
