"""The interactive OAuth login: the user's browser goes to the server's page, and comes back to a local port."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

import httpx2
from aiohttp import web
from mcp.shared.auth import AuthorizationCodeResult

from tackroom.core.connectors import Connector, ConnectorError, OAuth
from tackroom.core.errors import UsageError
from tackroom.core.util.units import format_duration
from tackroom.runtime.egress.internal_server import QUIET_LOGGER
from tackroom.runtime.egress.vault import Vault
from tackroom.runtime.mcp.client import McpClient, NotCarriedOut
from tackroom.runtime.mcp.logins import StoredLogin
from tackroom.runtime.mcp.oauth import InteractiveOAuth
from tackroom.runtime.mcp.remote import SIGN_IN_FAULTS, HttpServer, net_request, sign_in_problem

WAIT_SECONDS = 300.0
_PATH = "/callback"
# A browser also sends the cookies of every other program on 127.0.0.1.
_LONGEST_LINE = 64 * 1024


class _Callback:
    """The OAuth redirect endpoint of one login."""

    def __init__(self, connector: Connector, show: Callable[[str], None]) -> None:
        self._connector = connector
        self._show = show
        self._state = ""
        self._redirected: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    async def visit(self, address: str) -> AuthorizationCodeResult:
        # A browser is handed this address, and would run one with another scheme in some other program.
        if urlsplit(address).scheme not in ("http", "https"):
            raise NotCarriedOut("its login page is no web address.")
        if problem := sign_in_problem(net_request(self._connector.url), net_request(address)):
            raise NotCarriedOut(problem)
        self._state = dict(parse_qsl(address.rpartition("?")[2])).get("state", "")
        self._show(address)
        if not (await asyncio.wait([self._redirected], timeout=WAIT_SECONDS))[0]:
            raise NotCarriedOut(f"no browser came back in {format_duration(WAIT_SECONDS)}.")
        query = self._redirected.result()
        if "code" not in query:
            raise NotCarriedOut(f"the login was refused: {query.get('error_description') or query.get('error')}.")
        return AuthorizationCodeResult(code=query["code"], state=query["state"], iss=query.get("iss"))

    async def answer(self, request: web.BaseRequest) -> web.Response:
        """Handle a request to the endpoint. Any page can send a browser here, so only our own `state` ends the wait."""
        query = {name: value for name, value in request.query.items() if value}
        if request.path != _PATH or query.get("state") != self._state or self._redirected.done():
            response = web.Response(status=404)
        else:
            response = web.Response(text="You can close this tab, and go back to tackroom.")
            self._redirected.set_result(query)
        response.force_close()
        return response


async def log_in(connector: Connector, login: StoredLogin, show: Callable[[str], None]) -> bool:
    """Log in, and return whether the server wanted a login. `show` gets the URL that the user must open."""
    oauth = connector.oauth or OAuth()
    vault = Vault(connector.secrets)
    callback = _Callback(connector, show)
    await vault.load()
    # There is no log, since an address holds the login's code.
    server = web.Server(
        callback.answer, access_log=None, logger=QUIET_LOGGER, max_line_size=_LONGEST_LINE, max_field_size=_LONGEST_LINE
    )
    try:
        listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", oauth.port)
    except OSError:
        raise UsageError(f"Port {oauth.port} cannot be listened on. Free it, or change `oauth.port`.") from None
    redirect = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}{_PATH}"
    auth = InteractiveOAuth(connector.url, oauth, login, vault.scrubber, redirect=redirect, visit=callback.visit)
    remote = HttpServer(connector, vault, auth, "It does not accept the login.")
    client = McpClient(replace(connector, start_timeout=connector.start_timeout + WAIT_SECONDS), remote)
    try:
        await client.ready()
        if not auth.done and "wanted" in login.read():
            await _force_login(connector, auth, HttpServer(connector, vault, None, ""))
    finally:
        listener.close()
        await server.shutdown(timeout=1)
        await client.close()
    return auth.done


async def _force_login(connector: Connector, auth: InteractiveOAuth, remote: HttpServer) -> None:
    """Run the login flow as if the server had answered 401.

    Some servers list their tools to anyone, and want a login only for a call. A session has met such a refusal.
    """
    request = httpx2.Request("POST", connector.url)
    flow = auth.async_auth_flow(request)
    try:
        async with remote.client() as client, asyncio.timeout(connector.start_timeout + WAIT_SECONDS):
            await anext(flow)
            outgoing = await flow.asend(httpx2.Response(401, request=request))
            while outgoing is not request:
                outgoing = await flow.asend(await httpx2.AsyncClient.send(client, outgoing))
    except (NotCarriedOut, *SIGN_IN_FAULTS, httpx2.HTTPError, TimeoutError) as error:
        raise ConnectorError(remote.scrub(f"Logging in to {connector.name} failed: {error}")) from None
    finally:
        await flow.aclose()
