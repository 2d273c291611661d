"""Making the client of a forge, with its credential."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from urllib.parse import urlsplit

from tackroom.core.config.forge import USUAL_VARIABLES, ForgeConfig
from tackroom.core.errors import UsageError
from tackroom.forges.credentials import AppKey, Token
from tackroom.forges.interface import Forge

_LOGIN_SECONDS = 30


class NoCredential(UsageError):
    """There is no token for the forge."""


def stored_credential(config: ForgeConfig, variables: Mapping[str, str]) -> Token | AppKey | None:
    """The credential in the variable that the manifest names, or for a public forge in its usual one."""
    names = (config.secret_env,) if config.secret_env else USUAL_VARIABLES.get(config.url, ())
    for name in names:
        # A file or a secret store may leave a byte order mark and a line break on it.
        if value := variables.get(name, "").lstrip("\ufeff").strip():
            return AppKey(config.app.id, value, f"${name}") if config.app else _token(value, f"${name}")
    return None


def users_credential(config: ForgeConfig) -> Token | AppKey:
    """The credential of whoever runs the command: from their environment, or else their login of `gh` or `glab`.

    So a team's manifest can name a server's secret, and each of its people still acts as themselves.
    """
    without_names = ForgeConfig(config.kind, config.url)
    found = stored_credential(config, os.environ) or stored_credential(without_names, os.environ) or _login(config)
    if found:
        return found
    variable = config.secret_env or next(iter(USUAL_VARIABLES.get(config.url, ())), None)
    ways = [f"set {variable}" if variable else "name its variable with `token_env` under `forge` in the manifest"]
    if program := {"github": "gh", "gitlab": "glab"}.get(config.kind):
        ways.append(f"run `{program} auth login`")
    raise NoCredential(f"There is no token for {config.url}: {', or '.join(ways)}.")


def _login(config: ForgeConfig) -> Token | None:
    """The token that the forge's own command has stored for this very host."""
    host = urlsplit(config.url).netloc
    commands = {
        "github": [["gh", "auth", "token", "--hostname", host]],
        # The first renews a token that has expired.
        "gitlab": [["glab", "auth", "status", "--hostname", host], ["glab", "config", "get", "token", "--host", host]],
    }.get(config.kind)
    if not commands or not shutil.which(commands[0][0]):
        return None
    # Asked for any host, both would give the token in one of these, which is another host's.
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")}
    try:
        for command in commands:
            done = subprocess.run(command, env=environment, input=b"", capture_output=True, timeout=_LOGIN_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    value = done.stdout.decode(errors="replace").strip()
    return _token(value, f"your login of {command[0]}") if value and not done.returncode else None


def _token(value: str, source: str) -> Token:
    if not (value.isascii() and value.isprintable()) or " " in value:
        raise UsageError(f"{source} is not a token, which is one word in ASCII. Copy the token alone.")
    return Token(value, source)


def connect(config: ForgeConfig, credential: Token | AppKey) -> Forge:
    """A client, which the caller closes. Each is loaded only for its own kind of forge."""
    if config.kind == "github":
        from tackroom.forges.github.client import GitHubForge

        return GitHubForge(config.url, credential, os.environ)
    assert isinstance(credential, Token)
    if config.kind == "gitlab":
        from tackroom.forges.gitlab.client import GitLabForge

        return GitLabForge(config.url, credential, os.environ)
    from tackroom.forges.gitea.client import GiteaForge

    return GiteaForge(config.url, credential, os.environ)
