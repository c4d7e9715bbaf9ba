"""A Deployment per version, scaled down so that exactly the released pods are deleted.

A ReplicaSet picks the pods to delete itself: the least ready first, and only among equals by
deletion cost, judged on a cache that may lag. So `replicas` is lowered only when

1. the pods that the ReplicaSet would pick are all released, and so have the lowest cost; and
2. the ReplicaSet's status shows that it has seen them released. Releasing a pod removes a template
   label, which lowers `fullyLabeledReplicas`.

A busy pod can still turn unready after both checks. The admission guard refuses its deletion, and
Poolkeeper then deletes the released pods itself.
"""

from poolkeeper.api.kinds import Json
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.desired import DesiredVersion
from poolkeeper.plan.resources import render
from poolkeeper.plan.result import Decisions
from poolkeeper.plan.scaling.drain import drain_timer, is_drained
from poolkeeper.plan.scaling.scale_down import pick_for_removal
from poolkeeper.plan.steps import DeletePod, Detach, Guard, Manifest, MarkForRemoval, Release, Scale
from poolkeeper.plan.view import Deployment
from poolkeeper.plan.workers import WorkerPod
from poolkeeper.plan.workloads.base import Workload


class Deployments(Workload):
    def render(self, desired: DesiredVersion, template: Json) -> Manifest | None:
        if self.has_ended(desired):
            return None
        # If only the Deployment was deleted, its replacement adopts the pods and must keep them.
        size = max(desired.size, sum(worker.pod.attached for worker in desired.group.members))
        return render.deployment(self.view.ref, desired.cluster, desired.version, template, size)

    def has_ended(self, desired: DesiredVersion) -> bool:
        """A deleted pool's Deployment needs no careful scale-down once every worker is idle."""
        return bool(self.pool.deleted_at) and all(map(is_drained, desired.group.members))

    def scale(self, desired: DesiredVersion) -> Decisions:
        # A deleted pool's records are all drained first, after which no pod may need marking.
        cluster, members = desired.cluster, desired.group.members
        claimable = any(worker.record and worker.record.drainable for worker in members)
        if (self.pool.deleted_at and claimable) or self.has_ended(desired):
            return
        yield from (MarkForRemoval(cluster, worker.pod) for worker in pick_for_removal(desired))

        removable = set()
        for worker in (worker for worker in members if worker.leaving):
            pod, is_lost = worker.pod, worker.state is WorkerState.LOST
            if pod.drain_started is None and not is_lost:
                if worker.out_of_service:  # Someone else drained the worker, to have it replaced.
                    yield MarkForRemoval(cluster, pod)
            elif (wait := drain_timer(self.pool, worker)) and not wait.has_fired(self.now):
                yield wait
            else:
                removable.add(pod.uid)
                if is_lost or not pod.released:
                    yield DeletePod(cluster, pod) if is_lost else Release(cluster, pod, worker.busy)
        yield from (DeletePod(cluster, p) for p in desired.group.dead if not p.deletion_timestamp)
        yield from _Resize(desired, removable).decisions()


