from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from poolkeeper.plan import steps
from poolkeeper.plan.routing import RoutedVersion, RoutingState, VersionState
from support.model import Model


def displaced(**spec):
    model = Model(registry="temporal", **spec).settle()
    model.registry.start_workflow()
    return model.deploy("v2").settle()


def test_both_delays_count_from_the_time_drained():
    model = displaced().wait(days=30).settle()
    assert model.states()["v1"] == "Draining"
    model.registry.pinned.clear()
    model.settle()

    seen = []
    for minutes in (59, 1, 23 * 60 - 1, 1):
        model.wait(minutes=minutes).settle()
        seen.append((model.states().get("v1"), model.sizes().get("v1")))
    assert seen == [("Drained", 1), ("Stopped", None), ("Stopped", None), (None, None)]
    assert list(model.registry.state.versions) == ["v2"]


def test_drain_timeout_ends_the_wait_for_pinned_workflows():
    model = displaced(drain={"timeout": "2h"})
    assert "v1" in model.wait(minutes=119).settle().states()
    assert "v1" not in model.wait(minutes=1).settle().states()


def test_work_pinned_to_a_drained_version_gets_a_whole_timeout():
    model = displaced(drain={"timeout": "30m"})
    model.registry.pinned.clear()
    model.settle().wait(minutes=40).settle()
    again = replace(model.registry.state.versions["v1"], pinned=True)
    model.registry.state = replace(
        model.registry.state, versions=model.registry.state.versions | {"v1": again}
    )
    assert model.settle().wait(minutes=29).settle().states()["v1"] == "Draining"


def test_a_pod_stuck_terminating_does_not_hold_a_deletion_for_ever():
    model = Model(registry="temporal").settle()
    stuck = replace(*model.pods.values(), name="stuck", uid="stuck", deletion_timestamp=model.now)
    run_node = model.run_node
    model.run_node = lambda start: (run_node(start), model.pods.update(stuck=stuck))
    model.registry.silent.add("v1")
    model.delete_pool()
    assert model.settle().pool is None


def test_no_version_moves_on_while_the_router_is_silent():
    model = displaced()
    model.registry.pinned.clear()
    model.settle().registry.reachable = False
    assert model.wait(days=9).settle().sizes() == {"v1": 1, "v2": 1}


def test_a_router_that_lost_its_data_costs_no_version_its_pods_at_once():
    model = displaced(sunset={"scaleDownAfter": "0s", "deleteAfter": "0s"})
    model.registry.state, model.registry.pinned = (
        RoutingState(model.registry.state.connection),
        set(),
    )
    assert model.settle().registry.state.current == "v2"
    assert model.sizes() == {"v1": 1, "v2": 1}
    assert model.wait(minutes=11).settle().sizes() == {"v2": 1}


def test_another_manager_stops_the_deletion_of_a_record_and_it_stays_pending():
    model = displaced(sunset={"scaleDownAfter": "0s", "deleteAfter": "0s"})
    model.registry.state, model.registry.pinned = (
        replace(model.registry.state, manager="someone"),
        set(),
    )
    assert model.settle().pool.status.pending_deletions_total == 1
    assert model.condition("Degraded").reason == "ManagedByOther"


MOVES = [*["turn"] * 6, *["tick"] * 3, "settle", "deploy", "deploy", "work", "work", "finish"]
MOVES += ["wait", "outage", "promote", "abort", "break", "scale"]
ROLLOUTS = [
    {},
    {"gate": {"workflowType": "Check"}, "onFailure": "Rollback"},
    {"strategy": "Progressive", "steps": [{"percent": 10, "pause": "1m"}, {"percent": 60}]},
    {"strategy": "Manual"},
]


def move(model, what, n):
    version = f"v{n % 3}"
    actions = {
        "turn": lambda: model.run_batch(n),
        "tick": lambda: (model.run_controllers(), model.run_node(n > 1)),
        "settle": model.settle,
        "deploy": lambda: model.deploy(version),
        "work": model.registry.start_workflow,
        "finish": lambda: model.registry.pinned.discard(version),
        "wait": lambda: model.wait(minutes=4**n),
        "outage": lambda: setattr(model.registry, "reachable", n > 2),
        "promote": lambda: model.request(promote=version, abort=None),
        "abort": lambda: model.request(abort=version, promote=None),
        "break": lambda: model.registry.failing.add(version),
        "scale": lambda: model.edit(replicas=1 + n % 3),
    }
    actions[what]()


@given(
    st.sampled_from(ROLLOUTS),
    st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 7)), min_size=25, max_size=70),
    st.booleans(),
)
@settings(max_examples=80)
def test_no_pinned_work_is_stranded_and_in_the_end_nothing_is_left_over(rollout, history, delete):
    model = Model(registry="temporal", rollout=rollout).settle()
    theirs = {"theirs": RoutedVersion(VersionState.DRAINED, True, drained_at=model.now)}
    model.registry.state = replace(
        model.registry.state, versions=model.registry.state.versions | theirs
    )
    for what, n in history:
        move(model, what, n)

    model.registry.reachable = True
    if delete:
        model.delete_pool()
    else:
        model.deploy("last").request(promote="last")
    model.settle().wait(days=2).settle()
    assert model.registry.stranded == [] and model.registry.pinned <= model.sizes().keys()

    model.registry.pinned.clear()
    model.settle().wait(days=2).settle()
    assert model.plan().of(steps.Step) == [] and model.plan().wake_at is None
    assert set(model.registry.state.versions) == {"theirs"} | (set() if delete else {"last"})
    if delete:
        assert model.plan().finished and not (model.pods or model.registry.state.manager)
    else:
        assert model.states() == {"last": "Current"}
