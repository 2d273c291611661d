"""The keys of a connector."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tackroom.core.connectors import Connector
from tackroom.manifest.runtime import SecretKeys
from tackroom.manifest.values import Section


class ConnectorKeys(Section):
    def connector(self, name: str, secrets: Mapping[str, SecretKeys], folder: Path) -> Connector:
        """`secrets` are the manifest's, and `folder` is the one that it lies in. Mistakes raise `UsageError`."""
        return Connector(name)


def connectors_from_program(
    given: Mapping[str, Mapping[str, Any]], secrets: Mapping[str, Mapping[str, Any]]
) -> tuple[Connector, ...]:
    raise NotImplementedError
