"""Which rendered objects to apply, and which to prune."""

from datetime import datetime, timedelta

from poolkeeper.api.kinds import CONFIG_MAP, CONTROLLER_REVISION, WORKER_POOL, Json
from poolkeeper.api.names import LOCAL, digest
from poolkeeper.api.status import AppliedObject
from poolkeeper.plan.backoff import Backoff
from poolkeeper.plan.cleanup.deletions import prune
from poolkeeper.plan.clusters.access import is_wanted, may_create_in
from poolkeeper.plan.desired import DesiredState
from poolkeeper.plan.resources.inventory import Inventory
from poolkeeper.plan.result import Decisions, Problem, Timer, Wait
from poolkeeper.plan.steps import Apply, Manifest, object_key
from poolkeeper.plan.view import Pool, Rendered, Unknown, View

INVALID = "InvalidSpec"
APPLYING = Wait("Applying", "applying the spec")

# When another writer keeps editing or deleting an object, repairs back off after this many.
INSTANT_REPAIRS = 5


def apply_objects(
    view: View, pool: Pool, desired: DesiredState, inventory: Inventory, now: datetime
) -> Decisions:
    if pool.deleted_at and not (desired.versions or any(pod.alive for _, pod in view.pods())):
        return  # The teardown may have begun before something became unreachable.
    for key, manifest in inventory.manifests.items():
        if not may_create_in(view, manifest.cluster):
            yield from [APPLYING] if is_wanted(view, manifest.cluster) else []
            continue
        live = view.clusters[manifest.cluster].find(manifest.kind, manifest.name)
        if isinstance(live, Unknown):
            yield live
        if (owners := _owners(view, pool, manifest)) is None:
            yield APPLYING
            continue

        last, render_hash = pool.status.applied.get(key), _hash(pool, manifest, owners)
        if last is None or last.render != render_hash:
            yield APPLYING
        elif last.refusal:
            yield Problem(last.refusal.reason, last.refusal.message)
        if due := _due(live, last, render_hash, now):
            # Owning an object again would undo an orphaning. The hash still counts that owner.
            kept = tuple(o for o in owners if not (pool.deleted_at and o["uid"] == pool.uid))
            step = Apply(manifest.cluster, manifest, kept, render_hash, last, missing=live is None)
            yield Timer(due, "the next try at an apply").then(step, now)


def prune_objects(view: View, inventory: Inventory) -> Decisions:
    for cluster, kind, found in view.rendered():
        if not found.terminating and object_key(cluster, kind, found.name) not in inventory:
            yield prune(view, cluster, kind, found)


def is_as_applied(view: View, pool: Pool, manifest: Manifest) -> bool:
    last, owners = pool.status.applied.get(manifest.key), _owners(view, pool, manifest)
    return bool(last and owners is not None and last.render == _hash(pool, manifest, owners))


def _due(
    live: Rendered | Unknown | None, last: AppliedObject | None, render_hash: str, now: datetime
) -> datetime | None:
    """When to apply, if at all. An equal hash alone never justifies a skip."""
    if isinstance(live, Unknown):
        # Without a read, only an object that is known to be the pool's can be written.
        if not (live.cause and last and last.uid):
            return None
    elif live is not None and live.terminating:
        return None
    if last is None or last.render != render_hash:
        return now
    if last.refusal:
        # Users delete an object to get past a refused change of an immutable field.
        deleted = live is None and last.uid
        return _retry_at(last, 0, 10 if deleted else 300 if last.refusal.reason == INVALID else 60)
    if isinstance(live, Unknown):
        return _retry_at(last, 0, 60)
    if live is not None and (live.uid, live.fields) == (last.uid, last.fields):
        return None
    return now if last.repeats < INSTANT_REPAIRS else _retry_at(last, INSTANT_REPAIRS, 60)


def _retry_at(last: AppliedObject, free_attempts: int, longest: int) -> datetime:
    return last.at + timedelta(seconds=Backoff(2, longest).delay(last.repeats - free_attempts))


def _owners(view: View, pool: Pool, manifest: Manifest) -> list[Json] | None:
    """None while the parent ConfigMap, which is created first, does not exist."""
    parent_key = object_key(manifest.cluster, CONFIG_MAP, view.ref.parent)
    if manifest.key == parent_key:
        return []
    parent = view.parent(manifest.cluster)
    known = pool.status.applied.get(parent_key) if isinstance(parent, Unknown) else parent
    if known is None or not known.uid:
        return None
    by_pool = WORKER_POOL.reference(pool.name, pool.uid)
    if manifest.kind == CONTROLLER_REVISION:
        # Only the pool owns a revision, so one that outlives the pool shows an orphaning deletion.
        return [by_pool]
    by_parent = CONFIG_MAP.reference(view.ref.parent, known.uid)
    return [by_parent, by_pool] if manifest.cluster == LOCAL else [by_parent]


def _hash(pool: Pool, manifest: Manifest, owners: list[Json]) -> str:
    return digest([manifest.body, pool.uid, [owner["uid"] for owner in owners]])
