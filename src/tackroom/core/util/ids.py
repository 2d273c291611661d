"""Ids for sessions, calls and pending items, and SHA-256 digests."""

import hashlib
import os

# No i, l, o or u, so that an id survives being read aloud and never spells `last`.
_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"


def _base32(data: bytes) -> str:
    return "".join(_ALPHABET[byte % 32] for byte in data)


def new_session_id() -> str:
    return _base32(os.urandom(8))


def child_id(key: str) -> str:
    """A child session's id. It depends only on the key, so a resumed parent finds its child and starts no second."""
    return _base32(hashlib.sha256(key.encode()).digest()[:10])


def new_pending_id() -> str:
    return "p" + _base32(os.urandom(8))


def call_id(number: int) -> str:
    """A tool call's id: nine letters and digits, which is the one form that every provider accepts."""
    return f"call{number:05d}"


def digest(data: str | bytes) -> str:
    return hashlib.sha256(data.encode(errors="replace") if isinstance(data, str) else data).hexdigest()
