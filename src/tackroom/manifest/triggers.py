"""The keys of `triggers`: what starts a session on a server, with no person there."""

from datetime import UTC, datetime
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from tackroom.core.errors import did_you_mean
from tackroom.manifest.runtime import Variable
from tackroom.manifest.values import Line, Lines, Name, Section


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
        hint = hint if hint.endswith("?") else "Write it like Europe/Berlin"
        raise ValueError(f"there is no time zone called '{name}'. {hint}") from None
    return name


class TriggerKeys(Section):
    task: Line = Field(description="What the agent is told. A webhook's body follows it, as the input.")
    agent: str | None = Field(default=None, description="By default, the default agent.")
    service: Name = Field(description="The service account that starts it. It needs the operator role.")
    cron: Annotated[str, AfterValidator(_cron)] | None = Field(default=None, description="Such as '30 6 * * mon-fri'.")
    timezone: Annotated[str, AfterValidator(_zone)] = Field(default="UTC", description="Such as Europe/Berlin.")
    webhook: Variable | None = Field(default=None, description="The stored secret that its deliveries are signed with.")
    events: Lines = Field(default=[], description="For GitHub: only these events, such as issues or issues.opened.")

    @model_validator(mode="after")
    def _one_cause(self) -> Self:
        if (self.cron is None) == (self.webhook is None):
            raise ValueError("give either `cron` or `webhook`")
        if self.cron and self.events:
            raise ValueError("`events` goes with `webhook`, not with `cron`")
        return self
