"""Any sequence of edits and failures keeps the promises, converges, and then stays quiet.

For a longer search with new seeds: `STATE_MACHINE_RUNS=5000 make quick ARGS="-k state_machine"`.
"""

import os
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from poolkeeper.api.kinds import CONFIG_MAP, CONTROLLER_REVISION, DEPLOYMENT
from poolkeeper.api.names import LOCAL
from poolkeeper.api.status import PoolStatus
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.cleanup.abandon import request_for
from poolkeeper.plan.clusters.placement import divide
from poolkeeper.plan.view import Object, Stage, Unknown
from support.model.cluster import NODES
from support.model.promises import WatchedModel
from support.model.world import REF
from support.pools import entry, template

RUNS = os.environ.get("STATE_MACHINE_RUNS")
pytestmark = [pytest.mark.timeout(0)] if RUNS else []

REMOTES = ("east", "west")
KINDS = [(registry, life) for registry in ("", "redis") for life in ("Service", "OneShot")]
PLACEMENTS = [
    {LOCAL: 1},
    {LOCAL: 1, "east": 1},
    {"east": 2, "west": 1},
    {"east": 1, LOCAL: 0},
    {"west": 1},
]
STEPS = [{"percent": 20, "pause": "10s"}, {"percent": 70}]


def placement(weights, after):
    clusters = [{"name": name, "weight": weight} for name, weight in weights.items()]
    return {"clusters": clusters, "failoverAfter": after}


def one_of(*values):
    return st.sampled_from(values)


FIELDS = {
    "replicas": one_of(3, 0, 1, 2, 5),
    "template": one_of("v1", "v2", "v3").map(template),
    "resources": one_of([entry()], [], [entry(), entry("each", scope="Version")]),
    "drain": one_of({}, {"protectBusy": True}, {"protectBusy": False}, {"timeout": "1m"}),
    "rollout": one_of(
        {}, {"maxSurge": 0, "maxUnavailable": 1}, {"strategy": "Progressive", "steps": STEPS}
    ),
    "autoscale": one_of(None, None, {"max": 4, "spare": 2}, {"min": 1, "max": 3}),
    "placement": st.builds(placement, st.sampled_from(PLACEMENTS), one_of(None, "30s")),
}
edits = st.one_of(*(st.fixed_dictionaries({key: values}) for key, values in FIELDS.items()))
picks = st.integers(0, 7)
# Most moves are followed by some of the operator's turns, so that few sequences are wasted.
turns = st.lists(picks, max_size=4)
with_a_pool = precondition(lambda machine: machine.model.pool)


