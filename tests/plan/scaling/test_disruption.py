from dataclasses import replace

import pytest

from poolkeeper.activities.cache.readers import read_node
from poolkeeper.api.kinds import DEPLOYMENT
from poolkeeper.plan import steps
from poolkeeper.plan.view import CORDON_TAINTS, UNSCHEDULABLE, Node, Unknown
from support.model import Model
from support.model.cluster import NODES
from support.pools import entry

PROTECTED = {"protectBusy": True}


def cordon(model, *nodes, **fields):
    model.local.cordoned |= {name: Node(name=name, uid=name, **fields) for name in nodes}


@pytest.mark.parametrize("lifecycle", ["Service", "OneShot"])
@pytest.mark.parametrize(
    ("rollout", "active", "pending"),
    [({}, 9, 3), ({"maxUnavailable": 2}, 7, 5), ({"maxSurge": 0, "maxUnavailable": 1}, 8, 1)],
)
def test_with_nowhere_to_run_a_cordon_takes_only_max_unavailable(
    lifecycle, rollout, active, pending
):
    model = Model(replicas=9, lifecycle=lifecycle, drain=PROTECTED, rollout=rollout).settle()
    cordon(model, *NODES)
    model.settle(start_pods=False)
    assert (model.pool.status.ready_replicas, len(model.alive())) == (active, active + pending)
    assert f"before draining {active} workers" in model.condition("Progressing").message

    del model.local.cordoned[NODES[0]]
    assert len(model.settle().alive()) == 9 and model.condition("Progressing").status == "False"
    assert {model.pod(name).node for name in model.alive()} == {NODES[0]}


def test_an_uncordon_removes_the_replacements_that_never_started():
    model = Model(replicas=4, drain=PROTECTED).settle()
    before = model.alive()
    cordon(model, *NODES)
    model.settle(start_pods=False).local.cordoned.clear()
    assert model.settle(start_pods=False).alive() == before


@pytest.mark.parametrize("registry", ["", "temporal"])
def test_a_requested_drain_waits_for_its_replacement(registry):
    model = Model(replicas=2, registry=registry).settle()
    asked, other = model.alive()
    model.set_pod(asked, drain_requested=True)
    assert len(model.settle(start_pods=False).alive()) == 3 and not model.pod(asked).drain_started
    assert (
        len(model.settle().alive()) == 2 and asked not in model.alive() and other in model.alive()
    )


def test_a_requested_drain_counts_towards_a_scale_down():
    model = Model(replicas=4).settle()
    oldest = model.alive()[-1]
    model.set_busy(oldest)
    model.set_pod(oldest, drain_requested=True)
    model.edit(replicas=3)
    assert [step.pod.name for step in model.plan().of(steps.MarkForRemoval)] == [oldest]


def test_a_cordon_and_a_rollout_share_one_surge():
    model = Model(replicas=8, drain=PROTECTED).settle()
    cordon(model, *NODES)
    model.deploy("v2").settle(start_pods=False)
    assert (len(model.alive()), model.pool.status.ready_replicas) == (10, 8)


@pytest.mark.parametrize(
    ("spec", "taints"),
    [
        ({}, None),
        ({"unschedulable": True}, {UNSCHEDULABLE}),
        ({"taints": [{"key": "gpu", "effect": "NoSchedule"}]}, None),
        ({"taints": [{"key": "karpenter.sh/disrupted", "effect": "PreferNoSchedule"}]}, None),
        *(
            ({"taints": [{"key": key, "effect": "NoSchedule"}]}, {key})
            for key in ("karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler")
        ),
    ],
)
def test_a_node_autoscalers_taint_counts_as_a_cordon(spec, taints):
    node = read_node({"metadata": {"name": "n", "uid": "n", "resourceVersion": "1"}, "spec": spec})
    assert (node and node.taints) == taints


@pytest.mark.parametrize(("tolerated", "moves"), [({UNSCHEDULABLE}, True), (CORDON_TAINTS, False)])
def test_a_pod_moves_unless_it_tolerates_its_nodes_taint(tolerated, moves):
    model = Model(drain=PROTECTED).settle()
    (name,) = model.alive()
    model.pods[name] = replace(model.pod(name), tolerated=frozenset(tolerated))
    cordon(model, model.pod(name).node, taints=frozenset({"karpenter.sh/disrupted"}))
    assert (model.settle().alive() != [name]) is moves


@pytest.mark.parametrize(
    ("own_revision", "revisions", "restores", "paused"),
    [(1, (1, 0), [], True), (1, (2, 1), [3], False), (3, (2, 3), [], False), (3, (3, 2), [], True)],
)
def test_an_edited_deployment_is_restored_and_resumed_until_it_has_rolled_back(
    own_revision, revisions, restores, paused
):
    """The first ReplicaSet has the pool's pod, and the second has none."""
    model = Model().settle()
    ((name, active),), deployments = model.local.replica_sets.items(), model.objects[DEPLOYMENT]
    deployments[name] = replace(deployments[name], own_revision=own_revision)
    empty = replace(active, uid="other", wanted=0, counted=0, revision=revisions[1])
    plan = model.plan(replica_sets={"a": replace(active, revision=revisions[0]), "b": empty})
    assert [step.revision for step in plan.of(steps.RestoreTemplate)] == restores
    assert [step.paused for step in plan.of(steps.Scale)] == [False] * (not paused)


def test_a_cordon_leaves_a_version_with_its_own_scaler_its_last_worker():
    scaler = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    resources = [entry("hpa", scaler | {"spec": {"scaleTargetRef": {}}}, scope="Version")]
    model = Model(registry="temporal", drain=PROTECTED, resources=resources).settle()
    before = model.alive()
    cordon(model, *NODES)
    assert model.settle(start_pods=False).alive() == before


def test_a_replacement_stays_while_the_nodes_are_being_read():
    model = Model(drain=PROTECTED).settle()
    cordon(model, *NODES)
    assert len(model.settle(start_pods=False).alive()) == 2
    assert model.plan(cordoned=Unknown()).steps == []
