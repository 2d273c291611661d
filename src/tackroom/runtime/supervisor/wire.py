"""The frames on the pipe, the same in both directions.

A frame is a header, a JSON object and a binary payload. A reply carries the number of its request, so requests may
overlap and be answered in any order.

A frame whose number has the top bit set belongs to a stream, and has a kind and a value in place of the object. Each
end of a stream may have sent `WINDOW` bytes that the other has not yet given credit for. So both ends can always read
the pipe, and a stream that is stuck holds up nothing else. Each end sends one CLOSE, as its last frame, and a stream is
forgotten when both have. The supervisor's streams have odd ids, and the host's have even ones.
"""

from __future__ import annotations

import json
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HEADER = struct.Struct("!III")
MAX_FIELDS = 8 << 20
MAX_PAYLOAD = 64 << 20

STREAM = 1 << 31
# The value of OPEN is a port, and that of CREDIT a number of bytes. Only DATA has a payload.
OPEN, DATA, CREDIT, FINISH, CLOSE = range(1, 6)
WINDOW = 512 << 10
MAX_DATA = 128 << 10
MAX_CONNECTIONS = 256


def encode(number: int, fields: dict[str, Any], payload: bytes = b"") -> bytes:
    text = json.dumps(fields, separators=(",", ":")).encode()
    return HEADER.pack(number, len(text), len(payload)) + text + payload


def encode_stream(stream: int, kind: int, value: int = 0, payload: bytes = b"") -> bytes:
    return HEADER.pack(STREAM | stream, kind << 24 | value, len(payload)) + payload


def decode_stream(number: int, word: int) -> tuple[int, int, int]:
    """The stream, the kind and the value in the first two words of a header."""
    return number ^ STREAM, word >> 24, word & 0xFFFFFF
