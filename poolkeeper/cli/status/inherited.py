"""The versions that temporal-worker-controller has left beside a pool that took over from it."""

from poolkeeper.activities.cache.readers import read_pool
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import ignoring
from poolkeeper.api.kinds import DEPLOYMENT, Json

_OWNER, _BUILD_ID = "temporal.io/deployment-name", "temporal.io/build-id"


async def inherited_versions(client: KubeClient, pool_obj: Json) -> list[Json]:
    """Empty for a user who may not list Deployments."""
    pool, deployments = read_pool(pool_obj), []
    if not pool.profile.is_routed:
        return []
    # That controller calls a Worker Deployment NAMESPACE/NAME, and labels its Deployments NAME.
    renamed = (pool.spec.router.deployment_name or "").rpartition("/")[2]
    with ignoring(403):
        deployments = await client.items(DEPLOYMENT, pool_obj["metadata"]["namespace"], _BUILD_ID)
    return [
        {
            "name": labels[_BUILD_ID],
            "deployment": found["metadata"]["name"],
            "current": labels[_BUILD_ID] == pool.status.current_version,
            "replicas": found["spec"]["replicas"],
            "readyReplicas": found.get("status", {}).get("readyReplicas", 0),
        }
        for found in deployments
        if (labels := found["metadata"]["labels"]).get(_OWNER) in (pool.name, renamed or pool.name)
    ]
