"""What each cluster is to a pool: wanted or not, written to or not, seen or not.

Before anything is made in another cluster, two things record it. The pool's status has the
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
        names |= {name for name in view.worker_clusters if is_held(view, name)}
    return names - {LOCAL, ""}


def with_clusters(view: View, remote: dict[str, ClusterView]) -> View:
    clusters = {
        name: _as_believed(view, name, found)
        for name, found in remote.items()
        if not _is_anothers(view, name, found)
    }
    return replace(view, clusters={**view.clusters, **clusters})


def is_allowed(view: View, name: str) -> bool:
    """A cluster that does not exist refuses nobody. It is only unreachable."""
    found = view.worker_cluster(name)
    return found is None or found.spec.allows(view.ref.namespace)


def is_wanted(view: View, name: str) -> bool:
    pool = view.pool
    named = isinstance(pool, Pool) and not pool.deleted_at and name in pool.spec.weights
    return named and is_allowed(view, name)


def is_held(view: View, name: str) -> bool:
    found = view.worker_cluster(name)
    return found is not None and view.ref.cluster_finalizer in found.finalizers


def recorded_identity(view: View, name: str) -> str | None:
    row = view.pool.placed(name) if isinstance(view.pool, Pool) else None
    return row.identity if row else None


def is_open(view: View, name: str) -> bool:
    """Whether objects may be made there."""
    recorded = is_held(view, name) and recorded_identity(view, name) is not None
    cluster = view.clusters[name]
    return name == LOCAL or (recorded and not (cluster.unsynced or cluster.abandoned))


def hidden(view: View) -> dict[str, Unknown]:
    """The other clusters that may hold something of the pool, and cannot be seen."""
    may_be_held = isinstance(view.worker_clusters, Unknown)
    return {
        name: blind
        for name, cluster in sorted(view.clusters.items())
        if name != LOCAL and (blind := cluster.unsynced)
        if may_be_held or is_held(view, name) or recorded_identity(view, name)
    }


def _is_anothers(view: View, name: str, cluster: ClusterView) -> bool:
    """An operator elsewhere may have our installation's name. Its pools are not ours to sweep."""
    anchor = cluster.find(CONFIG_MAP, view.ref.parent)
    foreign = isinstance(anchor, Parent) and anchor.home not in ("", view.home)
    return foreign and name not in clusters_in_view(view)


def _as_believed(view: View, name: str, cluster: ClusterView) -> ClusterView:
    found, recorded = view.worker_cluster(name), recorded_identity(view, name)
    if found and recorded and found.status.identity not in (None, recorded):
        message = "its WorkerCluster has been made anew, and leads to another cluster"
        cluster = ClusterView.unseen(Unknown(message, "ClusterChanged"))
    if not (cluster.unsynced and isinstance(view.pool, Pool)) or is_wanted(view, name):
        return cluster
    given_up = any(entry.target == f"cluster/{name}" for entry in view.pool.status.abandoned)
    return ClusterView.given_up() if given_up else cluster
