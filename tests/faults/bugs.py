"""Bugs that other controllers have had, planted in a forked operator for the rig to catch."""

from dataclasses import dataclass, replace

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.cache.collection import Collection
from poolkeeper.activities.cache.store import Store
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api.pool import PoolSpec
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan import fast_path
from poolkeeper.plan.registration import records
from poolkeeper.plan.resources import apply
from poolkeeper.plan.steps import Deregister, Drain
from poolkeeper.plan.view import OneShotState, Pool
from poolkeeper.plan.workers import WorkerPod
from poolkeeper.worker.signals.dispatcher import Dispatcher
from support import promises

BUGS = {}


@dataclass(frozen=True)
class Bug:
    plant: object
    plan: str
    """A plan that passes without the bug."""
    promise: str
    description: str

    def is_caught(self, outcome):
        return any(p == self.promise and self.description in what for p, what in outcome.violations)


def bug(*expected):
    def register(plant):
        BUGS[plant.__name__.replace("_", "-")] = Bug(plant, *expected)
        return plant

    return register


def wrap(owner, name):
    """Replace a function with one that gets the original first. Fails if there is no original."""
    original = getattr(owner, name)
    return lambda new: setattr(owner, name, lambda *args, **named: new(original, *args, **named))


@bug("repair", promises.NO_MISSING_PIECES, "a deleted ConfigMap is back")
def skip_on_equal_hash():
    @wrap(apply, "_due")
    def due(original, live, last, render_hash, now):
        if last and last.render == render_hash:
            return None
        return original(live, last, render_hash, now)


@bug("evict", promises.NO_GHOSTS, "a terminating pod's worker is Draining")
def ip_check_before_deletion_check():
    @wrap(records, "reconcile_record")
    def reconcile_record(original, pod, record, *rest):
        if pod and not pod.address and record.state is WorkerState.UNREADY:
            return None
        return original(pod, record, *rest)

    fast_path.reconcile_record = records.reconcile_record


@bug("scale/slow-start/scale-deployments-crew-v1-to-2.1", promises.ONLY_ITS_OWN, "a running")
def trusting_an_unsynced_cache():
    @wrap(Store, "of")
    def of(original, store, *rest):
        return {} if store.unsynced and store.source.kind.name == "Pod" else original(store, *rest)

    @wrap(Collection, "live_one")
    async def live_one(original, collection, ref, name):
        if collection.kind.name == "Pod":
            return collection.cached(ref).get(name)
        return await original(collection, ref, name)


@bug(
    "delete-unreachable/kill-after/status-pending-deletion.1",
    promises.NO_LEAKS,
    "the pool was removed before its Deployment",
)
def pending_deletions_in_memory():
    seen_alive = set()

    @wrap(Cache, "_with_remotes")
    def with_remotes(original, cache, view, read):
        pool = view.pool
        if isinstance(pool, Pool) and not pool.deleted_at:
            seen_alive.add(view.ref)
        if view.ref in seen_alive:
            return original(cache, view, read)
        if isinstance(pool, Pool):
            spec = PoolSpec(template=pool.spec.template, version=pool.spec.version)
            status = pool.status.model_copy(update={"clusters": []})
            view = replace(view, pool=replace(pool, spec=spec, status=status))
        return replace(view, worker_clusters={})


@bug("one-shot", promises.NO_SECOND_LIFE, "a used identity was registered again")
def reused_one_shot_identity():
    """A worker that has done its job is registered afresh, and keeps its pod."""
    OneShotState.used = property(lambda state: False, lambda state, value: None)

    @wrap(WorkerPod, "__init__")
    def init(original, worker, *arguments):
        original(worker, *arguments)
        worker.leaving = worker.pod.drain_started is not None or worker.out_of_service

    @wrap(records, "reconcile_record")
    def reconcile_record(original, pod, record, *rest):
        step = original(pod, record, *rest)
        return Deregister(record, False) if isinstance(step, Drain) and record.used else step


@bug("one-shot+redis", promises.NO_SECOND_LIFE, "a used identity was registered again")
def reused_identity_in_an_external_registry():
    reused_one_shot_identity()


@bug("create", promises.QUIET_AT_REST, "the operator keeps writing")
def signal_at_every_resync():
    @wrap(Dispatcher, "_resync")
    async def resync(original, dispatcher):
        for ref in dispatcher._cache.refs():
            await dispatcher._shared.workflows.reconcile(ref, "nothing to do")
        await original(dispatcher)


@bug("recreate/late/delete-configmaps-crew-settings.1", promises.ONLY_ITS_OWN, "names no UID")
def delete_without_its_uid():
    @wrap(KubeClient, "request")
    def request(original, client, method, path, body=None, *rest, **named):
        if method == "DELETE":
            body = body | {"preconditions": None}
        return original(client, method, path, body, *rest, **named)
