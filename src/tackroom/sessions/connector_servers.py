"""Starting a connector's server in a sandbox of its own, or connecting to it."""

import shlex
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tackroom.core.config import AgentConfig
from tackroom.core.connectors import Connector, ConnectorError, Listing
from tackroom.core.egress import Admitted, Body, NetRequest, Refusal
from tackroom.core.errors import SandboxError
from tackroom.core.ids import digest
from tackroom.core.workspace import Base
from tackroom.journal.events import NetRefused
from tackroom.journal.fold import Overtaken
from tackroom.journal.log import Journal
from tackroom.policy.decide import Decision
from tackroom.policy.net import MAX_REFUSALS, NetPolicy
from tackroom.runtime.egress.vault import Vault, with_placeholders
from tackroom.runtime.mcp.link import Link, Transport
from tackroom.runtime.mcp.logins import Login
from tackroom.runtime.project import find_project
from tackroom.sessions import pins
from tackroom.sessions.connector_grants import own_config, with_programs_files
from tackroom.sessions.enclosure import Enclosure
from tackroom.sessions.home import tackroom_home

_REQUESTS_RECORDED, _URL_CHARACTERS = 200, 500


@dataclass(frozen=True, slots=True)
class Site:
    """Where servers run, and for whom. With no `base`, they see the project as a session would start from it."""

    home: Path
    owner: str
    project: str
    base: Base | None
    on_note: Callable[[str], None]
    journal: Callable[[], Journal | None] = lambda: None


class _ServersGate(NetPolicy):
    """A `Connected` event would count against the agent's own commands, which could then no longer be rolled back.

    So what a server reached is journalled with its next result. What it was refused is an event like any refusal.
    """

    def __init__(self, config: AgentConfig, site: Site) -> None:
        super().__init__(config.policy)
        self._name, self._site = config.name, site
        self._requests: dict[str, None] = {}

    def take_reached(self) -> tuple[str, ...]:
        taken, self._requests = tuple(self._requests), {}
        return taken

    async def admit(
        self, request: NetRequest, body: Body, secrets: tuple[str, ...], call: str | None
    ) -> Admitted | Refusal:
        verdict = await super().admit(request, body, secrets, call)
        if isinstance(verdict, Admitted) and len(self._requests) < _REQUESTS_RECORDED:
            sent = f" with {', '.join(secrets)}" if secrets else ""
            self._requests[f"{request.method} {request.url[:_URL_CHARACTERS]}{sent}"] = None
        return verdict

    def refusal(self, request: NetRequest, decision: Decision) -> Refusal:
        """No rule of the agent's would open the way, so none is offered."""
        refusal = super().refusal(request, decision)
        source = f"add {request.host_pattern} to the `net` of the connector {self._name}"
        return replace(refusal, source=source, allow=()) if refusal.allow else refusal

    async def refuse(self, refusal: Refusal, call: str | None) -> None:
        new = refusal not in self.refusals and len(self.refusals) < MAX_REFUSALS
        await super().refuse(refusal, call)
        if new and (journal := self._site.journal()):
            with suppress(Overtaken):
                await journal.append(NetRefused(refusal, None))


async def open_server(site: Site, connector: Connector, agent: AgentConfig, stack: AsyncExitStack) -> Link:
    """A server that has listed its tools, which are pinned if they never were. `stack` ends it."""

    def observe(listing: Listing) -> None:
        pins.observe(site.home, site.project, connector, listing.tools)

    transport = await (_remote(site, connector, agent) if connector.url else _program(site, connector, agent, stack))
    link = Link(connector, transport, observe)
    stack.push_async_callback(link.close)
    await link.ready()
    return link


async def _remote(site: Site, connector: Connector, agent: AgentConfig) -> Transport:
    from tackroom.runtime.mcp.oauth import unattended
    from tackroom.runtime.mcp.remote import Remote, net_request

    decision = NetPolicy(own_config(connector, agent).policy).decide(net_request(connector.url))
    if not decision.rule.startswith("network:"):
        raise ConnectorError(
            f"The connector {connector.name} cannot be used: the rule `deny {decision.rule}` ({decision.source}) "
            "covers its URL. Narrow the rule, or take the connector out."
        )
    await (vault := Vault(connector.secrets)).load()
    advice = "Check its `headers` and its secrets."
    if connector.oauth and connector.oauth.grant == "authorization_code":
        # A program's connector is in no manifest, so the command knows it only by its URL.
        advice = f"Run: tackroom connectors login {shlex.quote(connector.url if connector.folder else connector.name)}"
    # A login is the user's, and lies where the command put it, whichever store a program keeps its sessions in.
    auth = unattended(connector, Login(tackroom_home(), connector.url), vault.scrubber, advice)
    return Remote(connector, vault, auth, advice)


async def _program(site: Site, connector: Connector, agent: AgentConfig, stack: AsyncExitStack) -> Transport:
    from tackroom.runtime.mcp.stdio import Program

    if own_config(connector, agent).sandbox == "bwrap":
        connector = with_programs_files(connector, site.project)
    config, secrets = own_config(connector, agent), connector.secrets
    env = {name: with_placeholders(text, secrets) for name, text in config.grants.env.items()}
    config = replace(config, grants=replace(config.grants, env=env))
    gate, name = _ServersGate(config, site), f"{site.owner}-mcp-{digest(connector.name)[:8]}"
    enclosure = Enclosure(site.home, config, gate, lambda text: site.on_note(f"Connector {connector.name}: {text}"))
    stack.push_async_callback(enclosure.discard, name)
    try:
        if site.base:
            await enclosure.reopen(name, site.base, site.base.snapshot)
        else:
            project = find_project(Path(site.project)) if site.project else None
            await enclosure.create(name, project, dirty=False, quiet=True)
    except SandboxError as error:
        raise ConnectorError(f"The connector {connector.name} did not start. {error}") from None
    assert enclosure.workspace

    def hints() -> list[str]:
        sees = "the project's committed files and its `mounts`" if site.project else "its `mounts`"
        return gate.troubles[:5] or [f"It runs in a sandbox that sees {sees}, and reaches only the hosts in its `net`."]

    argv = [with_placeholders(word, secrets) for word in connector.command]
    return Program(enclosure.workspace, argv, enclosure.redact or str, hints, gate.take_reached)
