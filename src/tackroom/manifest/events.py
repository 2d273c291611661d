"""The manifest's keys that tie a session to events: `hooks`, `notify` and `triggers`."""

from datetime import UTC, datetime
from typing import Annotated, Any, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from tackroom.core.config.notify import Occasion, Webhook, WebhookFormat, is_webhook_address
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.hooks import HookConfig, HookPoint
from tackroom.core.util.text import describe_errors
from tackroom.manifest.runtime import Variable
from tackroom.manifest.values import Duration, Name, NonBlank, Section, Strings, as_list, short_for


class HookKeys(Section):
    """A hook: a command that runs around a call, or before the agent stops."""

    run: NonBlank = Field(description="A command. It gets the event as JSON on stdin, and vetoes by failing.")
    tools: Strings = Field(default=["*"], description="The tools whose calls it is for.")
    timeout: Duration = Field(default=HookConfig("before_call", "").timeout, description="Taking longer is a veto.")


def _as_hooks(value: Any) -> Any:
    return list(map(short_for("run"), value if isinstance(value, list) else [value]))


_Hooks = Annotated[
    list[HookKeys], BeforeValidator(_as_hooks, json_schema_input_type=list[HookKeys | str] | HookKeys | str)
]


class HooksKeys(Section):
    """An agent's hooks, by the point at which they run."""

    before_call: _Hooks = Field(default=[], description="A veto denies the call.")
    after_call: _Hooks = Field(default=[], description="A veto withholds the result.")
    before_stop: _Hooks = Field(default=[], description="A veto sends the agent back to work.")

    def hooks(self) -> tuple[HookConfig, ...]:
        return tuple(
            HookConfig(point=point, name=keys.run, is_command=True, tools=tuple(keys.tools), timeout=keys.timeout)
            for point in get_args(HookPoint)
            for keys in getattr(self, point)
        )


def _address(url: str) -> str:
    if not is_webhook_address(url):
        raise ValueError(
            "give an address such as https://hooks.example.com/agents, or name an environment variable with url_env"
        )
    parts = urlsplit(url)
    if parts.username is not None or parts.hostname == "hooks.slack.com":
        raise ValueError(
            "this address is a secret, and would be journalled. Put it in an environment variable, named by url_env"
        )
    return url


def _variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("give the name of an environment variable, with no $, and never its value")
    return name


VariableName = Annotated[str, AfterValidator(_variable)]
_Occasions = Annotated[list[Occasion], BeforeValidator(as_list, json_schema_input_type=list[Occasion] | Occasion)]


class NotifyKeys(Section):
    """A webhook that is notified when a session waits or ends."""

    url: Annotated[str, AfterValidator(_address)] | None = Field(default=None, description="Where to post.")
    url_env: VariableName | None = Field(
        default=None, description="An environment variable that holds the address, if it is a secret."
    )
    format: WebhookFormat = Field(default="json", description="The form of the body.")
    when: _Occasions = Field(default=["waits", "ends"], description="What the session has done.")
    token_env: VariableName | None = Field(
        default=None, description="An environment variable that holds a bearer token."
    )

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give either url or url_env")
        if not self.when:
            raise ValueError("`when` is empty, so nothing would be sent. Give waits, ends or both")
        return self

    def webhook(self) -> Webhook:
        return Webhook(
            url=self.url, url_env=self.url_env, format=self.format, when=tuple(self.when), token_env=self.token_env
        )


def _as_webhooks(value: Any) -> Any:
    return list(map(short_for("url"), value if isinstance(value, list | tuple) else [value]))


Notify = Annotated[
    list[NotifyKeys], BeforeValidator(_as_webhooks, json_schema_input_type=list[NotifyKeys | str] | NotifyKeys | str)
]


def webhooks_from_program(given: Any) -> tuple[Webhook, ...]:
    """Validate the `notify=` argument of the Python API."""
    try:
        return tuple(keys.webhook() for keys in TypeAdapter[list[NotifyKeys]](Notify).validate_python(given))
    except ValidationError as error:
        raise UsageError(
            f"notify= takes the keys that it has in tackroom.yaml. {describe_errors(error.errors())}"
        ) from None


def _cron(text: str) -> str:
    from cronsim import CronSim, CronSimError

    try:
        if len(text.split()) != 5:
            raise CronSimError("It needs five fields")
        next(CronSim(text, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(
            f"'{text}' is no schedule. {str(error) or 'It never comes'}. Give minute, hour, day, month and weekday, "
            "in quotes, as in '30 6 * * mon-fri'"
        ) from None
    return text


def _zone(name: str) -> str:
    from zoneinfo import ZoneInfo, available_timezones

    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones())
        if not hint.endswith("?"):
            hint = "Write it like Europe/Berlin"
        raise ValueError(f"there is no time zone called '{name}'. {hint}") from None
    return name


class TriggerKeys(Section):
    """A cron schedule or a webhook that starts sessions on a server."""

    task: NonBlank = Field(description="The agent's task. A webhook's body follows it, as the input.")
    agent: str | None = Field(default=None, description="By default, the default agent.")
    service: Name = Field(description="The service account that starts it. It needs the operator role.")
    cron: Annotated[str, AfterValidator(_cron)] | None = Field(default=None, description="Such as '30 6 * * mon-fri'.")
    timezone: Annotated[str, AfterValidator(_zone)] = Field(default="UTC", description="Such as Europe/Berlin.")
    webhook: Variable | None = Field(default=None, description="The stored secret that its deliveries are signed with.")
    events: Strings = Field(default=[], description="Only these of a forge's events, such as issues or issues.opened.")

    @model_validator(mode="after")
    def _one_cause(self) -> Self:
        if (self.cron is None) == (self.webhook is None):
            raise ValueError("give either `cron` or `webhook`")
        if self.cron and self.events:
            raise ValueError("`events` goes with `webhook`, not with `cron`")
        return self
