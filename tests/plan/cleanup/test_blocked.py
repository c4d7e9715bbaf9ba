from dataclasses import replace

from poolkeeper.api.kinds import CONFIG_MAP
from poolkeeper.plan import steps
from support.model import Model
from support.pools import entry


def test_a_deletion_that_a_finalizer_holds_up_is_named_and_counts_no_workers():
    placement = {"clusters": [{"name": "east"}]}
    model = Model(replicas=2, remotes=["east"], placement=placement, resources=[entry()]).settle()
    east = model.clusters["east"]
    held = {"terminating": True, "deleted_at": model.now, "held_by": ("example.com/hold",)}
    east.objects[CONFIG_MAP]["crew-settings"] = replace(
        east.objects[CONFIG_MAP]["crew-settings"], **held
    )
    east.owners.pop(east.objects[CONFIG_MAP]["crew-settings"].uid)
    model.delete_pool()

    saying = "ConfigMap crew-settings in cluster east waits for the finalizer example.com/hold"
    status = model.settle().pool.status
    assert saying in model.condition("Progressing").message
    assert [row.ready_replicas for row in (status, *status.clusters)] == [0, 0, 0]
    assert (status.replicas, status.draining_replicas, status.versions) == (0, 0, [])
    degraded = model.wait(seconds=30).settle().condition("Degraded")
    assert degraded.reason == "DeletionBlocked" and saying in degraded.message
    assert model.plan().of(steps.Prune) == []

    del east.objects[CONFIG_MAP]["crew-settings"]
    assert model.settle().pool is None


def test_a_one_shot_pod_that_never_stops_is_named():
    model = Model(lifecycle="OneShot").settle()
    (name,) = model.alive()
    model.end_pod(name)
    model.delete_pool()
    (problem,) = model.wait(minutes=1).plan().problems
    assert problem.reason == "DeletionBlocked" and f"pod {name} on node node-" in problem.message
