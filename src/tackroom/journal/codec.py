"""The codec between events and hash-chained rows.

A row's body is one line of JSON. Its hash is SHA-256 over the previous hash in hex (the session's id, for the first
row), a newline and the body. A long string is kept once, as a blob: the body holds null in its place, and lists that
place and the blob's digest under `blobs`. So the chain covers blobs too, and no text can pass for a reference to one.

Where a record may travel without its content, all content is kept as blobs, each behind a random salt, so that not even
a short text can be guessed from its digest.
"""

import hmac
import json
import os
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tackroom.core.errors import StoreError
from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest
from tackroom.journal.events import KINDS, Entry, Event
from tackroom.journal.privacy import is_fact, is_private_object

BLOB_ABOVE = 8192
# Secrets are taken out of the fields that hold text from outside. Settings must never change, and a reply is the
# model's own, which has seen no secret and whose calls must run as it wrote them.
_FREE_TEXT = {"arguments", "detail", "error", "input", "instructions", "output", "target", "text", "url", "whole"}
_FREE_TEXT |= {"lines", "names"}
_VERBATIM = {"config", "keeps", "parts", "settings"}
SALT_CHARACTERS = 32
LEFT_OUT = "[left out]"
_KIND_OF = {cls: kind for kind, cls in KINDS.items()}
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

JsonPath = list[str | int]


@frozen
class Row:
    """One stored event: its JSON body, its hash in the chain, and the blobs that it names."""

    seq: int
    body: str
    hash: str
    blobs: Mapping[str, str]

    def is_a(self, kind: str) -> bool:
        """Whether the event is of this kind. The kind comes before any text, so the body need not be parsed."""
        return f'"kind":"{kind}"' in self.body[:80]

    @property
    def is_salted(self) -> bool:
        return bool(json.loads(self.body).get("salted"))


@cache
def _adapter(kind: str, version: int) -> TypeAdapter[Any]:
    return TypeAdapter(KINDS[kind, version])


def _storable(text: str) -> str:
    """Replace lone surrogates, which tools and file names can hold and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def _lift_blobs(
    value: Any, place: JsonPath, found: list[tuple[JsonPath, Any]], is_blob: Callable[[JsonPath, Any], bool]
) -> Any:
    if is_blob(place, value):
        found.append((place, value))
        return None
    if isinstance(value, dict):
        return {key: _lift_blobs(item, [*place, key], found, is_blob) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_lift_blobs(item, [*place, index], found, is_blob) for index, item in enumerate(value)]
    return value


def _is_long(_: JsonPath, value: Any) -> bool:
    return isinstance(value, str) and len(value) > BLOB_ABOVE


def _is_content(kind: str, place: JsonPath, value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value) and is_private_object(kind, place)
    return isinstance(value, str) and bool(value) and not is_fact(kind, place)


def salt_key_of(first: Row) -> str:
    """A session's secret key for salts: a salt of its first event, so it stays wherever the content does."""
    names = blob_names(first.body)
    return first.blobs.get(names[0], "")[:SALT_CHARACTERS] if names and first.is_salted else ""


def _salt(text: str, key: str) -> str:
    """A salt for a text. A long text has the same one throughout a session, so that it is still stored once."""
    if key and len(text) > BLOB_ABOVE:
        return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()[:SALT_CHARACTERS]
    return os.urandom(SALT_CHARACTERS // 2).hex()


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


def encode(
    event: Event,
    seq: int,
    at: float,
    previous: str,
    redact: Callable[[str], str] | None = None,
    salted: bool = False,
    salt_key: str = "",
) -> Row:
    """The row that stores an event after the row whose hash is `previous`."""
    envelope = _envelope(seq, at, event)
    if redact:
        envelope["data"] = _redacted(envelope["data"], redact)
    body = _to_json(envelope)
    lifted: list[tuple[JsonPath, Any]] = []
    if salted or len(body) > BLOB_ABOVE:
        is_blob = partial(_is_content, envelope["kind"]) if salted else _is_long
        envelope["data"] = _lift_blobs(envelope["data"], [], lifted, is_blob)
    found = [(place, _storable(value if isinstance(value, str) else _to_json(value))) for place, value in lifted]
    if salted:
        envelope["salted"] = True
        found = [(place, _salt(text, salt_key) + text) for place, text in found]
    if objects := [place for place, value in lifted if isinstance(value, dict)]:
        envelope["objects"] = objects
    if found:
        envelope["blobs"] = [[place, digest(text)] for place, text in found]
    if salted or found:
        body = _to_json(envelope)
    body = _storable(body)
    return Row(seq, body, digest(f"{previous}\n{body}"), {digest(text): text for _, text in found})


class DamagedEvent(StoreError):
    """A stored event cannot be read. `problem` says where and why, for a caller that has its own advice."""

    def __init__(
        self, session: str, seq: int, problem: str, advice: str = "Restore the journal from a backup."
    ) -> None:
        self.session = session
        self.seq = seq
        self.problem = f"Event {seq} of session {session} {problem}."
        super().__init__(f"{self.problem} {advice}")


def decode(row: Row, session: str, previous: str, *, may_lack_content: bool = False) -> Entry:
    """The entry that a row stores. Raises `DamagedEvent` unless it follows the row whose hash is `previous`."""
    if digest(f"{previous}\n{row.body}") != row.hash:
        raise DamagedEvent(session, row.seq, "does not match its hash")
    envelope = json.loads(row.body)
    salt = SALT_CHARACTERS if envelope.get("salted") else 0
    objects = set(map(tuple, envelope.get("objects", ())))
    for (*parents, last), name in envelope.get("blobs", ()):
        is_object = (*parents, last) in objects
        if name not in row.blobs and salt and may_lack_content and is_object:
            text = "{}"
        elif name not in row.blobs and salt and may_lack_content:
            # These are read as JSON.
            text = json.dumps(LEFT_OUT) if not parents and last in ("context", "input", "output") else LEFT_OUT
        elif digest(row.blobs.get(name, "")) == name:
            text = row.blobs[name][salt:]
        else:
            raise DamagedEvent(session, row.seq, "names a blob that is missing or damaged")
        holder = envelope["data"]
        for step in parents:
            holder = holder[step]
        holder[last] = json.loads(text) if is_object else text
    try:
        event = _adapter(envelope["kind"], envelope["v"]).validate_python(envelope["data"])
    except (KeyError, ValidationError):
        advice = "Upgrade tackroom to open it."
        raise DamagedEvent(session, row.seq, "was written by a newer tackroom", advice) from None
    return Entry(row.seq, envelope["at"], event, row.hash)


def blob_names(body: str) -> list[str]:
    # Only a list of blobs ends an envelope with a bracket, which saves parsing all other rows twice.
    return [name for _, name in json.loads(body)["blobs"]] if body.endswith("]}") else []


def from_readable(plain: Mapping[str, Any]) -> Entry:
    """The inverse of `readable`. It checks no hash."""
    try:
        event = _adapter(plain["kind"], plain["v"]).validate_python(plain["data"])
    except (KeyError, ValidationError):
        raise StoreError("That event is from a newer tackroom. Upgrade this one.") from None
    return Entry(plain["seq"], plain["at"], event, plain["hash"])


def readable(entry: Entry) -> dict[str, Any]:
    """The entry as plain data, with its blobs in place."""
    return _envelope(entry.seq, entry.at, entry.event) | {"hash": entry.hash}
