"""A HorizontalRunnerAutoscaler's `scheduledOverrides`, as a minimum and `autoscale.schedules`.

An override replaces the minimum, up or down, and the first that matches wins. A schedule only
raises the minimum, and the highest wins. Overrides repeat at a fixed offset from UTC.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby

from poolkeeper.api.kinds import Json
from poolkeeper.cli.importers.fields import Field, Unconvertible
from poolkeeper.cli.importers.manifests import MOST_SCHEDULES
from poolkeeper.cli.importers.notes import Level

_DAY, _WEEK = 24 * 60, 7 * 24 * 60
_MINUTES = {"Daily": _DAY, "Weekly": _WEEK}
_LONGEST_DAYS = {"Daily": 1, "Weekly": 7, "Monthly": 27, "Yearly": 364}
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")


@dataclass(frozen=True)
class _Override:
    field: Field
    frequency: str
    start: datetime
    end: datetime
    size: int


def convert(
    overrides: Field, least: int | str, most: int | str | None
) -> tuple[int | str, list[Json]]:
    """The pool's minimum and its schedules. An override that is left out gets a note."""
    if isinstance(least, str) or isinstance(most, str):
        overrides.drop("the bounds are variables; write autoscale.schedules by hand")
        return least, []
    read = [found for field in overrides if (found := _read(field, least, most))]
    if len(read) > MOST_SCHEDULES:
        overrides.note_dropped(f"autoscale has at most {MOST_SCHEDULES} schedules")
        return least, []
    if len(read) == 1 and read[0].frequency not in _MINUTES and read[0].size < least:
        start, end = _dated(read[0], read[0].end), _dated(read[0], read[0].start)
        lowest, schedules = read[0].size, [_schedule(start, end, least)]
    else:
        lowest, schedules = _weekly([o for o in read if o.frequency in _MINUTES], least)
        schedules += _by_date(read, least)
    if len(schedules) > MOST_SCHEDULES:
        overrides.note_dropped(f"they would need more than {MOST_SCHEDULES} schedules")
        return least, []
    if lowest != least:
        overrides.warn(
            f"a schedule can only raise the minimum, so autoscale.min is {lowest}, and schedules"
            " cover the other times"
        )
    return lowest, schedules


def _read(field: Field, least: int, most: int | None) -> _Override | None:
    try:
        rule = field["recurrenceRule"]
        start, end = _time(field["startTime"]), _time(field["endTime"])
        frequency, size = rule["frequency"].text(), field["minReplicas"].number()
        if frequency not in _LONGEST_DAYS or rule["untilTime"].take():
            rule.refuse("a schedule repeats daily, weekly, monthly or yearly, and for ever")
        if not timedelta() < end - start <= timedelta(days=_LONGEST_DAYS[frequency]):
            field["endTime"].refuse("must be after startTime, and before its next repetition")
        if isinstance(size, str) or (size and most is not None and size > most):
            field["minReplicas"].refuse("must be a number, and at most maxReplicas")
        override = _Override(field, frequency, start, end, least if size is None else size)
        if frequency not in _MINUTES and not _has_fixed_dates(override):
            field.refuse("its dates move with the length of the month, and a schedule's do not")
    except Unconvertible as error:
        field.take()
        field.usage.notes.append(error.note.softened(Level.DROPPED, "so this override is left out"))
        return None
    if start > datetime.now(UTC):
        field["startTime"].warn("is in the future, but the schedule repeats from now on")
    return override


def _time(field: Field) -> datetime:
    time = None
    with suppress(ValueError):
        time = datetime.fromisoformat(field.required())
    if not (time and time.tzinfo and 1970 <= time.year < 9000):
        field.refuse("must be a time with an offset, such as 2030-01-05T08:00:00+01:00")
    # Users write 23:59:59 for the end of a day, and cron has no seconds.
    return (time.astimezone(UTC) + timedelta(seconds=30)).replace(second=0, microsecond=0)


def _has_fixed_dates(override: _Override) -> bool:
    """Each repetition lasts as long as the first, whatever the length of its month."""
    months = range(1, 13) if override.frequency == "Monthly" else [override.start.month]
    try:
        starts = [
            override.start.replace(year=y, month=m) for y in range(2023, 2026) for m in months
        ]
    except ValueError:
        return False
    return len({_dated(override, at + (override.end - override.start)) for at in starts}) == 1


def _dated(override: _Override, at: datetime) -> str:
    return f"{at.minute} {at.hour} {at.day} {at.month if override.frequency == 'Yearly' else '*'} *"


def _by_date(overrides: list[_Override], least: int) -> Iterator[Json]:
    """A monthly or yearly override may overlap any other, so the first must also be the highest."""
    for index, override in enumerate(overrides):
        if override.frequency in _MINUTES:
            continue
        before, after = ([o.size for o in part] for part in (overrides[:index], overrides[index:]))
        if max(least, *after) == override.size <= min(before, default=override.size):
            start, end = _dated(override, override.start), _dated(override, override.end)
            yield _schedule(start, end, override.size)
        else:
            override.field.note_dropped(
                "where overrides overlap the first wins, and among schedules the highest, so this"
                " override is left out"
            )


def _weekly(overrides: list[_Override], least: int) -> tuple[int, list[Json]]:
    """Work out the minimum for each minute of the week, and write a schedule for each stretch."""
    week = [least] * _WEEK
    for override in reversed(overrides):
        start, period = override.start, _MINUTES[override.frequency]
        first = start.weekday() * _DAY + start.hour * 60 + start.minute
        for opens in range(first, first + _WEEK, period):
            for minute in range((override.end - start) // timedelta(minutes=1)):
                week[(opens + minute) % _WEEK] = override.size
    lowest = min(week)
    # No stretch above the lowest size crosses the minute from which the week is read.
    origin = week.index(lowest)
    starts: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    for size, stretch in groupby(range(origin, origin + _WEEK), lambda at: week[at % _WEEK]):
        if size > lowest:
            minutes = list(stretch)
            starts[minutes[0] % _DAY, len(minutes), size].append(minutes[0])
    return lowest, [
        _schedule(_on_weekdays(opens), _on_weekdays([at + length for at in opens]), size)
        for (_, length, size), opens in starts.items()
    ]


def _on_weekdays(minutes: list[int]) -> str:
    days = [_WEEKDAYS[day] for day in sorted(at % _WEEK // _DAY for at in minutes)]
    hour, minute = divmod(minutes[0] % _DAY, 60)
    return f"{minute} {hour} * * {'*' if len(days) == len(_WEEKDAYS) else ','.join(days)}"


def _schedule(start: str, end: str, size: int) -> Json:
    return {"start": start, "end": end, "min": size}
