"""The frames on the pipe, the same in both directions.

A frame is a header, a JSON object and a binary payload. A reply carries the number of its request, so requests may
overlap and be answered in any order.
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


def encode(number: int, fields: dict[str, Any], payload: bytes = b"") -> bytes:
    text = json.dumps(fields, separators=(",", ":")).encode()
    return HEADER.pack(number, len(text), len(payload)) + text + payload
