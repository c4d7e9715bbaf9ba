"""The most urgent steps, found without planning the whole pool, which is slow in a large one.

Every step that the fast path finds is in the whole plan too.
"""

from datetime import datetime

from poolkeeper.api import keys
from poolkeeper.api.systems.base import Registration
from poolkeeper.plan.registration.records import reconcile_record
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import Drain
from poolkeeper.plan.view import Pool, Unknown, View


def fast_path(view: View, now: datetime) -> Plan:
    """Drain the workers of terminating pods."""
    pool = view.pool
    if not (isinstance(pool, Pool) and _applies(view, pool)) or isinstance(view.records, Unknown):
        return Plan(now)
    decisions = (
        reconcile_record(pod, record, now)
        for name, cluster in view.clusters.items()
        if not (cluster.unsynced or isinstance(cluster.pods, Unknown))
        for pod in cluster.pods.values()
        if pod.deletion_timestamp and (record := view.records.get(pod.uid))
        if record.info.cluster == name
    )
    return Plan(now, [step for step in decisions if isinstance(step, Drain)])


def _applies(view: View, pool: Pool) -> bool:
    ours = pool.status.workflow_id == view.ref.workflow_id and keys.FINALIZER in pool.finalizers
    has_records = pool.profile.registry_type and pool.profile.registration is Registration.RECORDS
    return ours and bool(has_records) and not pool.deleted_at
