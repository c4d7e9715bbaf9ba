"""Finds the pools that wait for a lost cluster or registry, and asks them to abandon it."""

from dataclasses import dataclass
from datetime import UTC, datetime

from poolkeeper.activities.cache.readers import read_cluster, read_pool, read_registry
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import ignoring
from poolkeeper.api import keys
from poolkeeper.api.kinds import GROUP, WORKER_CLUSTER, WORKER_POOL, WORKER_REGISTRY, Kind
from poolkeeper.api.status import Abandoned
from poolkeeper.cli.kube import connect, remove_finalizer, try_read
from poolkeeper.plan.cleanup.abandon import abandoned_objects, request_for
from poolkeeper.plan.view import Pool


@dataclass(frozen=True)
class AffectedPool:
    namespace: str
    name: str
    left: list[str]
    pool: Pool | None = None
    finalizer: str = ""
    """For a deleted pool, the finalizer that it left on the cluster or registry."""


async def find_affected(
    target: str, namespace: str | None, only: str | None
) -> tuple[list[AffectedPool], list[str]]:
    """The pools that can abandon the target, and why its other users cannot."""
    affected, reasons, found = [], [], None
    kind, _, target_name = path = _target_path(target, namespace)
    async with await connect() as client:
        listed = await client.items(WORKER_POOL, namespace)
        pools = {(o["metadata"]["namespace"], o["metadata"]["name"]): read_pool(o) for o in listed}
        with ignoring(403):  # A pool's author may abandon for that pool, without this right.
            found = await client.get(*path)
    is_cluster = kind == WORKER_CLUSTER
    if found and not try_read(read_cluster if is_cluster else read_registry, found):
        reasons.append(f"This release cannot parse {kind.name} {target_name}.")
    for (pool_namespace, name), pool in pools.items():
        if only in (None, name) and _uses(pool, target):
            if reason := _why_not(pool, target):
                reasons.append(f"Pool {pool_namespace}/{name} {reason}.")
            else:
                left = abandoned_objects(pool, target)
                affected.append(AffectedPool(pool_namespace, name, left, pool))
    for finalizer in found["metadata"].get("finalizers", ()) if found else ():
        prefix, _, name = finalizer.partition(f".{GROUP}/")
        pool_namespace = prefix.partition(".")[0] if is_cluster else namespace or ""
        selected = namespace in (None, pool_namespace) and only in (None, name)
        if name and selected and (pool_namespace, name) not in pools:
            left = ["whatever it had there; the pool is deleted, and its status with it"]
            affected.append(AffectedPool(pool_namespace, name, left, finalizer=finalizer))
    return affected, reasons


async def abandon_target(target: str, affected: list[AffectedPool]) -> None:
    async with await connect() as client:
        for entry in affected:
            if entry.pool is None:
                await _abandon_for_deleted_pool(client, target, entry)
                continue
            earlier = entry.pool.requests.get(keys.ABANDON, "").split(",")
            others = [item for item in earlier if item and not item.startswith(f"{target}@")]
            value = ",".join([*others, request_for(entry.pool, target) or ""])
            patch = {"metadata": {"uid": entry.pool.uid, "annotations": {keys.ABANDON: value}}}
            await client.patch(WORKER_POOL, entry.namespace, entry.name, patch)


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


def _target_path(target: str, namespace: str | None) -> tuple[Kind, str | None, str]:
    kind, _, name = target.partition("/")
    return (WORKER_CLUSTER, None, name) if kind == "cluster" else (WORKER_REGISTRY, namespace, name)


async def _abandon_for_deleted_pool(client: KubeClient, target: str, entry: AffectedPool) -> None:
    """A deleted pool cannot be annotated, so the command removes the pool's finalizer itself."""
    path = _target_path(target, entry.namespace)
    abandoned = Abandoned(target=target, request="", at=datetime.now(UTC), left=entry.left)
    record = {f"{entry.namespace}/{entry.name}": abandoned.to_json()}
    found = await client.patch(*path, {"status": {"abandoned": record}}, "status")
    await remove_finalizer(client, path[0], found, entry.finalizer)
