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
from poolkeeper.plan.busy.grace_period import lengthen_grace_period
from poolkeeper.plan.desired import DesiredVersion
from poolkeeper.plan.resources import render
from poolkeeper.plan.result import Decisions
from poolkeeper.plan.scaling.drain import drain_timer, is_drained, is_forced
from poolkeeper.plan.scaling.scale_down import mark_for_removal
from poolkeeper.plan.steps import (
    DeletePod,
    Detach,
    Guard,
    Manifest,
    MarkForRemoval,
    Release,
    RestoreTemplate,
    Scale,
)
from poolkeeper.plan.view import Deployment
from poolkeeper.plan.workers import WorkerPod
from poolkeeper.plan.workloads.base import Workload


class Deployments(Workload):
    def render(self, desired: DesiredVersion, template: Json) -> Manifest | None:
        connection, connect_pod = self.pool.status.connection, self.pool.profile.system.connect_pod
        if self.has_ended(desired) or (connect_pod and connection is None):
            return None
        where = self.view.ref, desired.cluster, desired.version
        manifest = render.deployment(*where, template, self._first_size(desired))
        pod_spec = manifest.body["spec"]["template"]["spec"]
        lengthen_grace_period(self.pool, pod_spec)
        if connect_pod and connection:
            connect_pod(pod_spec, connection, None)
        return manifest

    def _first_size(self, desired: DesiredVersion) -> int:
        """If only the Deployment was deleted, its replacement adopts the pods and keeps them."""
        return max(desired.size, sum(worker.pod.attached for worker in desired.group.members))

    def has_ended(self, desired: DesiredVersion) -> bool:
        """A deleted pool's Deployment needs no careful scale-down once every worker is idle."""
        return bool(self.pool.deleted_at) and all(map(is_drained, desired.group.members))

    def scale(self, desired: DesiredVersion) -> Decisions:
        # A deleted pool's records are all drained first, after which no pod may need marking.
        cluster, members = desired.cluster, desired.group.members
        claimable = any(worker.record and worker.record.drainable for worker in members)
        if (self.pool.deleted_at and claimable) or self.has_ended(desired):
            return
        yield from mark_for_removal(desired)

        removable = set()
        for worker in (worker for worker in members if worker.leaving):
            pod, is_lost = worker.pod, worker.state is WorkerState.LOST
            if pod.drain_started is None and (worker.check or not is_lost):
                if worker.out_of_service:  # Someone else drained the worker, to have it replaced.
                    yield MarkForRemoval(cluster, pod)
            elif (wait := drain_timer(self.pool, worker)) and not wait.has_fired(self.now):
                yield wait
            else:
                removable.add(pod.uid)
                if is_lost:
                    yield DeletePod(cluster, pod)
                elif not pod.released:
                    yield Release(cluster, pod, is_forced(worker))
        yield from (DeletePod(cluster, p) for p in desired.group.dead if not p.deletion_timestamp)
        yield from () if self.pool.profile.is_routed else self._undo_edit(desired)
        yield from _Resize(desired, removable, self.pool.profile.is_routed).decisions()

    def _undo_edit(self, desired: DesiredVersion) -> Decisions:
        """A new revision means that someone has edited the template and resumed the Deployment.
        An apply would remove no field that they added."""
        deployment, template = desired.group.deployment, self.templates.get(desired.version)
        revision = max((found.revision for found in desired.group.replica_sets), default=0)
        if deployment and template and revision > deployment.own_revision:
            manifest = self.render(desired, template)
            if manifest and deployment.up_to_date:
                pod = manifest.body["spec"]["template"]
                yield RestoreTemplate(desired.cluster, deployment, pod, revision + 1)


class _Resize:
    """Sets a Deployment's `replicas`, given the UIDs of the pods that may be removed."""

    def __init__(self, desired: DesiredVersion, removable: set[str], is_routed: bool) -> None:
        self.desired, self.removable, self.is_routed = desired, removable, is_routed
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
        yield from (Guard(cluster, w.pod) for w in self.attached if self._needs_guard(w))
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
        paused &= not (self.is_routed or self._is_rolling_back(deployment))
        if (replicas, paused) != (deployment.replicas, deployment.paused):
            yield Scale(cluster, deployment, replicas, paused)

    def _is_rolling_back(self, deployment: Deployment) -> bool:
        """While paused, a Deployment would keep scaling the ReplicaSet of an edited template."""
        replica_sets = self.desired.group.replica_sets
        latest = max((found.revision for found in replica_sets), default=0)
        has_older = any(found.wanted and found.revision < latest for found in replica_sets)
        return latest > deployment.own_revision or has_older

    def _is_released(self, worker: WorkerPod) -> bool:
        return worker.pod.released and worker.pod.uid in self.removable

    def _needs_guard(self, worker: WorkerPod) -> bool:
        """A worker that is asked can get a job after its release, as when it restarts."""
        if worker.pod.released:
            return worker.check is not None and worker.pod.uid not in self.removable
        return not worker.pod.guarded

    def _is_fully_drained(self) -> bool:
        return not self.most and all(map(self._is_released, self.attached))

    def _pods_at_risk(self) -> list[WorkerPod] | None:
        """The unreleased pods that the ReplicaSet would delete. None while pods are still to be
        marked, released or guarded, since each of those changes its choice."""
        changing = any(w.pod.uid in self.removable for w in self.attached if not w.pod.released)
        changing |= any(map(self._needs_guard, self.attached))
        if changing or len(self.desired.group.serving) > self.desired.size:
            return None
        ranked = sorted(
            self.attached, key=lambda w: (w.pod.readiness, not w.pod.released, w.busy, w.pod.name)
        )
        return [w for w in ranked[: max(len(ranked) - self.most, 0)] if not self._is_released(w)]

    def _move_out_of_the_way(self, at_risk: list[WorkerPod], deployment: Deployment) -> Decisions:
        for worker in (worker for worker in at_risk if worker.is_asked):
            if worker.busy:
                yield Detach(self.desired.cluster, worker.pod, deployment)
            elif not worker.leaving:
                # An idle pod that is not ready is no loss. It is removed first, and then replaced.
                yield MarkForRemoval(self.desired.cluster, worker.pod)

    def _controllers_agree(self) -> bool:
        unreleased = sum(not worker.pod.released for worker in self.attached)
        # A routed template lacks the guard's label, so only the guard covers a lagging cache.
        labelled = 0 if self.is_routed else sum(rs.fully_labelled for rs in self.replica_sets)
        return (
            self._size_has_arrived()
            and sum(rs.counted for rs in self.replica_sets) == len(self.attached)
            and labelled <= unreleased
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
