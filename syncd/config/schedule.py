"""Builds the APScheduler trigger for `poll` or `schedule`."""

import re
from datetime import UTC, datetime
from typing import Any

from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger

from syncd.config.settings import PipelineSettings
from syncd.errors import ConfigError

_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_DAY_RANGE = re.compile(r"(?:\*|([0-7])(?:-([0-7]))?)(?:/([1-7]))?")
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}


def build_trigger(settings: PipelineSettings) -> Any:
    """Return the trigger for the pipeline's `schedule`, or else for its `poll` interval."""
    if settings.schedule is None:
        return IntervalTrigger(seconds=settings.poll, timezone=UTC)
    try:
        return build_cron_trigger(settings.schedule)
    except ValueError as error:
        raise ConfigError(
            f"the schedule {settings.schedule!r} is not valid: {error}",
            code="invalid-schedule",
            where=settings.name,
            hint="Specify minute, hour, day, month and weekday, in UTC, such as '30 2 * * 1-5'.",
        ) from None


def build_cron_trigger(expression: str) -> Any:
    """Parse `expression` as cron does, where 0 is Sunday and either day field may match."""
    fields = _MACROS.get(expression, expression).lower().split()
    if len(fields) != 5:
        raise ValueError(f"a cron expression requires five fields, but this one has {len(fields)}")
    minute, hour, day, month, weekday = fields
    days = [{"day": day}, {"day_of_week": _parse_weekdays(weekday)}]
    if day.startswith("*") or weekday.startswith("*"):
        days = [days[0] | days[1]]
    trigger = OrTrigger(
        [
            CronTrigger(minute=minute, hour=hour, month=month, timezone=UTC, **day_fields)
            for day_fields in days
        ]
    )
    if trigger.get_next_fire_time(None, datetime.now(UTC)) is None:
        raise ValueError("its day and month fields match no date")
    return trigger


def _parse_weekdays(field: str) -> str:
    for number, name in enumerate(_DAYS):
        field = field.replace(name, str(number))
    names = set()
    for part in field.split(","):
        match = _DAY_RANGE.fullmatch(part)
        if match is None:
            raise ValueError(f"weekday {part!r} is not 0 to 7, or sun to sat")
        first = int(match[1] or 0)
        last = int(match[2] or (first if match[1] and not match[3] else 7))
        if last < first and last != 0:
            raise ValueError(f"weekday range {part!r} has a start greater than its end")
        numbers = range(first, (7 if last < first else last) + 1, int(match[3] or 1))
        names |= {_DAYS[number % 7] for number in numbers}
    return ",".join(sorted(names))
