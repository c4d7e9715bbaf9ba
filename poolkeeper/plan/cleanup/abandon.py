"""Giving up on a cluster or registry that is gone for good.

A request names one outage of one pool. So a copy of it, or one that stays on the pool after the
cluster has come back, gives up on nothing.
"""

from poolkeeper.api import keys
from poolkeeper.api.abandoned import Abandoned
from poolkeeper.api.model import timestamp
from poolkeeper.plan.clusters.access import hidden, is_wanted
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import Abandon, count
from poolkeeper.plan.view import Pool, View

_MOST_LINES = 30


def request_for(pool: Pool, target: str) -> str | None:
    """`target` is cluster/NAME or registry/NAME. None if the pool is not kept waiting by it."""
    kind, _, name = target.partition("/")
    if kind == "registry":
        return f"{target}@{pool.uid}" if pool.deleted_at and name == pool.registry_name else None
    row = pool.placed(name)
    since = row and row.unreachable_since
    return f"{target}@{pool.uid}@{timestamp(since)}" if since else None


def abandoned_objects(pool: Pool, target: str) -> list[str]:
    """As far as the status tells."""
    kind, _, name = target.partition("/")
    status, row = pool.status, pool.placed(name)
    if kind == "cluster":
        applied = (key.split("/") for key in sorted(status.applied))
        lines = [f"{what} {called}" for cluster, what, called in applied if cluster == name]
        pods = row.replicas + row.draining_replicas if row else 0
        lines.insert(0, f"{count(pods, 'pod')} when last seen, which may be at work")
    elif pool.profile.is_routed:
        lines = [f"Temporal version {version.name}" for version in status.versions]
        lines += [f"Worker Deployment {c.deployment_name}" for c in [status.connection] if c]
    else:
        workers = status.replicas + status.draining_replicas
        lines = [f"the records of {count(workers, 'worker')}, when last seen"]
        lines += [d.target for d in status.pending_deletions if d.target.endswith(f" {name}")]
    more = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + ([f"and {more} more"] if more > 0 else [])


def has_given_up_registry(pool: Pool) -> bool:
    return any(entry.target == f"registry/{pool.registry_name}" for entry in pool.status.abandoned)


def hear_requests(plan: Plan, view: View, pool: Pool) -> None:
    def still_holds(entry: Abandoned) -> bool:
        kind, _, name = entry.target.partition("/")
        return kind != "cluster" or name not in view.clusters or view.clusters[name].abandoned

    plan.findings["abandoned"] = [entry for entry in pool.status.abandoned if still_holds(entry)]
    done = {entry.target for entry in pool.status.abandoned}
    lost = [f"cluster/{name}" for name in hidden(view) if not is_wanted(view, name)]
    for request in sorted(set(pool.requests.get(keys.ABANDON, "").split(","))):
        target = request.partition("@")[0]
        applies = target in lost or target.startswith("registry/")
        if applies and target not in done and request == request_for(pool, target):
            plan.add(Abandon(target, request, tuple(abandoned_objects(pool, target))))
