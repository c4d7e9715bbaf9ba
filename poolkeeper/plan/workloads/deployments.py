"""A Deployment per version, shrunk so that exactly the released pods go.

A ReplicaSet picks its own victims: the least advanced pods first, and only among equals by
deletion cost, judged on a cache that may lag. So `replicas` is lowered only when

1. the pods that it would pick are all released, and so have the lowest cost; and
2. its status shows that it has seen them released. Releasing removes a template label, which
   lowers `fullyLabeledReplicas`.

A pod can still turn unready after both checks. The admission guard refuses that deletion, and the
released pods are then deleted from here.
"""

from dataclasses import dataclass

from poolkeeper.api.kinds import Json
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.resources import render
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import DeletePod, Detach, Guard, Manifest, MarkForRemoval, Scale
from poolkeeper.plan.view import Deployment
from poolkeeper.plan.workers import WorkerPod
from poolkeeper.plan.workloads.base import (
    DesiredVersion,
    DrainDeadline,
    is_idle_for_good,
    take_out_of_service,
)


@dataclass(frozen=True)
class Deployments:
    patience: DrainDeadline

    def render(self, ref: PoolRef, order: DesiredVersion, template: Json) -> Manifest | None:
        if self.has_ended(order):
            return None
        # If only the Deployment was deleted, a new one adopts its pods, and must not shed any.
        attached = sum(member.pod.attached for member in order.group.members)
        return render.deployment(
            ref, order.cluster, order.version, template, max(order.size, attached)
        )

    def steer(self, plan: Plan, order: DesiredVersion) -> None:
        # A deleted pool's workers are all drained at once, after which none may need choosing.
        claimable = any(m.record and m.record.drainable for m in order.group.members)
        if not ((self.patience.pool_deleted_at and claimable) or self.has_ended(order)):
            _Steering(plan, order, take_out_of_service(plan, order, self.patience)).run()

    def has_ended(self, order: DesiredVersion) -> bool:
        """With no pod to spare, it need not be shrunk with care."""
        members = order.group.members
        return bool(self.patience.pool_deleted_at) and all(map(is_idle_for_good, members))


class _Steering:
    def __init__(self, plan: Plan, order: DesiredVersion, removable: set[str]) -> None:
        self.plan, self.order, self.removable = plan, order, removable
        self.deployment = order.group.deployment

        # A template edited by hand leaves a second ReplicaSet, which is then scaled to nothing.
        replica_sets = order.group.replica_sets
        self.replica_sets = [rs for rs in replica_sets if rs.wanted] or replica_sets
        leftover_records = {rs.uid for rs in replica_sets} - {rs.uid for rs in self.replica_sets}
        members = order.group.members
        self.stranded = [m for m in members if m.pod.owner in leftover_records]
        self.attached = [
            m for m in members if m.pod.attached and m.pod.owner not in leftover_records
        ]

        # A pod that still works holds its place, or the ReplicaSet would delete one. While it is
        # not known whether a chosen pod is idle, the size is neither raised nor lowered for it.
        outside = len(order.group.serving) - sum(not m.leaving for m in self.attached)
        staying = [m for m in self.attached if m.leaving and m.pod.uid not in removable]
        self.most = max(order.size - outside, 0) + len(staying)
        self.least = self.most - sum(not (m.retired and m.busy) for m in staying)

    def run(self) -> None:
        cluster = self.order.cluster
        self.plan.add(*(MarkForRemoval(cluster, m.pod) for m in self.stranded if not m.leaving))
        self.plan.add(*(Guard(cluster, m.pod) for m in self.attached if _is_exposed(m)))
        self._delete_leftovers()

        if self.deployment is None or self.deployment.terminating:
            return
        replicas = max(self.deployment.replicas, self.least)
        if replicas > self.most and self._may_shrink(self.deployment):
            replicas = self.most
        # Paused, a Deployment still scales, but an edit of its template restarts no pod.
        paused = len(self.replica_sets) == 1 or not any(rs.wanted for rs in self.replica_sets)
        paused &= any(rs.owner == self.deployment.uid for rs in self.replica_sets)
        if (replicas, paused) != (self.deployment.replicas, self.deployment.paused):
            self.plan.add(Scale(cluster, self.deployment, replicas, paused))

    def _cleared(self, member: WorkerPod) -> bool:
        return member.pod.released and member.pod.uid in self.removable

    def _may_shrink(self, deployment: Deployment) -> bool:
        if len(self.order.group.serving) > self.order.size:
            return False  # The surplus is still to be chosen.
        if all(self._cleared(member) for member in self.attached) and not self.most:
            return True
        unreleased = (m for m in self.attached if not m.pod.released)
        if any(m.pod.uid in self.removable or _is_exposed(m) for m in unreleased):
            return False

        ranked = sorted(
            self.attached, key=lambda m: (m.pod.stage, not m.pod.released, m.busy, m.pod.name)
        )
        victims = ranked[: max(len(ranked) - self.most, 0)]
        in_the_way = [member for member in victims if not self._cleared(member)]
        for member in in_the_way:
            if member.busy:
                self.plan.add(Detach(self.order.cluster, member.pod, deployment))
            elif not member.leaving:
                # Idle and not ready, so it is no loss. It goes first, and is then replaced.
                self.plan.add(MarkForRemoval(self.order.cluster, member.pod))
        return not in_the_way and self._controllers_agree()

    def _controllers_agree(self) -> bool:
        unreleased = sum(not member.pod.released for member in self.attached)
        return (
            self._size_has_arrived()
            and sum(rs.counted for rs in self.replica_sets) == len(self.attached)
            and sum(rs.fully_labelled for rs in self.replica_sets) <= unreleased
        )

    def _size_has_arrived(self) -> bool:
        """The ReplicaSet has acted on the Deployment's present size."""
        return (
            self.deployment is not None
            and self.deployment.up_to_date
            and all(rs.up_to_date for rs in self.replica_sets)
            and sum(rs.wanted for rs in self.replica_sets) == self.deployment.replicas
        )

    def _delete_leftovers(self) -> None:
        """Delete the released pods that no lowering of `replicas` is going to remove."""
        if self.deployment is None:
            done_shrinking = not self.replica_sets
        else:
            done_shrinking = self.deployment.replicas <= self.least and self._size_has_arrived()
        attached = {member.pod.uid for member in self.attached}
        for member in self.order.group.members:
            if self._cleared(member) and (done_shrinking or member.pod.uid not in attached):
                self.plan.add(DeletePod(self.order.cluster, member.pod))


def _is_exposed(member: WorkerPod) -> bool:
    return not (member.pod.guarded or member.pod.released)
