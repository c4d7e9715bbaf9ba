"""When a workflow needs a signal."""

from datetime import UTC, datetime

import pytest

from poolkeeper.activities.deduplication import Briefing
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.result import Batch, ObserveInput, PlanSummary

REF = PoolRef("test", "team", "crew")
APPLY = Batch("cluster/local", "apply_resources", "", "apply")
SCALE = Batch("cluster/local", "scale_deployments", "", "scale")
DRAIN = Batch("registry", "drain_workers", "", "drain")
STATUS = Batch("status", "write_status", "", "status")


@pytest.mark.parametrize(
    ("look", "observed", "planned", "is_news"),
    [
        ({}, [], [SCALE], True),
        ({}, [APPLY], [APPLY], False),
        ({}, [APPLY], [SCALE, STATUS], False),
        ({}, [APPLY], [APPLY, DRAIN], True),
        ({"running": ["cluster/local"]}, [], [SCALE], False),
        # A batch that rests brings no look for up to half a minute.
        ({"tried": ["apply"]}, [APPLY], [APPLY, SCALE], True),
        ({"tried": ["apply"]}, [APPLY], [APPLY, STATUS], True),
    ],
)
def test_only_what_it_will_not_come_across_is_news(look, observed, planned, is_news):
    briefing = Briefing()
    briefing.note_observation(ObserveInput(REF, **look), PlanSummary(observed))
    assert briefing.lacks(PlanSummary(planned)) is is_news


def test_one_signal_serves_until_it_is_acted_on_here_or_the_work_is_done_elsewhere():
    briefing = Briefing(signalled=True)
    assert not briefing.lacks(PlanSummary([DRAIN]))
    briefing.note_observation(ObserveInput(REF), PlanSummary())
    assert briefing.lacks(PlanSummary([DRAIN]))

    briefing.signalled = True
    assert briefing.lacks(PlanSummary(wake_at=datetime(2030, 1, 1, tzinfo=UTC)))
    briefing.note_plan(PlanSummary())
    assert briefing.lacks(PlanSummary([DRAIN]))
