"""The most urgent part of a plan, found without making the rest, which takes longer the larger
the pool is. Whatever is found here is in the whole plan too."""

from datetime import datetime

from poolkeeper.api import keys
from poolkeeper.plan.registration.records import Terms, judge
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import Drain
from poolkeeper.plan.view import Pool, Unknown, View

_DRAINED_BY_RECORD = ("workers", "redis", "http")


def fast_path(view: View, now: datetime) -> Plan:
    """Drain the workers of terminating pods."""
    result, pool = Plan(now), view.pool
    if not (isinstance(pool, Pool) and _is_kept(view, pool)) or isinstance(view.records, Unknown):
        return result
    for name, cluster in view.clusters.items():
        if cluster.unsynced or isinstance(cluster.pods, Unknown):
            continue
        for pod in [pod for pod in cluster.pods.values() if pod.deletion_timestamp]:
            record = view.records.get(pod.uid)
            if record is not None and record.info.cluster == name:
                step = judge(Plan(now), pod, record, Terms())
                result.add(*([step] if isinstance(step, Drain) else []))
    return result


def _is_kept(view: View, pool: Pool) -> bool:
    ours = pool.status.workflow_id == view.ref.workflow_id and keys.FINALIZER in pool.finalizers
    return ours and not pool.deleted_at and pool.profile.registry_type in _DRAINED_BY_RECORD
