"""The body of a request that release 0.1.0 sent, so that its stored sessions still show what each provider got."""

import json
from dataclasses import replace

from tackroom.core.model import WireFormat
from tackroom.models.repairs import Omissions
from tackroom.models.wire.format import CACHE_MARK, dump


def omissions_of_version_1(marked: Omissions) -> Omissions:
    return replace(marked, reasoning_output=True, cache_marks=True, schema=True)


def as_version_1(body: bytes, api: WireFormat) -> bytes:
    """`body` was written with `omissions_of_version_1`. The result has the fields that were sent, in another order."""
    fields = json.loads(body)
    if api == "anthropic":
        for marked in (fields, *fields.get("system", ())):
            marked.update(CACHE_MARK)
    elif api == "responses" and fields["input"][0].get("role") == "developer":
        fields["instructions"] = fields["input"].pop(0)["content"]
    return dump(fields)
