"""An MCP server that an agent may use."""

from dataclasses import dataclass

from tackroom.core.egress import SecretSource


@dataclass(frozen=True, slots=True)
class Connector:
    name: str
    secrets: tuple[SecretSource, ...] = ()

    def reaches(self) -> list[str]:
        """What the user is asked to trust, each as the end of "agent NAME may: ..."."""
        return []
