"""When a replica takes a cluster for unreachable, and when it leaves the work to the others."""

import pytest

from poolkeeper.plan.clusters.outages import OutageState, needs_confirmation
from poolkeeper.plan.view import Unknown


@pytest.mark.parametrize(
    ("failing", "reported", "expected"),
    [
        # A character is a second. The replica reports (r), confirms (C) or stands by (s, S).
        ("xxxxx", " xxxx", "r..CC"),
        ("xxxx  ", " xxxx ", "r..CC."),
        ("    x", "  xxx", "....C"),
        ("xxx  ", " x   ", "r...."),
        ("xxxxxxxxx", " x     x ", "r...ssSss"),
        ("xxxxxxxxxx", " x     xxx", "r...ssSssC"),
        ("xxxxx x", " x     ", "r...s.r"),
        ("xxxxxxx", " xxx   ", "r..C..s"),
    ],
)
def test_only_a_report_that_stays_is_an_outage(failing, reported, expected):
    state, found = OutageState(), ""
    for now, (fails, report) in enumerate(zip(failing, reported, strict=True)):
        state = state.next(now, is_failing=fails == "x", is_reported=report == "x")
        reports = state.should_report(again_after=4)
        found += "C" if state.is_confirmed else ".rsS"[2 * state.stands_by + reports]
        assert not (state.is_confirmed and state.stands_by)
    assert found == expected


def test_a_mistake_in_the_configuration_needs_no_confirmation():
    assert needs_confirmation(Unknown("cannot watch pods"))
    assert needs_confirmation(Unknown("no answer", "ClusterUnreachable"))
    assert not any(map(needs_confirmation, (None, Unknown(), Unknown("no", "SecretNotFound"))))
