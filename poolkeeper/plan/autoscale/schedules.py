"""A pool's minimum size at a given time, which `autoscale.schedules` may raise."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from poolkeeper.api.autoscale import Autoscale, Schedule
from poolkeeper.plan.result import Timer

# Cron counts in local time, which a clock change repeats. A search that starts this far from now,
# and compares in UTC, finds the right occurrence even within the repeated hours.
_LONGEST_CLOCK_CHANGE = timedelta(hours=2, minutes=1)
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Minimum:
    size: int
    source: str
    """What sets the minimum, in words for people."""
    timer: Timer = Timer(None, "")  # noqa: RUF009 (it is frozen)
    """When a window next opens or closes."""


def minimum_at(policy: Autoscale, now: datetime, present_size: int) -> Minimum:
    """An invalid schedule may be meant to be open, so it keeps workers, but it adds none."""
    minute, changes = now.replace(second=0, microsecond=0), []
    size, source = policy.min, "autoscale.min"
    for index, schedule in enumerate(policy.schedules):
        if mistake_in(schedule):
            least = min(schedule.min, present_size)
        else:
            is_open, change = _state(schedule, minute)
            least = schedule.min if is_open else 0
            changes += [change] if change else []
        if least > size:
            size, source = least, f"autoscale.schedules[{index}]"
    return Minimum(size, source, Timer(min(changes, default=None), "autoscale.schedules"))


@lru_cache(maxsize=1024)
def mistake_in(schedule: Schedule) -> str | None:
    """The field that is invalid, and why."""
    if schedule.time_zone not in _zones():
        return f"timeZone {schedule.time_zone!r} is not an IANA zone, such as Europe/Berlin"
    for field, expression in (("start", schedule.start), ("end", schedule.end)):
        if len(expression.split()) != 5:
            return f"{field} {expression!r} must have five fields, from the minute to the weekday"
        try:
            next(CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC)))
        except (CronSimError, ValueError) as error:
            return f"{field} {expression!r} is not a cron expression: {str(error).lower()}"
        except StopIteration:
            return f"{field} {expression!r} never occurs"
    if schedule.start.split() == schedule.end.split():
        return "end is the same as start, so the window never opens"
    return None


@lru_cache(maxsize=1024)
def _state(schedule: Schedule, now: datetime) -> tuple[bool, datetime | None]:
    """A window is open if it has started since it last ended. Also return when that may change."""
    zone = ZoneInfo(schedule.time_zone)
    is_open = _last(schedule.start, zone, now) > _last(schedule.end, zone, now)
    return is_open, _next(schedule.end if is_open else schedule.start, zone, now)


def _last(expression: str, zone: ZoneInfo, now: datetime) -> datetime:
    times = CronSim(expression, (now + _LONGEST_CLOCK_CHANGE).astimezone(zone), reverse=True)
    return next((at for local in times if (at := local.astimezone(UTC)) <= now), _LONG_AGO)


def _next(expression: str, zone: ZoneInfo, now: datetime) -> datetime | None:
    times = CronSim(expression, (now - _LONGEST_CLOCK_CHANGE).astimezone(zone))
    return next((at for local in times if (at := local.astimezone(UTC)) > now), None)


_zones = cache(available_timezones)
