"""Pending deletions are known by kind and name, and rows from release 0.1.0 by their sentence."""

import pytest

from poolkeeper.api.status import PendingDeletion
from poolkeeper.plan import steps
from support.model import START, Model


@pytest.mark.parametrize(
    ("target", "key"),
    [
        ("the workers that have ended in WorkerRegistry jobs", ("Workers", "jobs")),
        ("runner crew-1a2b-3c in WorkerRegistry ci", ("Runner", "crew-1a2b-3c")),
        ("the objects and pods in cluster east", ("Cluster", "east")),
        ("Temporal version v1.2", ("Version", "v1.2")),
    ],
)
def test_a_released_row_has_the_same_key_as_a_new_one(target, key):
    released = PendingDeletion(target=target, since=START)
    reworded = PendingDeletion(kind=key[0], name=key[1], target="other words", since=START)
    assert released.key == reworded.key == key


def test_a_released_row_keeps_its_start_and_costs_no_write():
    model = Model(remotes=["east"], placement={"clusters": [{"name": "east"}]}).settle()
    model.clusters["east"].reachable = False
    model.delete_pool()
    (row,) = model.settle().pool.status.pending_deletions
    assert (row.kind, row.name) == ("Cluster", "east")

    model.set_status(pending_deletions=[row.model_copy(update={"kind": None, "name": None})])
    result = model.wait(hours=1).plan()
    assert not result.of(steps.WriteStatus) and result.deletion_lanes().keys() == {"cluster/east"}
    model.clusters["east"].reachable = True
    assert model.settle().pool is None
