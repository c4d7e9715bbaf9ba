"""KEDA's cron triggers, as `autoscale.schedules`."""

from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice, pairwise

from cronsim import CronSim
from pydantic import ValidationError

from poolkeeper.api.autoscale import Schedule
from poolkeeper.api.kinds import Json
from poolkeeper.cli.importers.fields import Field
from poolkeeper.cli.importers.keda.triggers import Trigger, count
from poolkeeper.cli.importers.manifests import MOST_SCHEDULES
from poolkeeper.plan.autoscale.schedules import mistake_in

# Enough for a year of daily windows.
_WINDOWS_COMPARED = 400


def schedules(triggers: list[Trigger], most: int) -> list[Json]:
    for trigger in triggers[MOST_SCHEDULES:]:
        trigger.field.refuse(f"autoscale has at most {MOST_SCHEDULES} schedules")
    return [_schedule(trigger.metadata, most) for trigger in triggers]


def _schedule(metadata: Field, most: int) -> Json:
    start, end = _expression(metadata["start"]), _expression(metadata["end"])
    metadata["desiredReplicas"].required()
    size = min(count(metadata["desiredReplicas"], 0), most)
    written = {"start": start, "end": end, "timeZone": metadata["timezone"].required(), "min": size}
    try:
        mistake = mistake_in(Schedule.model_validate(written))
    except ValidationError as error:
        mistake = error.errors()[0]["msg"]
    if mistake:
        metadata.refuse(f"autoscale.schedules would refuse it: {mistake}")
    if not _alternate(start, end):
        metadata.refuse(
            "start and end do not take turns, and KEDA is then active before every end, where a"
            " schedule is open after every start"
        )
    return written


def _expression(field: Field) -> str:
    parts = field.required().replace("?", "*").split()
    days = parts[2::2]
    if "*" not in days and any(part.startswith("*") for part in days):
        field.refuse("KEDA takes the day of the month or the weekday here, and a schedule both")
    return " ".join(parts)


@lru_cache(maxsize=1024)
def _alternate(start: str, end: str) -> bool:
    starts, ends = (
        list(islice(CronSim(expression, datetime(2024, 1, 1, tzinfo=UTC)), _WINDOWS_COMPARED))
        for expression in (start, end)
    )
    last = min(starts[-1], ends[-1])
    events = sorted([(at, "start") for at in starts] + [(at, "end") for at in ends])
    return all(
        at != next_at and kind != next_kind
        for (at, kind), (next_at, next_kind) in pairwise(events)
        if next_at <= last
    )
