"""Ways in which the strict server can be told to fail an attempt."""

from collections.abc import Mapping, Sequence
from dataclasses import field

from tackroom.core.frozen import frozen


@frozen
class Status:
    """Refuse with this status, and an error in the format's own shape. `code` is such as "insufficient_quota"."""

    status: int
    message: str = "The scripted server failed as it was told to."
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


@frozen
class CutStream:
    """Send all of the reply's content, then drop the connection before saying that it is whole."""


@frozen
class ErrorInReply:
    """Answer 200, send the reply's content, then report an error in place of its end.

    With `before_output` no content comes first. `code` is such as "rate_limit_exceeded".
    """

    message: str = "Overloaded"
    code: str | None = None
    before_output: bool = False


@frozen
class Stall:
    """Go silent before the first token, or after the reply's content. Then go on, unless the server has stopped."""

    seconds: float = 3600
    midway: bool = False


@frozen
class RawReply:
    """Send exactly these chunks, unchecked, as a server with quirks of its own would."""

    chunks: Sequence[bytes]
    content_type: str = "text/event-stream"
    status: int = 200


Fault = Status | CutStream | ErrorInReply | Stall | RawReply
