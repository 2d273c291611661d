"""A GitHub App's sign-in: its key signs a JWT, and that buys a token of one hour for one repository."""

import asyncio
import re
import time
from collections.abc import Mapping

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import AwareDatetime, BaseModel

from tackroom.forges.credentials import AppKey
from tackroom.forges.errors import ForgeError
from tackroom.forges.http import ForgeHttp

# The most that a token is asked for. `workflows` lets a push edit CI workflows: granting it is the owner's choice.
PERMISSIONS = {
    "actions": "read",
    "checks": "read",
    "contents": "write",
    "issues": "write",
    "metadata": "read",
    "pull_requests": "write",
    "statuses": "write",
    "workflows": "write",
}
_TOKEN_SECONDS = 3600
# A token that is handed to git must outlast the push.
_MARGIN_SECONDS = 600
_PEM = re.compile(r"-----BEGIN ((?:RSA )?PRIVATE KEY)-----([A-Za-z0-9+/=\s]+)-----END \1-----")


class _Installation(BaseModel):
    id: int
    permissions: dict[str, str]


class _AccessToken(BaseModel):
    token: str
    expires_at: AwareDatetime


class AppSigner:
    """Signs the requests that an App makes as itself."""

    def __init__(self, app: AppKey) -> None:
        self._id = app.id
        self._key = _private_key(app)

    async def headers(self) -> Mapping[str, str]:
        now = int(time.time())
        # GitHub takes ten minutes at most. A minute at each end allows for a clock that is off.
        claims = {"iss": self._id, "iat": now - 60, "exp": now + 540}
        return {"Authorization": f"Bearer {jwt.encode(claims, self._key, algorithm='RS256')}"}


class InstallationToken:
    """An App's token for one repository. `http` signs in as the App, and `root` is the repository's API path."""

    def __init__(self, http: ForgeHttp, repository: str, root: str) -> None:
        self._http = http
        self._repository = repository
        self._root = root
        self._token = ""
        self._renew_at = 0.0
        self._lock = asyncio.Lock()

    async def current(self) -> str:
        async with self._lock:
            # The wall clock, since the monotonic one stands still while a laptop sleeps.
            if time.time() >= self._renew_at:
                issued = await self._issue()
                self._token = issued.token
                self._renew_at = min(issued.expires_at.timestamp(), time.time() + _TOKEN_SECONDS) - _MARGIN_SECONDS
            return self._token

    async def _issue(self) -> _AccessToken:
        try:
            reply = await self._http.request("GET", f"{self._root}/installation")
        except ForgeError as error:
            if error.status != 404:
                raise
            message = f"The GitHub App is not installed on {self._repository}. Install it there, or check its `id`."
            raise ForgeError(message, status=404) from None
        installation = self._http.parse(_Installation, reply)
        # GitHub refuses the whole request if it asks for more than the installation was granted.
        permissions = {
            name: "read" if installation.permissions[name] == "read" else level
            for name, level in PERMISSIONS.items()
            if name in installation.permissions
        }
        body: dict[str, object] = {"permissions": permissions}
        # A renamed repository redirects to its id, and its old name buys no token.
        if moved := re.search(r"/repositories/([0-9]+)/installation$", reply.url):
            body["repository_ids"] = [int(moved[1])]
        else:
            body["repositories"] = [self._repository.partition("/")[2]]
        # A second token does no harm, so this is tried again as a read is.
        path = f"/app/installations/{installation.id}/access_tokens"
        return self._http.parse(_AccessToken, await self._http.request("POST", path, body=body, is_read=True))


def _private_key(app: AppKey) -> RSAPrivateKey:
    """The key, also where a variable has its line breaks as `\\n`, as spaces or as CRLF, or has quotes around it."""
    found = _PEM.search(re.sub(r"\\+[nr]", "\n", app.private_key))
    if found:
        lines = re.findall(r".{1,64}", "".join(found[2].split()))
        pem = "\n".join([f"-----BEGIN {found[1]}-----", *lines, f"-----END {found[1]}-----", ""])
        try:
            key = load_pem_private_key(pem.encode(), password=None)
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if isinstance(key, RSAPrivateKey):
            return key
    raise ForgeError(f"{app.source} is not an RSA private key. Set it to the whole text of the App's .pem file.")
