"""A cluster in memory, for the planner alone: it carries out steps, and plays the ReplicaSet."""

import itertools
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from poolkeeper.api import marks
from poolkeeper.api.kinds import CONFIG_MAP, CONTROLLER_REVISION, DEPLOYMENT, Kind
from poolkeeper.api.names import LOCAL, PoolRef
from poolkeeper.api.pool import PoolSpec
from poolkeeper.api.status import PoolStatus, Receipt
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan import steps, view
from poolkeeper.plan.planner import plan
from poolkeeper.plan.view import Stage
from support.pools import template

REF = PoolRef("test", "team", "crew")
START = datetime(2030, 1, 1, tzinfo=UTC)
SERVED = [
    CONFIG_MAP,
    Kind("v1", "Service", "services"),
    Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
    Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
]
CATALOG = view.Catalog(
    frozenset({"ScaledObject.keda.sh", *(kind.qualified for kind in SERVED)}),
    {kind.qualified: kind for kind in SERVED},
)


class Model:
    def __init__(self, **spec):
        self.now = START
        self.ids = (f"{n:04}" for n in itertools.count())
        self.pool = view.Pool(
            name=REF.name,
            uid="pool",
            generation=1,
            spec=PoolSpec.model_validate({"template": template(), **spec}),
            status=PoolStatus(),
        )
        self.pods, self.records, self.replica_sets = {}, {}, {}
        self.objects = {kind: {} for kind in (*SERVED, CONTROLLER_REVISION, DEPLOYMENT)}
        self.killed = []
        self.extras = {}

    def view(self, **overrides):
        cluster = {"pods": self.pods, "replica_sets": self.replica_sets, "objects": self.objects}
        whole = {"pool": self.pool, "records": self.records, **self.extras}
        for key, value in overrides.items():
            (cluster if key in cluster else whole)[key] = value
        return view.View(REF, clusters={LOCAL: view.ClusterView(CATALOG, **cluster)}, **whole)

    def plan(self, **overrides):
        return plan(self.view(**overrides), self.now)

    def settle(self, *, start_pods=True):
        for _ in range(300):
            before = repr(self.view())
            self.take_turn()
            self.run_controllers()
            self.run_node(start_pods)
            if before == repr(self.view()):
                return self
        raise AssertionError(f"never settles: {self.plan().steps}")

    def take_turn(self, choice=0):
        """Carry out one batch, as one activity would."""
        result = self.plan()
        if batches := result.agenda().batches:
            action = batches[choice % len(batches)].action
            for step in result.steps:
                if step.action == action:
                    self._do(step)

    # What users and schedulers do.

    def edit(self, **spec):
        spec = PoolSpec.model_validate(self.pool.spec.to_json() | spec)
        self.pool = replace(self.pool, spec=spec, generation=self.pool.generation + 1)

    def request(self, **annotations):
        named = {getattr(marks, key.upper()): value for key, value in annotations.items()}
        requests = {k: v for k, v in {**self.pool.requests, **named}.items() if v}
        self.pool = replace(self.pool, requests=requests)

    def wait(self, **duration):
        self.now += timedelta(**duration)
        return self

    def sizes(self):
        return dict(Counter(self.pods[name].version for name in self.alive()))

    def delete_pool(self):
        self.pool = replace(self.pool, deleted_at=self.pool.deleted_at or self.now)

    def set_busy(self, *names, busy=True):
        for name in names:
            record = self.records.get(name)
            if record and (not busy or record.state is WorkerState.ACTIVE):
                self.records[name] = replace(record, busy=busy)

    def set_pod(self, name, **changes):
        self.pods[name] = replace(self.pods[name], **changes)

    def end_pod(self, name):
        self.set_pod(name, gone_by=self.pods[name].gone_by or self.now + timedelta(seconds=30))

    def alive(self):
        return sorted(name for name, pod in self.pods.items() if pod.alive)

    def condition(self, type_):
        return self.pool.status.condition(type_)

    # What Kubernetes does.

    def run_controllers(self):
        deployments = {found.version: found for found in self.objects[DEPLOYMENT].values()}
        for name, pod in list(self.pods.items()):
            if pod.alive and pod.version not in deployments:
                self._remove(name)
        self.replica_sets = {d.name: self._replicate(d) for d in deployments.values()}
        for found in deployments.values():
            self.objects[DEPLOYMENT][found.name] = replace(found, up_to_date=True)

    def run_node(self, start_pods=True):
        for name, pod in list(self.pods.items()):
            if pod.gone_by:
                del self.pods[name]
            elif start_pods and pod.stage <= Stage.PENDING:
                self.set_pod(name, stage=Stage.READY, address=f"ip-{name}")

    def _replicate(self, deployment):
        def owned():
            pods = self.pods.values()
            return [p for p in pods if p.alive and p.attached and p.version == deployment.version]

        for _ in range(deployment.replicas - len(owned())):
            name = next(self.ids)
            self.pods[name] = view.Pod(
                name=name,
                uid=name,
                version=deployment.version,
                created_at=self.now,
                stage=Stage.PENDING,
            )
        # Among equals it takes the busy first: whatever is left to chance goes wrong.
        ranked = sorted(owned(), key=lambda p: (p.stage, not p.released, not self._is_busy(p.name)))
        for pod in ranked[: len(ranked) - deployment.replicas]:
            self._remove(pod.name)
        return view.ReplicaSet(
            name=deployment.name,
            uid=f"rs-{deployment.uid}",
            version=deployment.version,
            owner=deployment.uid,
            wanted=deployment.replicas,
            up_to_date=True,
            counted=len(owned()),
            fully_labelled=sum(not pod.released for pod in owned()),
        )

    def _is_busy(self, name):
        record = self.records.get(name)
        return bool(record and record.busy and record.state is not WorkerState.LOST)

    def _remove(self, name):
        if self._is_busy(name):
            self.killed.append(name)
        self.end_pod(name)

    # What the activities do.

    def _do(self, step):
        if isinstance(step, steps.RegistryStep):
            self._do_in_registry(step)
        elif isinstance(step, steps.PodStep):
            self._do_to_pod(step)
        else:
            self._do_to_object(step)

    def _do_in_registry(self, step):
        if isinstance(step, steps.Register):
            blank = view.Record(name=step.worker, uid=step.worker, listing=step.listing)
            self.records[step.worker] = replace(step.existing or blank, listing=step.listing)
        elif isinstance(step, steps.Deregister):
            del self.records[step.record.name]
        else:
            lost = isinstance(step, steps.ReportLost)
            listing = replace(
                step.record.listing, state=WorkerState.LOST if lost else WorkerState.DRAINING
            )
            self.records[step.record.name] = replace(
                step.record, listing=listing, lost_at=self.now if lost else None
            )

    def _do_to_pod(self, step):
        match step:
            case steps.Choose():
                self.set_pod(step.pod.name, drain_started=self.now)
            case steps.Detach():
                self.set_pod(step.pod.name, attached=False)
            case steps.Release():
                self.set_pod(step.pod.name, released=True, guarded=False)
            case steps.Guard():
                self.set_pod(step.pod.name, guarded=True)
            case steps.DeletePod():
                self._remove(step.pod.name)

    def _do_to_object(self, step):
        match step:
            case steps.AddFinalizer():
                self.pool = replace(self.pool, finalizers=(marks.FINALIZER,))
            case steps.RemoveFinalizer():
                self.pool = None
            case steps.WriteStatus():
                self.pool = replace(self.pool, status=step.status)
            case steps.Apply():
                self._apply(step)
            case steps.Prune():
                del self.objects[step.kind][step.target.name]
            case steps.KeepOrphans():
                self.objects[CONFIG_MAP][step.anchor.name] = replace(step.anchor, orphaned=True)
            case steps.Scale(deployment=found):
                self.objects[DEPLOYMENT][found.name] = replace(
                    found, replicas=step.replicas, paused=step.paused, up_to_date=False
                )

    def _apply(self, step):
        manifest, objects = step.manifest, self.objects[step.manifest.kind]
        version = manifest.body["metadata"]["labels"].get(marks.VERSION, "")
        common = {"name": manifest.name, "uid": next(self.ids), "version": version}
        if manifest.name in objects:
            made = objects[manifest.name]
        elif manifest.kind == DEPLOYMENT:
            size = manifest.first_replicas
            made = view.Deployment(
                **common, replicas=size, paused=False, generation=1, up_to_date=False
            )
        elif manifest.kind == CONTROLLER_REVISION:
            made = view.Revision(**common, template=manifest.body["data"]["template"])
        else:
            made = (view.Anchor if manifest.name == REF.anchor else view.Rendered)(**common)
        objects[manifest.name] = replace(made, fields=step.render)
        receipt = Receipt(uid=made.uid, render=step.render, fields=step.render, at=self.now)
        applied = self.pool.status.applied | {manifest.key: receipt}
        status = self.pool.status.model_copy(update={"applied": applied})
        self.pool = replace(self.pool, status=status)