class _Resize:
    """Sets a Deployment's `replicas`, given the UIDs of the pods that may be removed."""

    def __init__(self, desired: DesiredVersion, removable: set[str]) -> None:
        self.desired, self.removable = desired, removable
        self.deployment = desired.group.deployment

        # A template edited by hand leaves a second ReplicaSet, which is then scaled to zero.
        replica_sets, members = desired.group.replica_sets, desired.group.members
        self.replica_sets = [rs for rs in replica_sets if rs.wanted] or replica_sets
        obsolete = {rs.uid for rs in replica_sets} - {rs.uid for rs in self.replica_sets}
        self.obsolete = [w for w in members if w.pod.owner in obsolete]
        self.attached = [w for w in members if w.pod.attached and w.pod.owner not in obsolete]

        # A draining pod stays in `replicas`, or the ReplicaSet would delete one. Until a marked
        # pod is known to be busy or idle, `replicas` is neither raised nor lowered for it.
        detached = len(desired.group.serving) - sum(not w.leaving for w in self.attached)
        draining = [w for w in self.attached if w.leaving and w.pod.uid not in removable]
        self.most = max(desired.size - detached, 0) + len(draining)
        self.least = self.most - sum(not (w.out_of_service and w.busy) for w in draining)

    def decisions(self) -> Decisions:
        cluster, deployment = self.desired.cluster, self.deployment
        yield from (MarkForRemoval(cluster, w.pod) for w in self.obsolete if not w.leaving)
        yield from (Guard(cluster, w.pod) for w in self.attached if _is_unguarded(w))
        yield from self._delete_leftovers()
        if deployment is None or deployment.terminating:
            return

        replicas = max(deployment.replicas, self.least)
        if replicas > self.most and (at_risk := self._pods_at_risk()) is not None:
            yield from self._move_out_of_the_way(at_risk, deployment)
            if not at_risk and (self._is_fully_drained() or self._controllers_agree()):
                replicas = self.most
        # A paused Deployment still scales, but an edit of its template restarts no pod.
        paused = len(self.replica_sets) == 1 or not any(rs.wanted for rs in self.replica_sets)
        paused &= any(rs.owner == deployment.uid for rs in self.replica_sets)
        if (replicas, paused) != (deployment.replicas, deployment.paused):
            yield Scale(cluster, deployment, replicas, paused)

    def _is_released(self, worker: WorkerPod) -> bool:
        return worker.pod.released and worker.pod.uid in self.removable

    def _is_fully_drained(self) -> bool:
        return not self.most and all(map(self._is_released, self.attached))

    def _pods_at_risk(self) -> list[WorkerPod] | None:
        """The unreleased pods that the ReplicaSet would delete. None while pods are still to be
        marked, released or guarded, since each of those changes its choice."""
        unreleased = (w for w in self.attached if not w.pod.released)
        changing = any(w.pod.uid in self.removable or _is_unguarded(w) for w in unreleased)
        if changing or len(self.desired.group.serving) > self.desired.size:
            return None
        ranked = sorted(
            self.attached, key=lambda w: (w.pod.readiness, not w.pod.released, w.busy, w.pod.name)
        )
        return [w for w in ranked[: max(len(ranked) - self.most, 0)] if not self._is_released(w)]

    def _move_out_of_the_way(self, at_risk: list[WorkerPod], deployment: Deployment) -> Decisions:
        for worker in at_risk:
            if worker.busy:
                yield Detach(self.desired.cluster, worker.pod, deployment)
            elif not worker.leaving:
                # An idle pod that is not ready is no loss. It is removed first, and then replaced.
                yield MarkForRemoval(self.desired.cluster, worker.pod)

    def _controllers_agree(self) -> bool:
        unreleased = sum(not worker.pod.released for worker in self.attached)
        return (
            self._size_has_arrived()
            and sum(rs.counted for rs in self.replica_sets) == len(self.attached)
            and sum(rs.fully_labelled for rs in self.replica_sets) <= unreleased
        )

    def _size_has_arrived(self) -> bool:
        """Whether the ReplicaSet has acted on the Deployment's present size."""
        return (
            self.deployment is not None
            and self.deployment.up_to_date
            and all(rs.up_to_date for rs in self.replica_sets)
            and sum(rs.wanted for rs in self.replica_sets) == self.deployment.replicas
        )

    def _delete_leftovers(self) -> Decisions:
        """Delete the released pods that no lowering of `replicas` is going to remove."""
        if self.deployment is None:
            done_shrinking = not self.replica_sets
        else:
            done_shrinking = self.deployment.replicas <= self.least and self._size_has_arrived()
        attached = {worker.pod.uid for worker in self.attached}
        for worker in filter(self._is_released, self.desired.group.members):
            if done_shrinking or worker.pod.uid not in attached:
                yield DeletePod(self.desired.cluster, worker.pod)


def _is_unguarded(worker: WorkerPod) -> bool:
    return not (worker.pod.guarded or worker.pod.released)
