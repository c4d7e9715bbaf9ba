"""Finding the pools that wait for a cluster or registry, and telling them to stop."""

from dataclasses import dataclass
from datetime import UTC, datetime

from poolkeeper.activities.cache.readers import read_cluster, read_pool, read_registry
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import keys
from poolkeeper.api.abandoned import Abandoned
from poolkeeper.api.kinds import GROUP, WORKER_CLUSTER, WORKER_POOL, WORKER_REGISTRY, Json, Kind
from poolkeeper.plan.cleanup.abandon import abandoned_objects, request_for
from poolkeeper.plan.view import Pool, SharedObject


@dataclass(frozen=True)
class Loss:
    namespace: str
    name: str
    left: list[str]
    pool: Pool | None = None
    finalizer: str = ""
    """All that there is of a pool that has gone."""


async def survey(
    target: str, namespace: str | None, only: str | None
) -> tuple[list[Loss], list[str]]:
    """The pools that can give up on it, and why the others that use it cannot."""
    losses, obstacles = [], []
    async with await KubeClient.connect(agent="poolkeeper-cli") as client:
        listed = await client.items(WORKER_POOL, namespace)
        pools = {(o["metadata"]["namespace"], o["metadata"]["name"]): read_pool(o) for o in listed}
        owner = await _owner(client, target, namespace)
    for (home, name), pool in pools.items():
        if only in (None, name) and _uses(pool, target):
            if obstacle := _why_not(pool, target):
                obstacles.append(f"Pool {home}/{name} {obstacle}.")
            else:
                losses.append(Loss(home, name, abandoned_objects(pool, target), pool))
    for finalizer in owner.finalizers if owner else ():
        prefix, _, name = finalizer.partition(f".{GROUP}/")
        home = prefix.partition(".")[0] if target.startswith("cluster/") else namespace or ""
        if (
            name
            and (home, name) not in pools
            and namespace in (None, home)
            and only in (None, name)
        ):
            left = ["whatever it had there; the pool has gone, and its status with it"]
            losses.append(Loss(home, name, left, finalizer=finalizer))
    return losses, obstacles


async def give_up(target: str, losses: list[Loss]) -> None:
    async with await KubeClient.connect(agent="poolkeeper-cli") as client:
        for loss in losses:
            if loss.pool is None:
                await _release(client, target, loss)
                continue
            earlier = loss.pool.requests.get(keys.ABANDON, "").split(",")
            others = [entry for entry in earlier if entry and not entry.startswith(f"{target}@")]
            value = ",".join([*others, request_for(loss.pool, target) or ""])
            patch = {"metadata": {"uid": loss.pool.uid, "annotations": {keys.ABANDON: value}}}
            await client.patch(WORKER_POOL, loss.namespace, loss.name, patch)


def _uses(pool: Pool, target: str) -> bool:
    kind, _, name = target.partition("/")
    return pool.registry_name == name if kind == "registry" else pool.placed(name) is not None


def _why_not(pool: Pool, target: str) -> str | None:
    kind, _, name = target.partition("/")
    if kind == "registry":
        degraded = pool.status.condition("Degraded")
        if not pool.deleted_at:
            return "cannot run without its registry; delete the pool first"
        stuck = pool.status.pending_deletions or (degraded and degraded.status == "True")
        return None if stuck else "can still use its registry, and is draining"
    if request_for(pool, target) is None:
        return "can reach that cluster, and so cleans up by itself"
    if name in pool.spec.weights and not pool.deleted_at:
        return "still names that cluster; remove it from spec.placement first"
    return None


def _place(target: str, namespace: str | None) -> tuple[Kind, str | None, str]:
    kind, _, name = target.partition("/")
    return (WORKER_CLUSTER, None, name) if kind == "cluster" else (WORKER_REGISTRY, namespace, name)


async def _owner(client: KubeClient, target: str, namespace: str | None) -> SharedObject | None:
    place = _place(target, namespace)
    try:
        found = await client.get(*place)
    except KubeError as error:
        if error.status != 403:  # A pool's author may abandon for that pool, without this right.
            raise
        return None
    return (
        found and (read_cluster(found) if place[0] == WORKER_CLUSTER else read_registry(found))
    ) or None


async def _release(client: KubeClient, target: str, loss: Loss) -> None:
    """No pool is left to annotate, so its finalizer is taken off from here."""
    place = _place(target, loss.namespace)
    entry = Abandoned(target=target, request="", at=datetime.now(UTC), left=loss.left)
    record: Json = {"status": {"abandoned": {f"{loss.namespace}/{loss.name}": entry.to_json()}}}
    found = await client.patch(*place, record, "status")
    others = [name for name in found["metadata"].get("finalizers", ()) if name != loss.finalizer]
    guard = {"resourceVersion": found["metadata"]["resourceVersion"]}
    await client.patch(*place, {"metadata": guard | {"finalizers": others}})
