"""The keys of `notify`."""

from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from tackroom.core.errors import UsageError
from tackroom.core.notify import Occasion, Webhook, WebhookFormat, is_webhook_address
from tackroom.core.validation import describe_errors
from tackroom.manifest.values import Section, as_list, short_for


def _address(url: str) -> str:
    if not is_webhook_address(url):
        raise ValueError("give an address such as https://hooks.example.com/agents, or name a variable with url_env")
    parts = urlsplit(url)
    if parts.username is not None or parts.hostname == "hooks.slack.com":
        raise ValueError("this address is a secret, and would be journalled. Put it in a variable, named by url_env")
    return url


def _variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("give the name of an environment variable, with no $, and never its value")
    return name


_Variable = Annotated[str, AfterValidator(_variable)]
_Occasions = Annotated[list[Occasion], BeforeValidator(as_list, json_schema_input_type=list[Occasion] | Occasion)]


class NotifyKeys(Section):
    url: Annotated[str, AfterValidator(_address)] | None = Field(default=None, description="Where to post.")
    url_env: _Variable | None = Field(default=None, description="A variable that holds the address, if it is a secret.")
    format: WebhookFormat = Field(default="json", description="The form of the body.")
    when: _Occasions = Field(default=["waits", "ends"], description="What the session has done.")
    token_env: _Variable | None = Field(default=None, description="A variable that holds a bearer token.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give either url or url_env")
        if not self.when:
            raise ValueError("`when` is empty, so nothing would be sent. Give waits, ends or both")
        return self

    def webhook(self) -> Webhook:
        return Webhook(self.url, self.url_env, self.format, tuple(self.when), self.token_env)


def _as_webhooks(value: Any) -> Any:
    return list(map(short_for("url"), value if isinstance(value, list | tuple) else [value]))


Notify = Annotated[
    list[NotifyKeys], BeforeValidator(_as_webhooks, json_schema_input_type=list[NotifyKeys | str] | NotifyKeys | str)
]


def webhooks_from_program(given: Any) -> tuple[Webhook, ...]:
    try:
        return tuple(keys.webhook() for keys in TypeAdapter[list[NotifyKeys]](Notify).validate_python(given))
    except ValidationError as error:
        raise UsageError(
            f"notify= takes the keys that it has in tackroom.yaml. {describe_errors(error.errors())}"
        ) from None
