"""The manifest that `init` writes, and the JSON Schema for editors."""

import json
from pathlib import Path

SCHEMA_FILE = Path(__file__).with_name("schema.json")

_TEMPLATE = """\
version: 1

agents:
  coder:
    # model: anthropic:NAME
    harness:
      # instructions: Keep the public API as it is.
      tools: [shell, read, write, edit, search, job]
    permissions:
      # ask: ["shell(git reset *)"]
      # deny: ["edit(migrations/**)"]
    limits:
      # budget: 3.00
      steps: 200
      time: 1h
    contract:
      # Commands that must pass, on a clean copy, for a change to be accepted.
      checks: {checks}
      # protect: ["tests/**"]
      revisions: 2
"""


def starter(checks: list[str]) -> str:
    return _TEMPLATE.format(checks=json.dumps(checks, ensure_ascii=False))


def json_schema() -> str:
    from tackroom.manifest.keys import ManifestKeys

    schema = ManifestKeys.model_json_schema()
    # A section with nothing in it is valid, and an editor should not mark it.
    for definition in schema["$defs"].values():
        definition["type"] = ["object", "null"]
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=2) + "\n"
