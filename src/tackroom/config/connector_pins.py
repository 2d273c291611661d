"""The definitions of a connector's tools as they were when it was trusted, and as they were last seen."""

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
    """Another command or URL is another server, which has had to be trusted anew and has pins of its own."""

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

    if (kept := read_private(path, _FIX)) is None:
        return None
    return Pins(kept["project"], kept["connector"], kept["place"], *map(definitions, (kept["pinned"], kept["seen"])))


def save(home: Path, pins: Pins) -> None:
    write_private(home, _path(home, pins.project, pins.connector, pins.place), asdict(pins))


def pins_of(home: Path, project: str, connector: Connector) -> Pins | None:
    return _read(_path(home, project, connector.name, connector.place))


def pins_named(home: Path, project: str, connector: str) -> list[Pins]:
    """A Python program's connectors are in no manifest, and are known here by name alone."""
    return [pins for path in _paths_named(home, project, connector) if (pins := _read(path))]


def forget(home: Path, project: str, connector: str) -> None:
    for path in _paths_named(home, project, connector):
        path.unlink(missing_ok=True)


def _paths_named(home: Path, project: str, connector: str) -> list[Path]:
    return sorted(home.glob(f"trust/tools/{_prefix(project, connector)}-*.json"))


def observe(home: Path, project: str, connector: Connector, seen: Definitions) -> Pins:
    """The first sight pins. Any later one is only noted, for a person to look at."""
    before = pins_of(home, project, connector)
    after = Pins(project, connector.name, connector.place, before.pinned if before else seen, seen)
    if after != before:
        save(home, after)
    return after
