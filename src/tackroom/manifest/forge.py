"""The manifest's `forge` key: where the project's issues and pull requests are, and what a server does there."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tackroom.core.config.forge import PUBLIC_FORGES, ForgeConfig, ForgeKind, GitHubApp
from tackroom.manifest.events import VariableName
from tackroom.manifest.values import Count, Duration, Name, NonBlank, Section

_FOR_A_SERVER = ("label", "mention", "agent", "webhook", "pull_requests", "rounds", "poll")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def _site(url: str) -> str:
    """The address in one spelling, since trust goes by it. People also paste that of the API."""
    problem = "give the address of its web pages, such as https://git.example.com"
    try:
        parts = urlsplit(url.strip())
        port = parts.port
    except ValueError:
        raise ValueError(problem) from None
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or parts.query or parts.fragment:
        raise ValueError(problem)
    if parts.username is not None:
        raise ValueError("the address holds a credential. Put the token in a variable, named by token_env")
    if not url.isascii() or any(char.isspace() for char in url.strip()):
        raise ValueError(problem)
    host = parts.netloc.lower()
    if port == _DEFAULT_PORTS[parts.scheme]:
        host = host.rpartition(":")[0]
    if host in ("api.github.com", "www.github.com"):
        host = "github.com"
    path = parts.path.rstrip("/")
    for api in ("/api/v1", "/api/v3", "/api/v4"):
        path = path.removesuffix(api)
    if path and f"https://{host}" in PUBLIC_FORGES.values():
        raise ValueError(f"give https://{host} alone. The repository is known from the remote")
    return f"{parts.scheme}://{host}{path}"


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _digits_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _mention(name: str) -> str:
    name = name.strip().removeprefix("@")
    if not name or not all(char.isalnum() or char in "_.-" for char in name):
        raise ValueError("give one name, such as tackroom")
    return name


def _not_too_often(seconds: float) -> float:
    if seconds < 1:
        raise ValueError("give 1s or more")
    return seconds


class AppKeys(Section):
    """A GitHub App, in place of a token."""

    id: Annotated[NonBlank, BeforeValidator(_digits_as_text, json_schema_input_type=str | int)] = Field(
        description="Its id or its client id."
    )
    key_env: VariableName = Field(description="The variable that holds its private key.")


class ForgeKeys(Section):
    """The forge that has the project's issues and pull requests."""

    kind: Annotated[Literal["github", "gitlab", "gitea", "forgejo"], BeforeValidator(_lower)] = Field(
        description="Which API it has."
    )
    url: Annotated[str, AfterValidator(_site)] | None = Field(
        default=None, description="Such as https://git.example.com. By default, github.com or gitlab.com."
    )
    token_env: VariableName | None = Field(
        default=None, description="The variable that holds its token. On a server, a stored secret."
    )
    app: AppKeys | None = Field(default=None, description="For GitHub: sign in as an App.")
    service: Name | None = Field(
        default=None, description="Has a server work there, as this service account. It needs the operator role."
    )
    label: Annotated[NonBlank, BeforeValidator(_digits_as_text)] = Field(
        default="tackroom", description="Adding it to an issue starts a session."
    )
    mention: Annotated[str, AfterValidator(_mention)] | None = Field(
        default=None, description="The name that calls the agent, after an @. By default, the token's account."
    )
    agent: str | None = Field(default=None, description="The one that takes issues. By default, the default agent.")
    webhook: VariableName | None = Field(
        default=None, description="The stored secret that deliveries are signed with. With none, the server only polls."
    )
    pull_requests: bool = Field(
        default=True, description="Each change becomes a pull request. With false, the server merges it directly."
    )
    rounds: Count = Field(default=10, description="How often the agent goes back to work for one pull request.")
    poll: Annotated[Duration, AfterValidator(_not_too_often)] = Field(
        default=60.0, description="How often the server asks the forge what has happened."
    )

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.url is None and self.kind not in PUBLIC_FORGES:
            raise ValueError("give its `url`, such as https://git.example.com")
        if self.app and self.kind != "github":
            raise ValueError("only GitHub has an `app`. Give `token_env`")
        if self.app and self.token_env:
            raise ValueError("give either `token_env` or `app`")
        if self.kind in ("gitea", "forgejo") and not self.token_env:
            raise ValueError("give `token_env`, the name of the variable that holds a token, such as GITEA_TOKEN")
        if self.service and not (self.app or self.token_env):
            raise ValueError("a server needs `token_env` or `app`, which names a secret that is stored there")
        given = next((key for key in _FOR_A_SERVER if key in self.model_fields_set), None)
        if given and not self.service:
            raise ValueError(f"`{given}` is for a server, so it needs `service`, the account that starts the sessions")
        return self

    def config(self) -> ForgeConfig:
        kind: ForgeKind = "gitea" if self.kind == "forgejo" else self.kind
        app = GitHubApp(self.app.id.strip(), self.app.key_env) if self.app else None
        return ForgeConfig(kind, self.url or PUBLIC_FORGES[kind], token_env=self.token_env, app=app)
