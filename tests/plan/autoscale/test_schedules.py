from datetime import datetime

import pytest

from poolkeeper.api.autoscale import Autoscale
from poolkeeper.plan.autoscale.schedules import minimum_at
from support.model import Model


def window(start, end, size=5, zone="UTC"):
    return {"start": start, "end": end, "min": size, "timeZone": zone}


def at(text):
    return datetime.fromisoformat(f"2030-{text}Z")


NIGHT = [window("0 22 * * *", "0 6 * * *")]
OFFICE = [window("0 9 * * MON-FRI", "0 17 * * *", zone="Asia/Kolkata")]
OVERLAP = [window("0 8 * * *", "0 18 * * *"), window("0 12 * * *", "0 20 * * *", 9)]
# In 2030, Berlin skips 02:00 to 03:00 on 31 March, and repeats that hour on 27 October.
EARLY = [window("30 2 * * *", "0 4 * * *", zone="Europe/Berlin")]
LATE = [window("0 1 * * *", "30 2 * * *", zone="Europe/Berlin")]
DAY = [window("0 9 * * *", "0 17 * * *", zone="Europe/Berlin")]


@pytest.mark.parametrize(
    ("schedules", "now", "size", "change"),
    [
        (NIGHT, "01-01T21:59:59", 1, "01-01T22:00"),
        (NIGHT, "01-01T22:00:00", 5, "01-02T06:00"),
        (NIGHT, "01-02T00:00:00", 5, "01-02T06:00"),
        (NIGHT, "01-02T06:00:00", 1, "01-02T22:00"),
        (OFFICE, "01-04T03:30:00", 5, "01-04T11:30"),
        (OFFICE, "01-05T06:00:00", 1, "01-07T03:30"),
        (OVERLAP, "01-01T11:00:00", 5, "01-01T12:00"),
        (OVERLAP, "01-01T13:00:00", 9, "01-01T18:00"),
        (OVERLAP, "01-01T19:00:00", 9, "01-01T20:00"),
        (OVERLAP[::-1], "01-01T13:00:00", 9, "01-01T18:00"),
        (DAY, "03-30T17:00:00", 1, "03-31T07:00"),
        (DAY, "10-26T17:00:00", 1, "10-27T08:00"),
        # A time that is skipped occurs when the clock jumps.
        (EARLY, "03-31T00:59:00", 1, "03-31T01:00"),
        (EARLY, "03-31T01:00:00", 5, "03-31T02:00"),
        (LATE, "03-31T00:59:00", 5, "03-31T01:00"),
        (LATE, "03-31T01:00:00", 1, "03-31T23:00"),
        # A time that is repeated occurs only the first time.
        (EARLY, "10-27T00:29:00", 1, "10-27T00:30"),
        (EARLY, "10-27T00:45:00", 5, "10-27T03:00"),
        (EARLY, "10-27T01:15:00", 5, "10-27T03:00"),
        (LATE, "10-27T00:15:00", 5, "10-27T00:30"),
        (LATE, "10-27T01:15:00", 1, "10-28T00:00"),
    ],
)
def test_the_minimum_follows_from_the_time_alone(schedules, now, size, change):
    found = minimum_at(Autoscale.model_validate({"min": 1, "schedules": schedules}), at(now), 0)
    assert (found.size, found.timer.at) == (size, at(change))


def test_an_operator_that_starts_inside_a_window_raises_the_pool_until_the_window_ends():
    model = Model(autoscale={"spare": 0, "scaleDownAfter": "0s", "schedules": NIGHT})
    model.now = at("01-01T12:00:00")
    assert model.settle().alive() == [] and model.plan().wake_at == at("01-01T22:00")
    model.now = at("01-02T03:00:00")
    assert len(model.settle().alive()) == 5 and model.plan().wake_at == at("01-02T06:00")
    assert model.pool.status.autoscale.reason == "5 workers: the minimum of autoscale.schedules[0]"
    assert model.wait(hours=3).settle().alive() == []


@pytest.mark.parametrize(
    ("schedule", "mistake"),
    [
        (window("61 * * * *", "0 6 * * *"), "start '61 * * * *' is not a cron expression: bad min"),
        (window("0 6 * * *", "0 0 6 * * *"), "end '0 0 6 * * *' must have five fields"),
        (window("@daily", "0 6 * * *"), "start '@daily' must have five fields"),
        (window("0 0 30 2 *", "0 6 * * *"), "start '0 0 30 2 *'"),
        (window("*/0 * * * *", "0 6 * * *"), "start '*/0 * * * *'"),
        (window("² * * * *", "0 6 * * *"), "start '² * * * *'"),
        (window("0 6 * * *", "0  6 * * *"), "end is the same as start"),
        (window("0 1 * * *", "0 6 * * *", zone="Berlin"), "timeZone 'Berlin' is not an IANA zone"),
        (window("0 1 * * *", "0 6 * * *", zone="../etc"), "timeZone '../etc'"),
    ],
)
def test_an_invalid_schedule_is_named_and_neither_adds_nor_removes_workers(schedule, mistake):
    model = Model(replicas=3, autoscale={"schedules": [schedule], "scaleDownAfter": "0s"}).settle()
    assert f"spec.autoscale.schedules[0].{mistake}" in model.condition("Degraded").message
    assert len(model.alive()) == 3
