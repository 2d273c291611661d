"""The settings of a read-only session, which answers a question. It may run commands, but no write is kept."""

from collections.abc import Sequence
from dataclasses import replace

from tackroom.core.config.agent import NO_SANDBOX, AgentConfig
from tackroom.core.errors import UsageError

_WRITING_TOOLS = ("write", "edit", "remember")


def as_read_only(config: AgentConfig) -> AgentConfig:
    """The agent and its team with no way to keep a file, and with only the part of the contract that judges an answer.

    `policy.grants` has the runtime put back whatever a command or a guest writes to the project.
    """
    if config.sandbox == NO_SANDBOX:
        raise UsageError(
            "With no sandbox, a command can write anywhere, so nothing can keep a session read-only. Use a sandbox."
        )
    mounts = tuple(replace(mount, writable=False) for mount in config.grants.mounts)
    return replace(
        config,
        read_only=True,
        tools=tuple(tool for tool in config.tools if tool not in _WRITING_TOOLS),
        grants=replace(config.grants, mounts=mounts),
        contract=replace(config.contract, checks=(), protect=(), tests=(), may_change=()),
        team={name: as_read_only(member) for name, member in config.team.items()},
    )


def require_no_file_checks(*given: Sequence[str] | None) -> None:
    """Refuse checks and paths that a person gives to this one session. The agent's own are only left out."""
    if any(given):
        raise UsageError(
            "A read-only session changes no file, so checks, protected paths and tests that may change have nothing to "
            "judge. Leave them out. To have a command run, ask for that in the question."
        )
