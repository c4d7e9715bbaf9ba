"""Checks the Ready condition of each WorkerCluster."""

from poolkeeper.activities.cache.readers import read_cluster
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.cluster import ClusterStatus
from poolkeeper.api.kinds import WORKER_CLUSTER, Json
from poolkeeper.api.names import LOCAL
from poolkeeper.cli.doctor.findings import Finding, unparsable
from poolkeeper.cli.doctor.fixes import fix_for
from poolkeeper.cli.doctor.scope import Scope
from poolkeeper.cli.kube import try_read


async def check_clusters(scope: Scope) -> list[Finding]:
    used = placed_in(scope.pools)
    try:
        listed = await scope.client.items(WORKER_CLUSTER, None)
    except KubeError as error:
        if used or error.status not in (403, 404):
            raise
        return []
    clusters = {cluster["metadata"]["name"]: cluster for cluster in listed}
    fix = "create it, or take it out of the pool's placement"
    findings = [
        Finding("failed", f"Cluster {name}", "a pool is placed there, but it does not exist", fix)
        for name in sorted(used - clusters.keys())
    ]
    for name, obj in clusters.items():
        allowed = obj["spec"].get("allowedNamespaces", ())
        if name in used or not scope.namespaces or {*scope.namespaces} & {*allowed}:
            subject, cluster = f"Cluster {name}", try_read(read_cluster, obj)
            findings.append(_readiness(subject, cluster.status) if cluster else unparsable(subject))
    return findings


def placed_in(pools: list[Json]) -> set[str]:
    """The remote clusters that these pools have, or should have, workers in."""
    wanted = [c for pool in pools for c in pool["spec"].get("placement", {}).get("clusters", ())]
    recorded = [c for pool in pools for c in (pool.get("status") or {}).get("clusters", ())]
    return {cluster["name"] for cluster in wanted + recorded} - {LOCAL}


def _readiness(subject: str, status: ClusterStatus) -> Finding:
    ready = next((c for c in status.conditions if c.type == "Ready"), None)
    if ready is None:
        fix = "start the operator, with the chart's `rbac.remoteClusters`"
        return Finding("failed", subject, "no operator has checked it", fix)
    if ready.status == "True":
        return Finding("ok", subject, "Ready")
    return Finding("failed", subject, f"{ready.reason}: {ready.message}", fix_for(ready.reason))
