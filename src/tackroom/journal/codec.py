"""Events as hash-chained rows.

A row's body is one line of JSON. Its hash is SHA-256 over the previous hash in hex (the session's id, for the first
row), a newline and the body. A long string is kept once, as a blob: the body holds null in its place, and lists that
place and the blob's digest under `blobs`. So the chain covers blobs too, and no text can pass for a reference to one.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tackroom.core.errors import StoreError
from tackroom.core.ids import digest
from tackroom.journal.events import KINDS, Entry, Event

BLOB_ABOVE = 8192
# Secrets are taken out of the fields that hold words from outside. Settings must never change, and a reply is the
# model's own, which has seen no secret and whose calls must run as it wrote them.
_FREE_TEXT = {"arguments", "detail", "error", "instructions", "output", "target", "text", "url", "whole"}
_VERBATIM = {"config", "keeps", "parts"}
_KIND_OF = {cls: kind for kind, cls in KINDS.items()}
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class Row:
    seq: int
    body: str
    hash: str
    blobs: Mapping[str, str]


@cache
def _adapter(kind: str, version: int) -> TypeAdapter[Any]:
    return TypeAdapter(KINDS[kind, version])


def _storable(text: str) -> str:
    """UTF-8 cannot hold a lone surrogate, which tools and file names can."""
    return text.encode(errors="replace").decode()


def _lift_blobs(value: Any, place: list[str | int], found: list[tuple[list[str | int], str]]) -> Any:
    if isinstance(value, str) and len(value) > BLOB_ABOVE:
        found.append((place, _storable(value)))
        return None
    if isinstance(value, dict):
        return {key: _lift_blobs(item, [*place, key], found) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_lift_blobs(item, [*place, index], found) for index, item in enumerate(value)]
    return value


def _envelope(seq: int, at: float, event: Event) -> dict[str, Any]:
    kind, version = _KIND_OF[type(event)]
    return {"seq": seq, "at": at, "kind": kind, "v": version, "data": _adapter(kind, version).dump_python(event)}


def _redacted(value: Any, redact: Callable[[str], str], key: str = "") -> Any:
    if key in _VERBATIM:
        return value
    if isinstance(value, dict):
        return {name: _redacted(item, redact, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item, redact, key) for item in value]
    return redact(value) if isinstance(value, str) and key in _FREE_TEXT else value


def encode(event: Event, seq: int, at: float, previous: str, redact: Callable[[str], str] | None = None) -> Row:
    envelope = _envelope(seq, at, event)
    if redact:
        envelope["data"] = _redacted(envelope["data"], redact)
    body = _to_json(envelope)
    found: list[tuple[list[str | int], str]] = []
    if len(body) > BLOB_ABOVE:
        envelope["data"] = _lift_blobs(envelope["data"], [], found)
        if found:
            body = _to_json(envelope | {"blobs": [[place, digest(text)] for place, text in found]})
    body = _storable(body)
    return Row(seq, body, digest(f"{previous}\n{body}"), {digest(text): text for _, text in found})


def decode(row: Row, session: str, previous: str) -> Entry:
    where = f"Event {row.seq} of session {session}"
    if digest(f"{previous}\n{row.body}") != row.hash:
        raise StoreError(f"{where} does not match its hash: the journal is damaged. Restore it from a backup.")
    envelope = json.loads(row.body)
    for (*parents, last), name in envelope.get("blobs", ()):
        if digest(row.blobs.get(name, "")) != name:
            raise StoreError(f"{where} names a blob that is missing or damaged. Restore the journal from a backup.")
        holder = envelope["data"]
        for step in parents:
            holder = holder[step]
        holder[last] = row.blobs[name]
    try:
        event = _adapter(envelope["kind"], envelope["v"]).validate_python(envelope["data"])
    except (KeyError, ValidationError):
        raise StoreError(f"{where} was written by a newer tackroom. Upgrade tackroom to open it.") from None
    return Entry(row.seq, envelope["at"], event, row.hash)


def blob_names(body: str) -> list[str]:
    # Only a list of blobs ends an envelope with a bracket, which saves parsing all other rows twice.
    return [name for _, name in json.loads(body)["blobs"]] if body.endswith("]}") else []


def readable(entry: Entry) -> dict[str, Any]:
    """The entry as plain data, with its blobs in place."""
    return _envelope(entry.seq, entry.at, entry.event) | {"hash": entry.hash}
