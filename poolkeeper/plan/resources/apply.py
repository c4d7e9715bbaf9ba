"""Which rendered objects to apply, and which to prune."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from poolkeeper.api.kinds import CONFIG_MAP, CONTROLLER_REVISION, WORKER_POOL, Json, Kind
from poolkeeper.api.names import LOCAL, digest
from poolkeeper.api.status import AppliedObject
from poolkeeper.plan.clusters.access import is_open, is_wanted
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import Apply, Manifest, Prune, object_key
from poolkeeper.plan.view import Pool, Rendered, Unknown, View

INVALID = "InvalidSpec"

# Another writer that keeps editing or deleting an object gets this many instant answers.
INSTANT_REPAIRS = 5


@dataclass
class Inventory:
    """All that the pool should have."""

    manifests: dict[str, Manifest] = field(default_factory=dict)
    spared: set[str] = field(default_factory=set)
    """Keys of objects that are wanted but cannot be rendered now."""

    def add(self, manifest: Manifest) -> None:
        self.manifests[manifest.key] = manifest

    def __contains__(self, key: str) -> bool:
        return key in self.manifests or key in self.spared


def apply_missing(plan: Plan, view: View, pool: Pool, inventory: Inventory) -> bool:
    """Plan the applies. Returns whether every object has been applied as it is rendered now."""
    complete = True
    for key, manifest in inventory.manifests.items():
        if not is_open(view, manifest.cluster):
            complete &= not is_wanted(view, manifest.cluster)
            continue
        owners = _owners(view, pool, manifest)
        receipt = pool.status.applied.get(key)
        live = view.clusters[manifest.cluster].find(manifest.kind, manifest.name)
        if isinstance(live, Unknown):
            plan.cannot_see(live)
        if owners is None:
            complete = False
            continue

        render_hash = _hash(pool, manifest, owners)
        if pool.deleted_at:
            # To own it anew would undo an orphaning. The hash stays, so that nothing is rewritten.
            owners = [owner for owner in owners if owner["uid"] != pool.uid]
        unchanged = receipt is not None and receipt.render == render_hash
        complete &= unchanged
        if receipt and unchanged and receipt.refusal:
            plan.fault(receipt.refusal.reason, receipt.refusal.message)
        if plan.has_passed(_due(live, receipt, render_hash, plan.now), "the next try at an apply"):
            missing = live is None
            plan.add(
                Apply(manifest.cluster, manifest, tuple(owners), render_hash, receipt, missing)
            )
    return complete


def is_as_applied(view: View, pool: Pool, manifest: Manifest) -> bool:
    receipt, owners = pool.status.applied.get(manifest.key), _owners(view, pool, manifest)
    return bool(receipt and owners is not None and receipt.render == _hash(pool, manifest, owners))


def prune_unwanted(plan: Plan, view: View, inventory: Inventory) -> None:
    for cluster, kind, found in existing(view):
        if not found.terminating and object_key(cluster, kind, found.name) not in inventory:
            plan.add(Prune(cluster, kind, found))


def existing(view: View) -> list[tuple[str, Kind, Rendered]]:
    """Every rendered object that is known to exist, but for the anchors."""
    return [
        (name, kind, found)
        for name, cluster in sorted(view.clusters.items())
        for kind, objects in sorted(cluster.objects.items())
        if not isinstance(objects, Unknown)
        for _, found in sorted(objects.items())
        if (kind, found.name) != (CONFIG_MAP, view.ref.parent)
    ]


def _due(
    live: Rendered | Unknown | None, receipt: AppliedObject | None, render_hash: str, now: datetime
) -> datetime | None:
    """When to apply, if at all. An equal hash alone never justifies a skip."""
    if isinstance(live, Unknown):
        # Without a read, only an object known to be ours can be written.
        if not (live.cause and receipt and receipt.uid):
            return None
    elif live is not None and live.terminating:
        return None
    if receipt is None or receipt.render != render_hash:
        return now
    if receipt.refusal:
        # Deleting an object is how a refused change to an immutable field is mended.
        deleted = live is None and receipt.uid
        longest = 10 if deleted else 300 if receipt.refusal.reason == INVALID else 60
        return _backed_off(receipt.at, receipt.repeats, longest)
    if isinstance(live, Unknown):
        return _backed_off(receipt.at, receipt.repeats, 60)
    if live is not None and (live.uid, live.fields) == (receipt.uid, receipt.fields):
        return None
    excess = receipt.repeats - INSTANT_REPAIRS
    return now if excess < 0 else _backed_off(receipt.at, excess, 60)


def _backed_off(since: datetime, repeats: int, longest: int) -> datetime:
    return since + timedelta(seconds=min(2 << min(repeats, 10), longest))


def _owners(view: View, pool: Pool, manifest: Manifest) -> list[Json] | None:
    """None while the anchor, which comes before all else, does not exist."""
    anchor_key = object_key(manifest.cluster, CONFIG_MAP, view.ref.parent)
    if manifest.key == anchor_key:
        return []
    anchor = view.parent(manifest.cluster)
    known = pool.status.applied.get(anchor_key) if isinstance(anchor, Unknown) else anchor
    if known is None or not known.uid:
        return None
    by_pool = _reference(WORKER_POOL, pool.name, pool.uid)
    if manifest.kind == CONTROLLER_REVISION:
        # Owned by the pool alone, it shows afterwards whether a deletion was meant to orphan.
        return [by_pool]
    by_anchor = _reference(CONFIG_MAP, view.ref.parent, known.uid)
    return [by_anchor, by_pool] if manifest.cluster == LOCAL else [by_anchor]


def _hash(pool: Pool, manifest: Manifest, owners: list[Json]) -> str:
    return digest([manifest.body, pool.uid, [owner["uid"] for owner in owners]])


def _reference(kind: Kind, name: str, uid: str) -> Json:
    return {"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": uid}
