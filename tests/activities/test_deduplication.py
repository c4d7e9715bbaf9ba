"""When a workflow needs a signal."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from poolkeeper.activities.deduplication import SignalDeduplicator, WorkflowState
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.payloads import Batch, ObserveInput, PlanSummary

REF = PoolRef("test", "team", "crew")
APPLY = Batch("cluster/local", "apply_resources", "", "apply")
SCALE = Batch("cluster/local", "scale_deployments", "", "scale")
DRAIN = Batch("registry", "drain_workers", "", "drain")
STATUS = Batch("status", "write_status", "", "status")


@pytest.mark.parametrize(
    ("lanes", "observed", "planned", "needs_signal"),
    [
        ({}, [], [SCALE], True),
        ({}, [APPLY], [APPLY], False),
        ({}, [APPLY], [SCALE, STATUS], False),
        ({}, [APPLY], [APPLY, DRAIN], True),
        ({}, [APPLY, STATUS], [APPLY, replace(STATUS, is_urgent=True, fingerprint="new")], True),
        ({}, [APPLY], [APPLY, replace(STATUS, is_urgent=True)], True),
        ({"running": ["cluster/local"]}, [], [SCALE], False),
        # A batch that is backing off causes no observation for up to half a minute.
        ({"tried": ["apply"]}, [APPLY], [APPLY, SCALE], True),
        ({"tried": ["apply"]}, [APPLY], [APPLY, STATUS], True),
    ],
)
async def test_only_work_that_the_workflow_will_not_observe_needs_a_signal(
    lanes, observed, planned, needs_signal
):
    deduplicator = SignalDeduplicator()
    deduplicator.note_observation(ObserveInput(REF, **lanes), PlanSummary(observed))
    assert deduplicator.get(REF).needs_signal(PlanSummary(planned)) is needs_signal


async def test_one_signal_is_enough_until_the_workflow_observes():
    deduplicator = SignalDeduplicator()
    state = deduplicator.workflows[REF] = WorkflowState(signal_pending=True)
    assert not state.needs_signal(PlanSummary([DRAIN]))
    deduplicator.note_observation(ObserveInput(REF), PlanSummary())
    assert state.needs_signal(PlanSummary([DRAIN]))


def test_a_pending_signal_is_forgotten_once_another_replica_has_done_the_work():
    state = WorkflowState(signal_pending=True)
    state.note_plan(PlanSummary())
    assert state.needs_signal(PlanSummary([DRAIN]))


def test_a_new_deadline_needs_a_signal_and_a_known_one_does_not():
    state, deadline = WorkflowState(signal_pending=True), datetime(2030, 1, 1, tzinfo=UTC)
    assert state.needs_signal(PlanSummary(wake_at=deadline))
    state.note_plan(PlanSummary(wake_at=deadline))
    assert not state.needs_signal(PlanSummary(wake_at=deadline))


def test_a_deadline_that_moves_later_needs_no_signal():
    early, late = (PlanSummary(wake_at=datetime(year, 1, 1, tzinfo=UTC)) for year in (2130, 2131))
    assert not WorkflowState(early).needs_signal(late)
    assert WorkflowState(late).needs_signal(early)


async def test_an_activity_covers_what_it_shares_or_watches():
    deduplicator = SignalDeduplicator()
    deduplicator.note_observation(ObserveInput(REF), PlanSummary([SCALE]))
    state = deduplicator.get(REF)
    with deduplicator.covering(REF, frozenset({"registry"})):
        assert not state.needs_signal(PlanSummary([DRAIN]))
    with deduplicator.watching(REF) as changed:
        deduplicator.note_change(REF)
        assert changed.is_set() and not state.needs_signal(PlanSummary([DRAIN]))
    assert state.needs_signal(PlanSummary([DRAIN]))


@pytest.mark.parametrize(("running", "needs_signal"), [([], False), (["cluster/east"], True)])
async def test_a_run_that_is_about_to_continue_as_new_gets_no_signal(running, needs_signal):
    deduplicator, request = SignalDeduplicator(), ObserveInput(REF, running=running, is_last=True)
    deduplicator.note_observation(request, PlanSummary([SCALE, STATUS]))
    assert deduplicator.get(REF).needs_signal(PlanSummary([DRAIN])) is needs_signal


async def test_a_workflow_is_idle_once_it_observes_nothing_to_start():
    deduplicator, idle = SignalDeduplicator(), []
    deduplicator.on_idle = idle.append
    deduplicator.note_observation(ObserveInput(REF), PlanSummary([APPLY]))
    assert idle == []
    deduplicator.note_observation(ObserveInput(REF), PlanSummary())
    assert idle == [REF]