class Pools(RuleBasedStateMachine):
    @initialize(
        kind=one_of(*KINDS, ("github", "OneShot"), ("github", "OneShot")),
        spec=st.fixed_dictionaries(FIELDS),
        settled=one_of(True, True, False),
    )
    def create(self, kind, spec, settled):
        self.model = WatchedModel(registry=kind[0], lifecycle=kind[1], remotes=REMOTES, **spec)
        self.spec, self.statuses = self.model.pool.spec, []
        if settled:
            self.model.settle()
            self.model.set_busy(*self.model.alive()[::2])

    # The operator and Kubernetes.

    @rule(turns=turns)
    def operate(self, turns):
        for choice in turns:
            self.model.take_turn(choice, only=1 if choice > 5 else None)
            if choice % 2:
                self.model.run_controllers()
                self.model.run_node()

    @rule(start_pods=one_of(True, True, False))
    def settle(self, start_pods):
        self.model.settle(start_pods=start_pods)
        self.check_that_debts_are_shown()
        if pool := self.model.pool:
            self.statuses.append((pool.uid, pool.status))

    @rule(n=picks)
    def a_batch_fails(self, n):
        if batch := pick(self.model.batches(), n):
            self.model.fail(batch[0])

    @rule(seconds=one_of(5, 40, 90, 700), turns=turns)
    def time_passes(self, seconds, turns):
        self.model.wait(seconds=seconds).registry.catch_up()
        self.operate(turns)

    # Users.

    @with_a_pool
    @rule(change=edits, turns=turns)
    def edit(self, change, turns):
        self.model.edit(**change)
        self.spec = self.model.pool.spec
        self.operate(turns)

    @rule(how=one_of("delete", "delete", "orphan", "strip", "force"), turns=turns)
    def delete_or_recreate(self, how, turns):
        model = self.model
        if model.pool is None:
            # The claims went with the old records, so adopted workers count as idle.
            model.excused |= model.registry.jobs - model.registry.registered
            model.create_pool(self.spec, f"pool-{next(model.ids)}")
        else:
            if how != "strip":
                model.delete_pool(orphan=how == "orphan")
            if model.pool and how in ("strip", "force"):
                model.set_finalizers(*{"orphan"} & set(model.pool.finalizers))
        self.operate(turns)

    @with_a_pool
    @rule(turns=turns)
    def abandon(self, turns):
        model = self.model
        lost = [f"cluster/{name}" for name in REMOTES if not model.clusters[name].reachable]
        lost += [] if model.registry.reachable else [f"registry/{model.registry.name}"]
        model.request(abandon=",".join(request_for(model.pool, target) or "" for target in lost))
        self.operate(turns)

    @rule(cluster=one_of(LOCAL, *REMOTES), n=picks, edited=st.booleans(), turns=turns)
    def meddle_with_an_object(self, cluster, n, edited, turns):
        model, cluster = self.model, self.model.clusters[cluster]
        # Deleting the anchor is the way to remove orphans, and not a fault.
        others = [(kind, found) for kind, found in cluster.everything() if found.name != REF.parent]
        if chosen := pick(others, n):
            kind, found = chosen
            cluster.objects[kind][found.name] = replace(found, fields="edited")
            if not edited:
                del cluster.objects[kind][found.name]
                model.excused |= set(cluster.pods) if kind == DEPLOYMENT else set()
                model.run_controllers()
        self.operate(turns)

    @rule(cluster=one_of(LOCAL, "east"), node=one_of(*NODES[:2]), turns=turns)
    def cordon_or_uncordon(self, cluster, node, turns):
        cordoned = self.model.clusters[cluster].cordoned
        if not cordoned.pop(node, None):
            cordoned[node] = Object(name=node, uid=node)
        self.operate(turns)

    # Schedulers and pods.

    @rule(n=picks, turns=turns)
    def jobs_start(self, n, turns):
        self.model.wait(seconds=2).set_busy(*sorted(self.model.registry.registered)[n % 3 :: 2])
        self.operate(turns)

    @rule(n=picks, turns=turns)
    def a_job_ends(self, n, turns):
        if name := pick(sorted(self.model.registry.jobs), n):
            self.end_job(name)
        self.operate(turns)

    @rule(what=one_of("crash", "evict", "flap", "drain"), n=picks, turns=turns)
    def befall_a_pod(self, what, n, turns):
        model = self.model.wait(seconds=2)
        # Between a lowering and its effect, only the admission guard protects against these.
        model.run_controllers()
        name = pick([name for name in model.alive() if model.pod(name).stage >= Stage.UNREADY], n)
        match name and what:
            case "crash":
                model.exit(name, "exited with code 1")
            case "evict":
                model.end_pod(name)
                model.home(name).set_shot(name, evicted=self.spec.is_one_shot)
            case "flap":
                model.set_pod(name, stage=Stage.UNREADY if model.pod(name).ready else Stage.READY)
            case "drain":
                model.set_pod(name, drain_requested=True)
        self.operate(turns)

    # Faults.

    @rule(name=one_of(*REMOTES, "registry"), turns=turns)
    def go_away_or_come_back(self, name, turns):
        place = self.model.clusters.get(name, self.model.registry)
        place.reachable = not place.reachable
        self.operate(turns)

    @rule(
        what=one_of(
            *("pool", "records", "pods", "replica_sets", "registries", "worker_clusters"),
            *(CONFIG_MAP, DEPLOYMENT, CONTROLLER_REVISION),
        ),
        cause=one_of("", "it fails"),
    )
    def operate_without_an_input(self, what, cause):
        model, unknown = self.model, Unknown(cause)
        for choice in range(4):
            objects = {"objects": model.objects | {what: unknown}}
            model.unknown = {what: unknown} if isinstance(what, str) else objects
            model.take_turn(choice)
            model.run_controllers()
        model.unknown = {}

    @with_a_pool
    @rule(n=picks, turns=turns)
    def lose_or_restore_the_status(self, n, turns):
        pool = self.model.pool
        earlier = [status for uid, status in self.statuses if uid == pool.uid]
        self.model.pool = replace(pool, status=pick([PoolStatus(), *earlier], n))
        self.operate(turns)

    # The promises. Those about single steps are in `WatchedModel`.

    @invariant()
    def no_work_is_killed_and_no_worker_has_a_second_life(self):
        self.model.check()
        if self.spec.is_one_shot:
            assert max(self.model.registry.jobs_taken.values(), default=0) <= 1

    def check_that_debts_are_shown(self):
        model, pool = self.model, self.model.pool
        if pool is None or not model.registry.reachable or model.leaves_pods_running:
            return
        shown = " ".join(deletion.target for deletion in pool.status.pending_deletions)
        for name in REMOTES:
            cluster, unwanted = model.clusters[name], name not in pool.spec.weights
            if unwanted and cluster.everything() and not cluster.reachable:
                assert name in shown or f"cluster/{name}" in model.given_up

    def teardown(self):
        if not hasattr(self, "model"):
            return
        model = self.model
        self.let_the_faults_stop()
        model.check()
        result = model.wait(days=1).plan()
        assert (result.steps, result.deferred_steps, result.wake_at) == ([], [], None), (
            "quiet at rest"
        )
        (self.check_the_pool if model.pool else self.check_that_nothing_is_left)()

    def let_the_faults_stop(self):
        model = self.model
        for place in (*model.clusters.values(), model.registry):
            place.reachable = True
        model.settle()
        for name in model.alive():
            if model.pod(name).stage is Stage.UNREADY:
                model.set_pod(name, stage=Stage.READY)
        for name in sorted(model.registry.jobs | model.registry.registered):
            self.end_job(name)
        for name in set(model.alive()) - model.registry.registered:
            if model.pod(name).one_shot.used:
                model.exit(name)  # Without a record, nothing else can show that its job is over.
        for _ in range(20):
            if (wake_at := model.settle().plan().wake_at) is None:
                return
            model.now = wake_at
        raise AssertionError("it keeps waking")

    def check_the_pool(self):
        model, spec = self.model, self.spec
        assert not model.pool.deleted_at, model.pool.status.conditions
        size = spec.replicas
        if scale := spec.autoscale:
            size = max(scale.min, 1 if scale.spare is None else scale.spare)
        assert model.spread() == {name: n for name, n in divide(size, spec.weights).items() if n}
        assert model.sizes().keys() <= {model.pool.status.target_version}
        assert sorted(model.registry.registered) == model.alive(), "no ghosts"
        assert all(record.state is WorkerState.ACTIVE for record in model.records.values())
        for name, cluster in model.clusters.items():
            assert all(pod.alive for pod in cluster.pods.values())
            each = 1 + len(spec.resources) + spec.protects_busy + (not spec.is_one_shot)
            # Beside the pool there is always its anchor and its stored template.
            expected = max(each * (name in spec.weights), name == LOCAL) + (name == LOCAL)
            found = [found for _, found in cluster.everything()]
            assert len(found) == expected, "no missing pieces, and no leaks"
            assert not {"edited", "disowned"} & {obj.fields for obj in found}
        assert model.condition("Ready").status == "True", model.pool.status.conditions
        assert model.condition("Progressing").status == "False"
        assert not model.pool.status.pending_deletions

    def check_that_nothing_is_left(self):
        model = self.model
        assert model.plan().finished
        assert not (model.holds() or model.registry.registered), "no ghosts"
        for cluster in model.clusters.values():
            assert not any(pod.one_shot.has_finalizer for pod in cluster.pods.values())
            assert model.leaves_pods_running or not (cluster.everything() or cluster.pods)

    def end_job(self, name):
        was_working = name in self.model.registry.jobs
        self.model.set_busy(name, busy=False)
        # A runner exits after its job. Of the other one-shot workers, some wait to be removed.
        exits = self.model.registry.name == "github" or (self.spec.is_one_shot and int(name) % 2)
        if was_working and exits:
            self.model.exit(name)


def pick(items, n):
    return items[n % len(items)] if items else None


TestPools = Pools.TestCase
TestPools.settings = settings(
    max_examples=int(RUNS or 50),
    derandomize=not RUNS,
    stateful_step_count=30,
    suppress_health_check=list(HealthCheck),
)
