"""The times at which a cron trigger is due."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from tackroom.manifest.events import TriggerKeys


def times_until(trigger: TriggerKeys, now: float) -> Iterator[float]:
    """Newest first."""
    assert trigger.cron
    # It gives times before the one that it is given, which it reads in whole seconds.
    after = datetime.fromtimestamp(int(now) + 1, ZoneInfo(trigger.timezone))
    return (moment.timestamp() for moment in CronSim(trigger.cron, after, reverse=True))


def last_due(trigger: TriggerKeys, now: float) -> float:
    return next(times_until(trigger, now), 0.0)


def next_due(trigger: TriggerKeys, now: float) -> float | None:
    assert trigger.cron
    times = CronSim(trigger.cron, datetime.fromtimestamp(now, ZoneInfo(trigger.timezone)))
    # In the hour that the clocks repeat, it can give a time of the first round, which has passed.
    return next((moment.timestamp() for moment in times if moment.timestamp() > now), None)
