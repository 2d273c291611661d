"""Test an agent without a real model: scripted replies, played in process, from a file or by a strict HTTP server."""

from tackroom.models.scripted import ScriptedModel, ScriptedReply
from tackroom.testing.replaying import assert_replays
from tackroom.testing.replies import call, raw_call, reply, say, shell, write_script
from tackroom.testing.server import (
    CutStream,
    ErrorInReply,
    Fault,
    RawReply,
    RecordedRequest,
    Stall,
    Status,
    StrictServer,
)

__all__ = [
    "CutStream",
    "ErrorInReply",
    "Fault",
    "RawReply",
    "RecordedRequest",
    "ScriptedModel",
    "ScriptedReply",
    "Stall",
    "Status",
    "StrictServer",
    "assert_replays",
    "call",
    "raw_call",
    "reply",
    "say",
    "shell",
    "write_script",
]
