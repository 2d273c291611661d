"""GitHub's REST and GraphQL APIs, signed in for one repository at a time."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel

from tackroom.core.util.text import visible
from tackroom.forges.credentials import AppKey, Token
from tackroom.forges.errors import ForgeError
from tackroom.forges.github.app import AppSigner, InstallationToken
from tackroom.forges.http import Authorisation, ForgeHttp
from tackroom.forges.wire import one_line, segment

T = TypeVar("T", bound=BaseModel)

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_STATUS_OF_ERROR = {"FORBIDDEN": 403, "INSUFFICIENT_SCOPES": 403, "NOT_FOUND": 404, "UNPROCESSABLE": 422}


class _GraphqlError(BaseModel):
    message: str = ""
    type: str = ""


class _GraphqlErrors(BaseModel):
    errors: list[_GraphqlError] = []


def api_addresses(url: str) -> tuple[str, str]:
    """The addresses of the REST and the GraphQL API, from that of the web pages."""
    host = (urlsplit(url).hostname or "").removeprefix("www.")
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}", f"https://api.{host}/graphql"
    server = url.rstrip("/")
    return f"{server}/api/v3", f"{server}/api/graphql"


def root_of(repository: str) -> str:
    """The path of a repository in the REST API."""
    owner, _, name = repository.partition("/")
    if not owner or not name or "/" in name:
        raise ForgeError(f"'{visible(repository)}' is not a repository on GitHub, which names one as owner/name.")
    return f"/repos/{segment(owner)}/{segment(name)}"


class GitHubApi:
    """One token serves every repository. An App has a token for each, and so a client for each."""

    def __init__(self, url: str, credential: Token | AppKey, environ: Mapping[str, str]) -> None:
        self._rest_url, self._graphql_url = api_addresses(url)
        self._environ = environ
        self.source = credential.source
        self._token: str | None = None
        self._installations: dict[str, tuple[InstallationToken, ForgeHttp]] = {}
        if isinstance(credential, Token):
            self._token = credential.value
            self._http = self._client(_bearer(lambda: self.token("")))
        else:
            self._http = self._client(AppSigner(credential).headers)
            self.source = f"the GitHub App {credential.id}"

    def http(self, repository: str) -> ForgeHttp:
        return self._http if self._token else self._installation(repository)[1]

    async def token(self, repository: str) -> str:
        return self._token or await self._installation(repository)[0].current()

    async def graphql(self, kind: type[T], repository: str, document: str, variables: Mapping[str, Any]) -> T:
        """Run a query or a mutation. `kind` describes the whole answer, with its `data`."""
        http = self.http(repository)
        body = {"query": document, "variables": variables}
        reply = await http.request("POST", self._graphql_url, body=body, is_read=document.lstrip().startswith("query"))
        # GraphQL reports its errors with HTTP 200, and may send part of the data with them.
        errors = http.parse(_GraphqlErrors, reply).errors
        if any(error.type in ("RATE_LIMITED", "RATE_LIMIT") for error in errors):
            raise http.rate_limited(reply.headers)
        if errors:
            status = _STATUS_OF_ERROR.get(errors[0].type)
            message = f"GitHub refused a GraphQL request: {visible(one_line(errors[0].message, 300)).rstrip('.')}."
            if status in (403, 404):
                message += f" Check the permissions of {self.source}."
            raise ForgeError(message, status=status)
        return http.parse(kind, reply)

    async def close(self) -> None:
        await self._http.close()
        for _, http in self._installations.values():
            await http.close()

    def _installation(self, repository: str) -> tuple[InstallationToken, ForgeHttp]:
        key = repository.lower()
        if key not in self._installations:
            token = InstallationToken(self._http, repository, root_of(repository))
            self._installations[key] = (token, self._client(_bearer(token.current)))
        return self._installations[key]

    def _client(self, authorise: Authorisation) -> ForgeHttp:
        return ForgeHttp(self._rest_url, authorise, self._environ, credential=self.source, headers=_HEADERS)


def _bearer(token: Callable[[], Awaitable[str]]) -> Authorisation:
    async def authorise() -> Mapping[str, str]:
        return {"Authorization": f"Bearer {await token()}"}

    return authorise
