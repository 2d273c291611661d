"""Tool pinning: a connector's tool definitions as they were when it was trusted, and as they were last seen."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tackroom.core.connectors import Connector, ToolDefinition
from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest
from tackroom.runtime.private_files import read_private, write_private

_FIX = "Delete it, and look at the tools that are then pinned: tackroom connectors tools"

Definitions = Mapping[str, ToolDefinition]


@frozen
class Pins:
    """The pinned and the last seen tools of one server.

    Another command or URL is another server, which has had to be trusted anew and has pins of its own.
    """

    project: str
    connector: str
    place: str
    pinned: Definitions
    seen: Definitions

    @property
    def differing(self) -> list[str]:
        return sorted(name for name, seen in self.seen.items() if self.pinned.get(name) != seen)


def _prefix(project: str, connector: str) -> str:
    return digest(json.dumps([project, connector]))[:32]


def _path(home: Path, project: str, connector: str, place: str) -> Path:
    return home / "trust/tools" / f"{_prefix(project, connector)}-{digest(place)[:32]}.json"


def _read(path: Path) -> Pins | None:
    def definitions(tools: dict[str, Any]) -> Definitions:
        return {name: ToolDefinition(**each) for name, each in tools.items()}

    if (stored := read_private(path, _FIX)) is None:
        return None
    return Pins(
        project=stored["project"],
        connector=stored["connector"],
        place=stored["place"],
        pinned=definitions(stored["pinned"]),
        seen=definitions(stored["seen"]),
    )


def save(home: Path, pins: Pins) -> None:
    write_private(home, _path(home, pins.project, pins.connector, pins.place), asdict(pins))


def pins_of(home: Path, project: str, connector: Connector) -> Pins | None:
    return _read(_path(home, project, connector.name, connector.place))


def pins_named(home: Path, project: str, connector: str) -> list[Pins]:
    """All pins under a connector's name. A Python program's connectors are in no manifest, and are found only so."""
    return [pins for path in _paths_named(home, project, connector) if (pins := _read(path))]


def forget(home: Path, project: str, connector: str) -> None:
    for path in _paths_named(home, project, connector):
        path.unlink(missing_ok=True)


def _paths_named(home: Path, project: str, connector: str) -> list[Path]:
    return sorted(home.glob(f"trust/tools/{_prefix(project, connector)}-*.json"))


def observe(home: Path, project: str, connector: Connector, seen: Definitions) -> Pins:
    """Record a server's tools. The first listing is pinned, and any later one is only noted for a person to review."""
    before = pins_of(home, project, connector)
    after = Pins(
        project=project,
        connector=connector.name,
        place=connector.place,
        pinned=before.pinned if before else seen,
        seen=seen,
    )
    if after != before:
        save(home, after)
    return after
