"""The limits that the API server cannot check. Each keeps an object small enough for etcd.

Past a limit nothing more is added, and what exists is kept and repaired as before.
"""

from collections.abc import Iterable, Mapping

from poolkeeper.api.kinds import CONTROLLER_REVISION, Kind
from poolkeeper.api.names import LOCAL
from poolkeeper.api.status import AppliedObject
from poolkeeper.plan.result import Problem
from poolkeeper.plan.steps import SetFinalizer, count
from poolkeeper.plan.view import Pool, SharedObject

KIB = 1024
LARGEST_OBJECT = 1536 * KIB
"""etcd's default."""
ROOM_FOR_APPLIED = 768 * KIB
ROOM_FOR_FINALIZERS = 512 * KIB

_REST_OF_THE_STATUS = 128 * KIB
# `kubectl apply` keeps a copy of the spec in an annotation, if it fits there.
_LARGEST_ANNOTATION = 256 * KIB
_APPLIED_ROW, _VERSION_ROW = 230, 320
_FAILURES_IN_FULL = 20


def beyond_status_limit(pool: Pool, wanted: list[str]) -> tuple[set[str], list[Problem]]:
    """The keys of the new objects for which `status.applied` has no room."""
    if not (new := [key for key in wanted if key not in pool.status.applied]):
        return set(), []
    spec = len(pool.spec.model_dump_json(exclude_defaults=True).encode())
    beside_the_spec = LARGEST_OBJECT - _REST_OF_THE_STATUS - spec - min(spec, _LARGEST_ANNOTATION)
    room = min(ROOM_FOR_APPLIED, beside_the_spec) - sum(map(_cost, pool.status.applied))
    beyond = {key for key in new if (room := room - _cost(key)) < 0}
    message = (
        f"the status has no room to track {len(beyond)} of the pool's"
        f" {count(len(wanted), 'object')}, so those are not created; use fewer or smaller"
        " spec.resources, fewer clusters or fewer versions at once, or split the pool"
    )
    return beyond, [Problem("LimitExceeded", message)] if beyond else []


def abridged(
    applied: Mapping[str, AppliedObject], order: Iterable[str]
) -> dict[str, AppliedObject]:
    """Conditions show only the first few failed applies, so the others need not keep their text."""
    in_order = dict.fromkeys([*order, *sorted(applied)])
    failed = [(k, why) for k in in_order if k in applied and (why := applied[k].refusal)]
    return dict(applied) | {
        key: applied[key].model_copy(update={"refusal": why.model_copy(update={"message": "…"})})
        for key, why in failed[_FAILURES_IN_FULL:]
    }


def add_finalizer(kind: Kind, target: SharedObject, cluster: str = LOCAL) -> SetFinalizer | Problem:
    """Each pool that uses a cluster, registry or Secret puts a finalizer on it, if it has room."""
    if not is_full(target):
        return SetFinalizer(kind, target, True, cluster)
    message = "has as many pools as it can take; make another for this one"
    return Problem("LimitExceeded", f"{kind.name} {target.name} {message}")


def is_full(target: SharedObject) -> bool:
    return sum(map(len, target.finalizers)) >= ROOM_FOR_FINALIZERS


def _cost(key: str) -> int:
    is_version = key.split("/")[1] == CONTROLLER_REVISION.qualified
    return len(key.encode()) + _APPLIED_ROW + _VERSION_ROW * is_version
