"""A pod for each job. A finalizer keeps each pod until its worker is accounted for."""

from collections.abc import Mapping
from dataclasses import dataclass

from poolkeeper.api.kinds import Json
from poolkeeper.api.names import PoolRef, digest
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.cleanup.deletions import is_owed
from poolkeeper.plan.clusters.access import is_open
from poolkeeper.plan.registration.finalizers import may_register
from poolkeeper.plan.registration.records import may_remove_lost
from poolkeeper.plan.result import Plan
from poolkeeper.plan.scaling.crash_back_off import is_uncounted
from poolkeeper.plan.steps import CreatePod, DeletePod, MarkForRemoval, RemovePodFinalizer
from poolkeeper.plan.view import Parent, Pod, Pool, Unknown, View
from poolkeeper.plan.workers import WorkerPod
from poolkeeper.plan.workloads.base import DesiredVersion, DrainDeadline, is_idle_for_good, surplus

_MOST_AT_ONCE = 500


@dataclass(frozen=True)
class OneShots:
    view: View
    pool: Pool
    templates: Mapping[str, Json]
    held_back: str | None = None
    """A version whose pods have been failing."""

    def render(self, ref: PoolRef, order: DesiredVersion, template: Json) -> None:
        return None

    def has_ended(self, order: DesiredVersion) -> bool:
        return False

    def steer(self, plan: Plan, order: DesiredVersion) -> None:
        plan.add(*(MarkForRemoval(order.cluster, member.pod) for member in surplus(order)))
        for member in order.group.members:
            if self._may_go(plan, member):
                forced = member.busy and member.state is not WorkerState.LOST
                plan.add(DeletePod(order.cluster, member.pod, forced))
            elif member.retired and member.pod.drain_started is None:
                plan.add(MarkForRemoval(order.cluster, member.pod))  # Starts its drain's deadline.
        self._fill(plan, order)

    def _may_go(self, plan: Plan, member: WorkerPod) -> bool:
        pod, record = member.pod, member.record
        if record and record.state is WorkerState.LOST:
            return may_remove_lost(plan, pod, record)
        if pod.one_shot.unregistered if self.pool.has_runners else is_idle_for_good(member):
            return member.leaving
        patience = DrainDeadline(self.pool.spec.drain.patience, self.pool.deleted_at)
        takes_no_more = member.retired or self.pool.has_runners
        return takes_no_more and plan.has_passed(
            pod.drain_started and patience.deadline(pod.drain_started),
            "busy workers, or drain.timeout",
        )

    def _fill(self, plan: Plan, order: DesiredVersion) -> None:
        serving, anchor = order.group.serving, self.view.parent(order.cluster)
        template = self.templates.get(order.version)
        if not (template and isinstance(anchor, Parent) and not anchor.terminating):
            return
        if not (is_open(self.view, order.cluster) and may_register(self.view, self.pool)):
            return
        if order.version == self.held_back:
            return
        vacancies = min(order.size - len(serving), _MOST_AT_ONCE)
        # So that refilling a pool again and again does not look like one batch that keeps failing.
        among = digest([member.pod.uid for member in serving]) if vacancies > 0 else ""
        for number in range(vacancies):
            vacancy = f"{order.version}/{among}/{number}"
            runner = self.pool.has_runners
            plan.add(CreatePod(order.cluster, order.version, template, anchor, runner, vacancy))


def bury(plan: Plan, view: View, pool: Pool) -> bool:
    """Remove the pods that have ended. Returns whether any is left."""
    dead = [
        (c, pod)
        for c, pod in view.pods()
        if not pod.alive and (pod.one_shot.has_finalizer or not pod.deletion_timestamp)
    ]
    for cluster, pod in dead:
        if _is_accounted_for(view, pool, pod) and not is_uncounted(plan, pool, pod):
            plan.add(
                RemovePodFinalizer(cluster, pod)
                if pod.deletion_timestamp
                else DeletePod(cluster, pod)
            )
    return bool(dead)


def _is_accounted_for(view: View, pool: Pool, pod: Pod) -> bool:
    """Its worker has left the registry, or the status shows that it is still to."""
    if isinstance(view.records, Unknown):
        return pod.one_shot.unregistered or (pod.finished and is_owed(pool, None))
    record = view.records.get(pod.uid)
    if pool.has_runners:
        gone = pod.one_shot.unregistered or (
            pod.one_shot.runner_deletion is not None and record is None
        )
        return gone or not pod.one_shot.has_finalizer or is_owed(pool, record)
    if record is None or record.terminating:
        return True
    # A Lost Worker is its scheduler's to release.
    lingers = record.state is WorkerState.LOST and not record.registry
    return lingers or (pod.finished and is_owed(pool, record))
