"""Decide, for each cluster, whether the pool may read it and write to it.

Two records exist before anything is created in another cluster: the pool's status has the
cluster's identity, and the WorkerCluster has the pool's finalizer, which outlives the pool.
"""

from dataclasses import replace

from poolkeeper.api.kinds import CONFIG_MAP
from poolkeeper.api.names import LOCAL
from poolkeeper.plan.view import ClusterView, Parent, Pool, Unknown, View


def clusters_in_view(view: View) -> set[str]:
    """The other clusters that the pool names, or may have used."""
    names = set()
    if isinstance(view.pool, Pool):
        names |= {*view.pool.spec.weights, *(row.name for row in view.pool.status.clusters)}
    if not isinstance(view.records, Unknown):
        names |= {record.info.cluster for record in view.records.values()}
    if not isinstance(view.worker_clusters, Unknown):
        names |= {name for name in view.worker_clusters if has_finalizer(view, name)}
    return names - {LOCAL, ""}


def with_clusters(view: View, remote: dict[str, ClusterView]) -> View:
    clusters = {
        name: _trusted(view, name, found)
        for name, found in remote.items()
        if not _belongs_to_another_operator(view, name, found)
    }
    return replace(view, clusters={**view.clusters, **clusters})


def is_allowed(view: View, name: str) -> bool:
    """A WorkerCluster that does not exist counts as unreachable, and not as refusing the pool."""
    found = view.worker_cluster(name)
    return found is None or found.spec.allows(view.ref.namespace)


def is_wanted(view: View, name: str) -> bool:
    """Whether the pool should have workers in the cluster."""
    pool = view.pool
    named = isinstance(pool, Pool) and not pool.deleted_at and name in pool.spec.weights
    return named and is_allowed(view, name)


def has_finalizer(view: View, name: str) -> bool:
    found = view.worker_cluster(name)
    return found is not None and view.ref.cluster_finalizer in found.finalizers


def recorded_identity(view: View, name: str) -> str | None:
    row = view.pool.placed(name) if isinstance(view.pool, Pool) else None
    return row.identity if row else None


def may_create_in(view: View, name: str) -> bool:
    recorded = has_finalizer(view, name) and recorded_identity(view, name) is not None
    cluster = view.clusters[name]
    return name == LOCAL or (recorded and not (cluster.unsynced or cluster.abandoned))


def unreachable_clusters(view: View) -> dict[str, Unknown]:
    """The other clusters that may have objects of the pool, and cannot be read."""
    finalizers_unknown = isinstance(view.worker_clusters, Unknown)
    return {
        name: cause
        for name, cluster in sorted(view.clusters.items())
        if name != LOCAL and (cause := cluster.unsynced)
        if finalizers_unknown or has_finalizer(view, name) or recorded_identity(view, name)
    }


def _belongs_to_another_operator(view: View, name: str, cluster: ClusterView) -> bool:
    """An operator in a third cluster may have the same installation name and pool name."""
    parent = cluster.find(CONFIG_MAP, view.ref.parent)
    foreign = isinstance(parent, Parent) and parent.home not in ("", view.home)
    return foreign and name not in clusters_in_view(view)


def _trusted(view: View, name: str, cluster: ClusterView) -> ClusterView:
    found, recorded = view.worker_cluster(name), recorded_identity(view, name)
    if found and recorded and found.status.identity not in (None, recorded):
        message = "its WorkerCluster has been created again, and leads to another cluster"
        cluster = ClusterView.unreachable(Unknown(message, "ClusterChanged"))
    if not (cluster.unsynced and isinstance(view.pool, Pool)) or is_wanted(view, name):
        return cluster
    return ClusterView.as_abandoned() if view.pool.has_abandoned(f"cluster/{name}") else cluster
