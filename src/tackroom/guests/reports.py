"""An ACP guest's reports of its calls, put in the terms that policy rules are written in.

Guests differ in which fields they fill, and some fill them a little at a time.
"""

import difflib
import json
import posixpath
import shlex
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from tackroom.core.config.guest import GUEST_TOOL
from tackroom.core.harness import Use
from tackroom.guests.calls import use_of
from tackroom.journal.state.calls import Call

_PATH_KEYS = ("file_path", "filePath", "path", "absolute_path", "notebook_path")
_WRITING = ("edit", "delete", "move")
_TEXT_KEYS = ("aggregated_output", "formatted_output", "output", "stdout", "error")
# A diff takes time that grows faster than its text, so a larger change is shown as what it writes.
_COMPARED_CHARACTERS = 200_000


@dataclass
class CallReport:
    """All that a guest has reported of one call so far."""

    root: str
    fields: dict[str, Any] = field(default_factory=dict)
    # Set once it is in the journal.
    call: Call | None = None

    def add(self, update: BaseModel) -> None:
        self.fields |= {name: value for name, value in update.model_dump(exclude_none=True).items() if value}

    @property
    def _input(self) -> dict[str, Any]:
        given = self.fields.get("raw_input")
        return given if isinstance(given, dict) else {}

    @property
    def status(self) -> str:
        return str(self.fields.get("status", "pending"))

    def is_of(self, server: str, tools: set[str]) -> bool:
        """Whether it calls one of an MCP server's tools."""
        names = (self.fields.get("title"), self.fields.get("name"), self.fields.get("field_meta", {}).get("toolName"))
        named = " ".join(str(name) for name in names if name)
        by_tool = named.partition("(")[0].strip() in tools
        by_server = server in named and any(tool in named for tool in tools)
        return (by_tool or by_server) and not self._command and not self._diffs

    @property
    def _command(self) -> str | None:
        given = self._input.get("command") or self._input.get("cmd")
        if isinstance(given, list):
            argv = list(map(str, given))
            if len(argv) == 3 and argv[1] in ("-c", "-lc"):
                return argv[2]
            return shlex.join(argv)
        return given if isinstance(given, str) else None

    @property
    def _diffs(self) -> list[dict[str, Any]]:
        return [each for each in self.fields.get("content", ()) if each["type"] == "diff"]

    @property
    def use(self) -> Use:
        """The call as a use of `shell`, `edit` or `read`, or else of the guest's tool at large."""
        kind = self.fields.get("kind")
        title = self.fields.get("title", "")
        command = self._command
        if not command and kind == "execute" and not self._input:
            command = title
        if command:
            return use_of("shell", {"command": command})
        named = [each["path"] for each in (*self._diffs, *self.fields.get("locations", ()))]
        named += [self._input[key] for key in _PATH_KEYS if isinstance(self._input.get(key), str)]
        paths = list(dict.fromkeys(map(self._from_root, named)))
        writes = kind in _WRITING or self._diffs or (kind is None and self._input.keys() & {"content", "new_string"})
        if paths and (writes or kind == "read"):
            arguments = {"path": paths[0], "also": paths[1:], "diff": self._change if writes else ""}
            return use_of("edit" if writes else "read", {name: value for name, value in arguments.items() if value})
        return use_of(GUEST_TOOL, {"title": title, "kind": kind or "other", "input": self._input})

    def _from_root(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.root, path)).removeprefix(f"{self.root}/")

    @property
    def _change(self) -> str:
        lines: list[str] = []
        for each in self._diffs:
            old = each.get("old_text", "")
            new = each["new_text"]
            path = self._from_root(each["path"])
            if len(old) + len(new) > _COMPARED_CHARACTERS:
                old = ""
            lines += difflib.unified_diff(old.splitlines(), new.splitlines(), path, path, lineterm="")
        if lines:
            return "\n".join(lines)
        return json.dumps(self._input, ensure_ascii=False) if self._input else ""

    @property
    def result(self) -> str:
        blocks = (each["content"] for each in self.fields.get("content", ()) if each["type"] == "content")
        if text := "\n".join(block["text"] for block in blocks if block["type"] == "text"):
            return text
        raw = self.fields.get("raw_output", "")
        if isinstance(raw, dict):
            raw = next((raw[key] for key in _TEXT_KEYS if isinstance(raw.get(key), str)), raw)
        return raw if isinstance(raw, str) else json.dumps(raw, ensure_ascii=False)
