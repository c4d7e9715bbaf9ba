"""Finding what a pool still has, and holds, in this cluster."""

from dataclasses import dataclass, field

from poolkeeper.activities.cache.readers import (
    is_rendered,
    label,
    read_pod,
    read_pool,
    read_registry,
)
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import keys
from poolkeeper.api.kinds import (
    CONFIG_MAP,
    CONTROLLER_REVISION,
    POD,
    SECRET,
    WORKER,
    WORKER_CLUSTER,
    WORKER_POOL,
    WORKER_REGISTRY,
    Json,
    Kind,
)
from poolkeeper.api.names import PoolRef
from poolkeeper.cli.errors import fail
from poolkeeper.plan.view import Pool

_LABELLED = (CONFIG_MAP, CONTROLLER_REVISION, POD, WORKER)


@dataclass
class Remains:
    ref: PoolRef
    pool: Pool | None
    parent: Json | None
    revisions: list[Json]
    pods: list[Json]
    workers: list[Json]
    registries: list[Json]
    """These and the next two have the pool's finalizer."""
    secrets: list[Json] = field(default_factory=list)
    clusters: list[Json] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """What may have it too, but could not be read."""

    @property
    def is_empty(self) -> bool:
        own = self.pool, self.parent, self.revisions, self.pods, self.workers
        return not any((*own, self.registries, self.secrets, self.clusters))

    @property
    def is_orphaning(self) -> bool:
        """Whether it was deleted with --cascade=orphan."""
        unlabelled = any(not found["metadata"].get("ownerReferences") for found in self.revisions)
        return self.pool is not None and (unlabelled or "orphan" in self.pool.finalizers)


async def find(client: KubeClient, namespace: str, name: str, installation: str | None) -> Remains:
    obj = await client.get(WORKER_POOL, namespace, name)
    pool = read_pool(obj) if obj else None
    labelled = {k: await _listed(client, k, namespace, f"{keys.POOL}={name}") for k in _LABELLED}
    registries = await _listed(client, WORKER_REGISTRY, namespace)

    keeper = (pool.status.workflow_id or "").partition("/")[0] if pool else ""
    if keeper and installation not in (None, keeper):
        fail(f"pool {name} belongs to installation {keeper}, not {installation}")
    marked = [found for objects in labelled.values() for found in objects]
    installation = keeper or installation or _whose(name, marked, registries)
    ref = PoolRef(installation, namespace, name)

    def ours(kind: Kind) -> list[Json]:
        return [o for o in labelled[kind] if label(o, keys.INSTALLATION) == ref.installation]

    remains = Remains(
        ref,
        pool,
        anchor=next((o for o in ours(CONFIG_MAP) if o["metadata"]["name"] == ref.parent), None),
        revisions=[o for o in ours(CONTROLLER_REVISION) if is_rendered(CONTROLLER_REVISION, o)],
        pods=[pod for pod in ours(POD) if read_pod(pod)],
        workers=ours(WORKER),
        registries=_holding(registries, ref.finalizer),
    )
    await _find_secrets(client, remains)
    await _find_clusters(client, remains)
    return remains


def _whose(name: str, marked: list[Json], registries: list[Json]) -> str:
    """For a pool that is gone, or that no operator has described."""
    found = {label(obj, keys.INSTALLATION) for obj in marked} - {""}
    for hold in (hold for obj in registries for hold in obj["metadata"].get("finalizers", ())):
        if hold == PoolRef(candidate := hold.partition(".")[0], "", name).finalizer:
            found.add(candidate)
    if len(found) > 1:
        fail(f"{' and '.join(sorted(found))} each had a pool {name}; choose with --installation")
    return next(iter(found), "")


async def _find_secrets(client: KubeClient, remains: Remains) -> None:
    names = set(remains.pool.status.held_secrets if remains.pool else ())
    names |= {name for obj in remains.registries if (name := read_registry(obj).spec.secret_name)}
    for name in sorted(names):
        if secret := await client.get(SECRET, remains.ref.namespace, name):
            remains.secrets += _holding([{"metadata": secret["metadata"]}], remains.ref.finalizer)


async def _find_clusters(client: KubeClient, remains: Remains) -> None:
    try:
        remains.clusters = _holding(
            await _listed(client, WORKER_CLUSTER), remains.ref.cluster_finalizer
        )
    except KubeError as error:
        if error.status != 403:
            raise
        if remains.pool is None or remains.pool.status.clusters:
            remains.unread.append("WorkerClusters")


async def _listed(
    client: KubeClient, kind: Kind, namespace: str | None = None, labels: str = ""
) -> list[Json]:
    try:
        return await client.items(kind, namespace, labels)
    except KubeError as error:
        if error.status != 404:
            raise
        return []  # Its CRD has been deleted.


def _holding(objects: list[Json], finalizer: str) -> list[Json]:
    return [obj for obj in objects if finalizer in obj["metadata"].get("finalizers", ())]
