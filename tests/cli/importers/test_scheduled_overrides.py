from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolkeeper.api.autoscale import Autoscale
from poolkeeper.cli.importers.arc.scheduled_overrides import convert
from poolkeeper.cli.importers.fields import Field, FieldUsage
from poolkeeper.cli.manifests.documents import Document
from poolkeeper.plan.autoscale.schedules import minimum_at, mistake_in

HOUR, MONDAY = timedelta(hours=1), datetime(2024, 1, 1, tzinfo=UTC)


def override(start, end, frequency, size, **rule):
    times = {"startTime": f"{start}:00:00+09:00", "endTime": f"{end}:00:00+09:00"}
    return times | {"recurrenceRule": {"frequency": frequency, **rule}, "minReplicas": size}


@pytest.fixture
def imported(run, sample):
    def imported(*overrides):
        deployment, scaler = sample("runner-deployment.yaml")
        scaler["spec"] |= {"minReplicas": 2, "scheduledOverrides": [*overrides]}
        return run(deployment, scaler)

    return imported


@pytest.mark.parametrize(
    ("given", "least", "schedule"),
    [
        (("2021-05-01T08", "2021-05-01T18", "Daily", 5), 2, ("0 23 * * *", "0 9 * * *", 5)),
        (("2021-05-01T00", "2021-05-03T00", "Weekly", 0), 0, ("0 15 * * SUN", "0 15 * * FRI", 2)),
        (("2021-05-02T09", "2021-05-04T09", "Monthly", 5), 2, ("0 0 2 * *", "0 0 4 * *", 5)),
        (("2021-12-24T09", "2022-01-02T09", "Yearly", 1), 1, ("0 0 2 1 *", "0 0 24 12 *", 2)),
    ],
)
def test_a_repeated_override_becomes_a_schedule_in_utc(imported, given, least, schedule):
    autoscale = imported(override(*given)).pool["autoscale"]
    assert autoscale["min"] == least
    assert [tuple(each.values()) for each in autoscale["schedules"]] == [schedule]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (override("2021-05-01T08", "2021-05-01T18", None, 5), "for ever"),
        (override("2021-05-01T08", "2021-05-01T18", "Daily", 5, untilTime="2031"), "for ever"),
        (override("2021-05-01T08", "2021-05-03T18", "Daily", 5), "next repetition"),
        (override("2021-05-01T08", "2021-05-01T18", "Daily", 9), "at most maxReplicas"),
        (override("2021-05-27T09", "2021-06-02T09", "Monthly", 5), "length of the month"),
        (override("2021-05-31T09", "2021-05-31T18", "Monthly", 5), "length of the month"),
        (override("2021-02-20T09", "2021-03-02T09", "Yearly", 5), "length of the month"),
        (override("May", "June", "Yearly", 5), "with an offset"),
    ],
)
def test_any_other_override_is_left_out_with_its_cause(imported, given, cause):
    result = imported(given)
    assert result.pool["autoscale"]["min"] == 2 and "schedules" not in result.pool["autoscale"]
    assert result.says("dropped", "scheduledOverrides[0]", cause, "left out")


def test_a_dated_override_that_would_win_where_it_lost_is_left_out(imported):
    weekend = override("2021-05-01T00", "2021-05-03T00", "Weekly", 0)
    monthly = override("2021-05-02T09", "2021-05-04T09", "Monthly", 5)
    assert len(imported(monthly, weekend).pool["autoscale"]["schedules"]) == 2
    result = imported(weekend, monthly)
    assert len(result.pool["autoscale"]["schedules"]) == 1
    assert result.says("dropped", "scheduledOverrides[1]", "the first wins")


def test_an_override_that_has_not_begun_is_named(imported):
    result = imported(override("2999-05-01T08", "2999-05-01T18", "Daily", 5))
    assert result.says("warning", "startTime", "repeats from now on")


@st.composite
def windows(draw):
    period = draw(st.sampled_from([24, 168]))
    return draw(st.integers(0, 167)), draw(st.integers(1, period)), period, draw(st.integers(0, 4))


@given(st.lists(windows(), max_size=3))
@settings(max_examples=12, deadline=None)
def test_the_minimum_is_that_of_the_first_matching_override_at_every_hour(overrides):
    written = [
        {
            "startTime": (MONDAY + start * HOUR).isoformat(),
            "endTime": (MONDAY + (start + length) * HOUR).isoformat(),
            "recurrenceRule": {"frequency": "Daily" if period == 24 else "Weekly"},
            "minReplicas": size,
        }
        for start, length, period, size in overrides
    ]
    least, schedules = convert(Field(FieldUsage(Document({}, "", {}), ""), (), written), 2, 9)
    policy = Autoscale.model_validate({"min": least, "schedules": schedules})
    assert not any(map(mistake_in, policy.schedules))
    for hour in range(168, 2 * 168):
        matching = (size for at, length, period, size in overrides if (hour - at) % period < length)
        assert minimum_at(policy, MONDAY + hour * HOUR, 0).size == next(matching, 2), hour
