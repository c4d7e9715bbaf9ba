"""Meeting what others do to pods: evictions, cordons, and requests to drain."""

from collections.abc import Mapping

from poolkeeper.api import keys
from poolkeeper.api.kinds import Json
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.desired import DesiredState, Wait
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import MarkForRemoval, Protect
from poolkeeper.plan.view import Pool, Unknown, View
from poolkeeper.plan.workloads.base import DesiredVersion


def meet_disruptions(
    plan: Plan, view: View, pool: Pool, layout: DesiredState, templates: Mapping[str, Json]
) -> None:
    if pool.profile.is_routed:
        return
    for order in layout.orders:
        template = templates.get(order.version, {})
        cordoned = view.clusters[order.cluster].cordoned
        if isinstance(cordoned, Unknown) and cordoned.cause:
            note = Wait("Settled", f"cordons go unnoticed: {cordoned.cause}", True, True)
            layout.waits += [] if note in layout.waits else [note]
        # A pod that is pinned to its node, or tolerates the cordon, would only come back there.
        movable = pool.spec.protects_busy and not template.get("spec", {}).get("nodeName")
        nodes = cordoned if movable and not isinstance(cordoned, Unknown) else {}
        for pod in (member.pod for member in order.group.serving):
            if pod.drain_requested or (pod.node in nodes and not pod.tolerates_cordon):
                plan.add(MarkForRemoval(order.cluster, pod))
        _protect(plan, pool, order, template)


def _protect(plan: Plan, pool: Pool, order: DesiredVersion, template: Json) -> None:
    protects_busy = pool.spec.protects_busy
    for member in order.group.members:
        busy = protects_busy and member.busy and member.state is not WorkerState.LOST
        about_to_go = member.leaving and not member.busy
        used = member.record is not None and member.record.used and not member.pod.one_shot.used
        if (busy != member.pod.protected or used) and not about_to_go:
            plan.add(Protect(order.cluster, member.pod, busy, _ours_to_set(template), used))


def protect_all(plan: Plan, view: View, pool: Pool) -> None:
    """While the registry cannot be read, any worker may have been given a job."""
    revisions, records = view.revisions, view.records
    unreadable = isinstance(records, Unknown) and bool(records.cause)
    if (
        not (pool.spec.protects_busy and unreadable)
        or pool.profile.is_routed
        or isinstance(revisions, Unknown)
    ):
        return
    for cluster, pod in view.pods():
        takes_work = (
            pod.alive and pod.running_since and not (pod.released or pod.one_shot.unregistered)
        )
        if takes_work and not pod.protected:
            template = revisions[pod.version].template if pod.version in revisions else {}
            plan.add(Protect(cluster, pod, True, _ours_to_set(template)))


def _ours_to_set(template: Json) -> tuple[str, ...]:
    theirs = (template.get("metadata") or {}).get("annotations") or {}
    return tuple(key for key in keys.DO_NOT_DISTURB if key not in theirs)
