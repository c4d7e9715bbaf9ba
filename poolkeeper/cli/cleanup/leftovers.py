"""Finds a deleted pool's objects in this cluster, and the objects that have its finalizer."""

from dataclasses import dataclass, field

from poolkeeper.activities.cache.readers import is_rendered, label, read_pod, read_pool
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import ignoring
from poolkeeper.api import keys, kinds
from poolkeeper.api.kinds import Json
from poolkeeper.api.names import PoolRef
from poolkeeper.api.status import PoolStatus
from poolkeeper.cli.errors import fail
from poolkeeper.cli.kube import installation_of, list_objects
from poolkeeper.plan.view import Pool

_LABELLED = (kinds.CONFIG_MAP, kinds.CONTROLLER_REVISION, kinds.POD, kinds.WORKER)


@dataclass
class Leftovers:
    ref: PoolRef
    pool: Pool | None
    parent: Json | None
    revisions: list[Json]
    pods: list[Json]
    workers: list[Json]
    registries: list[Json]
    """The registries, Secrets and clusters are those that have the pool's finalizer."""
    secrets: list[Json] = field(default_factory=list)
    clusters: list[Json] | None = None
    """None if the user may not list WorkerClusters."""

    @property
    def status(self) -> PoolStatus:
        return self.pool.status if self.pool else PoolStatus()

    @property
    def is_empty(self) -> bool:
        own = self.pool, self.parent, self.revisions, self.pods, self.workers
        return not any((*own, self.registries, self.secrets, self.clusters))

    @property
    def is_orphaning(self) -> bool:
        """Whether the pool was deleted with --cascade=orphan."""
        orphaned = any(not found["metadata"].get("ownerReferences") for found in self.revisions)
        return self.pool is not None and (orphaned or "orphan" in self.pool.finalizers)


async def find(
    client: KubeClient, namespace: str, name: str, installation: str | None
) -> Leftovers:
    obj = await client.get(kinds.WORKER_POOL, namespace, name)
    pool = read_pool(obj) if obj else None
    selector = f"{keys.POOL}={name}"
    labelled = {kind: await list_objects(client, kind, namespace, selector) for kind in _LABELLED}
    registries = await list_objects(client, kinds.WORKER_REGISTRY, namespace)

    manager = installation_of(obj) if obj else ""
    if manager and installation not in (None, manager):
        fail(f"pool {name} belongs to installation {manager}, not {installation}")
    marked = [found for objects in labelled.values() for found in objects]
    installation = manager or installation or _infer_installation(name, marked, registries)
    ref = PoolRef(installation, namespace, name)

    config_maps, revisions, pods, workers = (
        [obj for obj in objects if label(obj, keys.INSTALLATION) == ref.installation]
        for objects in labelled.values()
    )
    parent = next((obj for obj in config_maps if obj["metadata"]["name"] == ref.parent), None)
    revisions = [obj for obj in revisions if is_rendered(kinds.CONTROLLER_REVISION, obj)]
    pods, registries = list(filter(read_pod, pods)), with_finalizer(registries, ref.finalizer)
    leftovers = Leftovers(ref, pool, parent, revisions, pods, workers, registries)
    await _find_secrets(client, leftovers)
    with ignoring(403):
        clusters = await list_objects(client, kinds.WORKER_CLUSTER)
        leftovers.clusters = with_finalizer(clusters, ref.cluster_finalizer)
    return leftovers


def _infer_installation(name: str, marked: list[Json], registries: list[Json]) -> str:
    """Infer the installation of a pool that is deleted, or whose status names none."""
    found = {label(obj, keys.INSTALLATION) for obj in marked} - {""}
    for finalizer in (f for obj in registries for f in obj["metadata"].get("finalizers", ())):
        if finalizer == PoolRef(candidate := finalizer.partition(".")[0], "", name).finalizer:
            found.add(candidate)
    if len(found) > 1:
        fail(f"{' and '.join(sorted(found))} each had a pool {name}; choose with --installation")
    return next(iter(found), "")


async def _find_secrets(client: KubeClient, leftovers: Leftovers) -> None:
    names = set(leftovers.status.held_secrets)
    # The spec is not parsed, so that the Secret of a registry of a newer type is found too.
    for settings in (part for obj in leftovers.registries for part in obj["spec"].values()):
        if isinstance(settings, dict) and "secretRef" in settings:
            names.add(settings["secretRef"]["name"])
    for name in sorted(names):
        if secret := await client.get(kinds.SECRET, leftovers.ref.namespace, name):
            without_data = {"metadata": secret["metadata"]}
            leftovers.secrets += with_finalizer([without_data], leftovers.ref.finalizer)


def with_finalizer(objects: list[Json], finalizer: str) -> list[Json]:
    return [obj for obj in objects if finalizer in obj["metadata"].get("finalizers", ())]
