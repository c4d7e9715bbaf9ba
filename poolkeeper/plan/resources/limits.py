"""The limits that the API server cannot check. Each keeps an object small enough for etcd.

Past one, nothing more is added. What exists is kept and repaired as before.
"""

from collections.abc import Mapping

from poolkeeper.api.kinds import CONTROLLER_REVISION
from poolkeeper.api.status import AppliedObject
from poolkeeper.plan.resources.apply import Inventory
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import count
from poolkeeper.plan.view import Pool, SharedObject

KIB = 1024
LARGEST_OBJECT = 1536 * KIB
"""etcd's default."""
ROOM_FOR_RECEIPTS = 768 * KIB
ROOM_FOR_FINALIZERS = 512 * KIB

_EXCEEDED = "LimitExceeded"
_REST_OF_THE_STATUS = 128 * KIB
# `kubectl apply` keeps a copy of the spec in an annotation, if it fits there.
_LARGEST_ANNOTATION = 256 * KIB
_RECEIPT, _VERSION_ROW = 230, 320
_REFUSALS_IN_FULL = 20


def fit_in_status(plan: Plan, pool: Pool, inventory: Inventory) -> None:
    """Leave out the new objects for whose receipts there is no room."""
    new = [key for key in inventory.manifests if key not in pool.status.applied]
    if not new:
        return
    spec = len(pool.spec.model_dump_json(exclude_defaults=True).encode())
    beside_the_spec = LARGEST_OBJECT - _REST_OF_THE_STATUS - spec - min(spec, _LARGEST_ANNOTATION)
    room = min(ROOM_FOR_RECEIPTS, beside_the_spec) - sum(map(_cost, pool.status.applied))
    wanted, left_out = len(inventory.manifests), 0
    for key in new:
        room -= _cost(key)
        if room < 0:
            del inventory.manifests[key]
            inventory.spared.add(key)
            left_out += 1
    if left_out:
        plan.fault(
            _EXCEEDED,
            f"the status has no room to track {left_out} of the pool's {count(wanted, 'object')},"
            " so those are not made; use fewer or smaller spec.resources, fewer clusters or fewer"
            " versions at once, or split the pool",
        )


def abridged(
    applied: Mapping[str, AppliedObject], inventory: Inventory
) -> dict[str, AppliedObject]:
    """Only the first few refusals are shown, so the others need not keep their text."""
    in_order = dict.fromkeys([*inventory.manifests, *sorted(applied)])
    refused = [(k, why) for k in in_order if k in applied and (why := applied[k].refusal)]
    return dict(applied) | {
        key: applied[key].model_copy(update={"refusal": why.model_copy(update={"message": "…"})})
        for key, why in refused[_REFUSALS_IN_FULL:]
    }


def has_room_for_hold(plan: Plan, kind: str, target: SharedObject) -> bool:
    """Each pool that uses a cluster, registry or Secret puts a finalizer on it."""
    if not is_full(target):
        return True
    message = f"{kind} {target.name} has as many pools as it can take; make another for this one"
    plan.fault(_EXCEEDED, message)
    return False


def is_full(target: SharedObject) -> bool:
    return sum(map(len, target.finalizers)) >= ROOM_FOR_FINALIZERS


def _cost(key: str) -> int:
    is_version = key.split("/")[1] == CONTROLLER_REVISION.qualified
    return len(key.encode()) + _RECEIPT + _VERSION_ROW * is_version
