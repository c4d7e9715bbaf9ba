"""Reports the model's facts to the promise checker, and checks the planner's steps against them."""

from poolkeeper.api.kinds import CONFIG_MAP
from poolkeeper.api.model import parse_duration
from poolkeeper.api.names import LOCAL
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan import steps
from poolkeeper.plan.rollout.surge import allowances
from poolkeeper.plan.view import Unknown
from poolkeeper.plan.workers import group_workers
from support.model.broker import Broker
from support.model.pool import REF, Model
from support.promises import (
    AVAILABLE,
    NO_GHOSTS,
    NO_KILLED_WORK,
    NO_LEAKS,
    NO_SECOND_LIFE,
    ONLY_ITS_OWN,
)


class CheckedModel(Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.given_up = set()
        """The clusters and registries that were abandoned, or where pods were orphaned."""
        self._runners = set()

    def do(self, step):
        self._check_cluster(step)
        self._check_registration(step)
        self._check_removal(step)
        self._check_availability(step)
        if isinstance(step, steps.RemoveFinalizer):
            self._check_nothing_is_left()
        super().do(step)

    @property
    def leaves_pods_running(self):
        parent = self.objects[CONFIG_MAP].get(REF.parent)
        return bool(parent and parent.orphaned)

    def ghosts(self):
        """The workers that must not outlive their pool, which excludes self-registered ones."""
        return set() if isinstance(self.registry, Broker) else self.registry.registered

    def finalizers(self):
        return {f for named in self.extras.values() for o in named.values() for f in o.finalizers}

    def _check_cluster(self, step):
        if isinstance(step, steps.ClusterStep) and step.lane != steps.REGISTRY_LANE:
            reachable = self.clusters[step.cluster].reachable
            self.checker.require(reachable, ONLY_ITS_OWN, "a step is for an unreachable cluster")
        if isinstance(step, steps.Apply | steps.CreatePod) and step.cluster != LOCAL:
            finalizers = self.extras["worker_clusters"][step.cluster].finalizers
            self.checker.remote_cluster_written(recorded=finalizers)
        if isinstance(step, steps.SetFinalizer) and self.leaves_pods_running and not step.present:
            self.given_up.add(f"cluster/{step.target.name}")

    def _check_registration(self, step):
        require = self.checker.require
        if isinstance(step, steps.Register | steps.RegisterRunner) and self.registry.name:
            finalizers = self.extras["registries"][self.registry.name].finalizers
            require(finalizers, NO_LEAKS, "a worker was registered before that was recorded")
        if isinstance(step, steps.RegisterRunner):
            require(step.pod.uid not in self._runners, NO_SECOND_LIFE, "a runner registered twice")
            self._runners.add(step.pod.uid)
        if isinstance(step, steps.Register):
            record = self.records.get(step.worker)
            is_drained = record and record.state.out_of_service
            require(not is_drained, NO_GHOSTS, "a drained worker was registered again")
            if step.info.state is WorkerState.ACTIVE:
                pod = self.pod(step.worker)
                can_work = pod.alive and pod.ready and not pod.drain_started
                require(can_work, NO_GHOSTS, "a worker that cannot work was made Active")

    def _check_removal(self, step):
        if isinstance(step, steps.Release | steps.DeletePod) and step.forced:
            started = min(step.pod.drain_started, self.pool.deleted_at or self.now)
            timed_out = started + parse_duration(self.pool.spec.drain.timeout) <= self.now
            self.checker.require(timed_out, NO_KILLED_WORK, "a removal was forced too early")
            self.checker.excused.add(step.pod.name)
        if isinstance(step, steps.Abandon):
            self.given_up.add(step.target)
            kind, _, name = step.target.partition("/")
            self.checker.excused.update(
                self.clusters[name].pods if kind == "cluster" else self.alive()
            )
        # Nothing can record the use of a pod that is left running in an unreachable cluster.
        name = step.record.name if isinstance(step, steps.Deregister) else None
        if name in self.alive() and (not self.home(name).reachable or "pods" in self.unknown):
            self.checker.use_cannot_be_recorded(name)

    def _check_availability(self, step):
        """No voluntary step takes the working pods below the size, less `maxUnavailable`."""
        is_voluntary = isinstance(step, steps.MarkForRemoval | steps.Release | steps.DeletePod)
        if not (is_voluntary and self.pool and step.pod.name in (working := self._working())):
            return
        shares = {row.name: row.share for row in self.plan().status_fields.get("clusters", ())}
        share = shares.get(step.cluster, 0)
        floor = share - allowances(share, self.pool.spec.rollout)[1]
        left = working.intersection(self.clusters[step.cluster].pods) - {step.pod.name}
        message = f"{type(step).__name__} left {len(left)} workers, and the floor is {floor}"
        self.checker.require(
            len(left) >= floor or not self._is_active(step.pod), AVAILABLE, message
        )

    def _working(self):
        """A busy worker that is not ready counts, since a scale-down must keep it."""
        groups = group_workers(self.view())
        workers = [] if isinstance(groups, Unknown) else groups.serving()
        return {w.pod.name for w in workers if w.active or w.busy}

    def _is_active(self, pod):
        return any(w.active and w.pod.uid == pod.uid for w in group_workers(self.view()).serving())

    def _check_nothing_is_left(self):
        is_local = self.pool.spec.weights.keys() == {LOCAL}
        if "worker_clusters" in self.unknown and (is_local or self.leaves_pods_running):
            return  # A finalizer that cannot be read outlives the pool, and is removed afterwards.
        kinds = ["finalizers"] if self.finalizers() else []
        for name, cluster in self.clusters.items():
            if not (self.leaves_pods_running or f"cluster/{name}" in self.given_up):
                kinds += [kind.name for kind, _ in cluster.everything()]
        abandoned = f"registry/{self.registry.name}" in self.given_up
        self.checker.pool_removed(kinds_left=kinds, workers_left=not abandoned and self.ghosts())
