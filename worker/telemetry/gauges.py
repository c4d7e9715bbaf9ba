"""The metrics that are read from the cache when asked for, so that none outlives its subject."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.metrics import TALLIES, Labels
from poolkeeper.api.names import LOCAL
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.view import Pool, Unknown, View


@dataclass(frozen=True)
class Gauge:
    name: str
    description: str
    unit: str = ""


WORKERS = Gauge("poolkeeper.workers", "Workers by state")
BUSY = Gauge("poolkeeper.workers.busy", "Workers that their registry says have work")
CONDITION = Gauge("poolkeeper.pool.condition", "1 if the pool's condition is True")
DRAIN_AGE = Gauge("poolkeeper.oldest_drain.age", "How long the oldest drain has lasted", "s")
OWED = Gauge("poolkeeper.owed_deletions", "Deletions elsewhere that are being retried")
OWED_AGE = Gauge("poolkeeper.oldest_owed_deletion.age", "How long the oldest has been owed", "s")
WATCH = Gauge("poolkeeper.watch.up", "1 if every watch of this kind is open")
CLUSTER = Gauge("poolkeeper.cluster.reachable", "1 if the WorkerCluster can be used")
REGISTRY = Gauge("poolkeeper.registry.reachable", "1 if the WorkerRegistry can be read")

GAUGES = (WORKERS, BUSY, CONDITION, DRAIN_AGE, OWED, OWED_AGE, WATCH, CLUSTER, REGISTRY)

Reading = tuple[str, float, Labels]
Readings = dict[str, list[tuple[float, Labels]]]


async def take_readings(world: Cache) -> Readings:
    found = list(_connections(world))
    registries: dict[tuple[str, str], bool] = {}
    for ref in world.refs():
        await asyncio.sleep(0)
        view = world.cached(ref)
        pool = view.pool
        if not isinstance(pool, Pool) or pool.status.workflow_id not in (None, ref.workflow_id):
            continue
        ours = {"namespace": ref.namespace, "pool": ref.name}
        found += [(name, value, ours | labels) for name, value, labels in _of_pool(view, pool)]
        if pool.registry_name:
            answer = view.routing if pool.profile.is_routed else view.records
            failing = any(isinstance(a, Unknown) and a.cause for a in (view.registry, answer))
            key = ref.namespace, pool.registry_name
            registries[key] = registries.get(key, True) and not failing
    for (namespace, name), reachable in registries.items():
        found.append((REGISTRY.name, reachable, {"namespace": namespace, "registry": name}))

    readings: Readings = defaultdict(list)
    for name, value, labels in found:
        readings[name].append((float(value), labels))
    return readings


def _of_pool(view: View, pool: Pool) -> Iterator[Reading]:
    status, now = pool.status, datetime.now(UTC)
    records = [] if isinstance(view.records, Unknown) else list(view.records.values())
    for state, n in (
        (WorkerState.ACTIVE, status.ready_replicas),
        (WorkerState.UNREADY, max(status.replicas - status.ready_replicas, 0)),
        (WorkerState.DRAINING, status.draining_replicas),
        (WorkerState.LOST, sum(record.state is WorkerState.LOST for record in records)),
    ):
        yield WORKERS.name, n, {"state": state.value}
    if not (pool.profile.is_routed or isinstance(view.records, Unknown)):
        yield BUSY.name, sum(record.busy for record in records), {}
    for condition in status.conditions:
        labels = {"condition": condition.type, "reason": condition.reason}
        yield CONDITION.name, condition.status == "True", labels

    drains = (pod.drain_started for _, pod in view.pods() if pod.alive and pod.drain_started)
    yield DRAIN_AGE.name, (now - min(drains, default=now)).total_seconds(), {}
    debts = (deletion.since for deletion in status.pending_deletions)
    yield OWED_AGE.name, (now - min(debts, default=now)).total_seconds(), {}
    yield OWED.name, status.pending_deletions_total, {}
    # Zeros too, or a rate would miss the first.
    for tally in TALLIES:
        yield tally.name, tally.counts[view.ref], {}


def _connections(world: Cache) -> Iterator[Reading]:
    connected, known = world.remotes.connected(), world.remotes.known()
    for name in () if isinstance(known, Unknown) else known:
        yield CLUSTER.name, name in connected, {"cluster": name}

    names = {cluster.client: name for name, cluster in connected.items()}
    watches: dict[tuple[str, str], bool] = {}
    for collection in world.collections():
        key = names.get(collection.client, LOCAL), collection.kind.name
        is_open = not any(store.unsynced for store in collection.stores.values())
        watches[key] = watches.get(key, True) and is_open
    for (cluster, kind), is_open in watches.items():
        yield WATCH.name, is_open, {"cluster": cluster, "kind": kind}
