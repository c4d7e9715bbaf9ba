"""How `poolkeeper doctor` judges a pool's status as time passes."""

from datetime import UTC, datetime, timedelta

import pytest

from poolkeeper.api import keys
from poolkeeper.api.model import timestamp
from poolkeeper.cli.doctor.pools import check_pool
from support.pools import template

START = datetime(2030, 1, 1, tzinfo=UTC)
THEN = timestamp(START)
DELETED = {"deletionTimestamp": THEN, "finalizers": [keys.FINALIZER]}
PENDING = [{"target": "worker w", "since": THEN, "lastError": "connection refused"}]


def pool(type_="Ready", reason="WorkersActive", metadata=None, **status):
    named = {"namespace": "jobs", "name": "crew", "uid": "u", "resourceVersion": "1"}
    condition = {"type": type_, "status": "True", "reason": reason, "lastTransitionTime": THEN}
    return {
        "metadata": named | {"generation": 1, "creationTimestamp": THEN} | (metadata or {}),
        "spec": {"template": template()},
        "status": {"observedGeneration": 1, "conditions": [condition], **status},
    }


@pytest.mark.parametrize(
    ("obj", "at_first", "later", "saying"),
    [
        (pool(), None, None, ""),
        (pool("Progressing", "Paused"), None, None, ""),
        (pool("Progressing", "WaitingForPods"), None, "failed", "status crew -n jobs"),
        (pool("Progressing", "WaitingForBusyWorkers"), None, "warning", "drain.timeout"),
        (pool("Progressing", "Deleting", DELETED), None, "warning", "status crew -n jobs"),
        (pool("Stalled", "TemporalUnreachable"), "failed", "failed", "operator's Temporal"),
        (pool("Degraded", "NeverHeardOf"), "failed", "failed", "NeverHeardOf"),
        (pool(observedGeneration=0), "warning", "failed", "latest spec"),
        (pool(metadata=DELETED | {"generation": 2}), "warning", "failed", "remove-finalizers"),
        (pool(metadata=DELETED | {"finalizers": ["a.io/b"]}), None, "failed", "finalizers a.io/b"),
        (pool(pendingDeletions=PENDING), None, "failed", "connection refused"),
    ],
)
def test_a_pool_is_stuck_when_it_has_waited_too_long(obj, at_first, later, saying):
    stuck_after = timedelta(minutes=10)
    first, last = (check_pool(obj, START + age, stuck_after) for age in (timedelta(), stuck_after))
    assert (first and first.result, last and last.result) == (at_first, later)
    assert last is None or saying in f"{last.message} {last.fix}"
