"""The trimmed copy of one watched collection, indexed by pool."""

import logging
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from poolkeeper.activities.cache.readers import pool_name
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import WORKER_POOL, Json, Kind
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.resources.limits import is_full
from poolkeeper.plan.view import Object, SharedObject, Unknown

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

Key = tuple[str, str]
"""A namespace and a name."""

EVERY_POOL = "*"

# One failure is routine: the position is too old, or the API server is restarting.
_FAILURES_WORTH_REPORTING = 3


@dataclass(frozen=True)
class Source(Generic[T]):
    kind: Kind
    read: Callable[[Json], T | None]
    """Gives None for an object that has our labels but is not ours."""
    labels: str = ""
    fields: str = ""
    shared: bool = False
    """Its objects belong to no one pool, but concern all in their namespace."""
    namespaced: bool = True

    def pool_of(self, obj: Json) -> Key:
        meta = obj["metadata"]
        name = meta["name"] if self.kind == WORKER_POOL else pool_name(obj)
        return self.key(meta.get("namespace", ""), name)

    def key(self, namespace: str, pool: str) -> Key:
        return namespace if self.namespaced else "", EVERY_POOL if self.shared else pool

    def parse(self, obj: Json) -> "T | Unreadable | None":
        try:
            return self.read(obj)
        except Exception as error:  # Its text could quote a secret.
            log.error("Cannot parse %s %s/%s: %s", self.kind.name, *_key(obj), type(error).__name__)
            return Unreadable(_key(obj)[1], tuple(obj["metadata"].get("finalizers") or ()))

    def obscured_by(
        self, unreadable: Iterable["Unreadable"], ref: PoolRef, named: Collection[str]
    ) -> Unknown | None:
        """A shared object affects only the pools that name it, or whose finalizer it has."""
        for obj in unreadable:
            held = ref.finalizer in obj.finalizers or ref.cluster_finalizer in obj.finalizers
            if not self.shared or held or obj.name in named:
                return Unknown(f"this release cannot parse {self.kind.name} {obj.name}")
        return None


@dataclass(frozen=True)
class Unreadable:
    """An object that cannot be parsed. Leaving it out would make it look deleted."""

    name: str
    finalizers: tuple[str, ...]


@dataclass
class Listeners:
    pool_changed: Callable[[Key], None] = lambda _: None
    object_deleted: Callable[[Key], None] = lambda _: None
    """Follows `pool_changed` if the object is gone or going."""
    finalizers_changed: Callable[[str, Set[str]], None] = lambda _namespace, _finalizers: None
    """Instead of `pool_changed`, if a shared object has only gained or lost those finalizers."""
    all_changed: Callable[[], None] = lambda: None
    stores_changed: Callable[[], None] = lambda: None
    reconnected: Callable[[Kind], None] = lambda _: None
    registry_caches_changed: Callable[[], None] = lambda: None

    def namespace_changed(self, namespace: str) -> None:
        self.pool_changed((namespace, EVERY_POOL))


class Store(Generic[T]):
    """A watch's sink. It answers Unknown unless that watch is open."""

    def __init__(self, source: Source[T], listeners: Listeners) -> None:
        self.source = source
        self._listeners = listeners
        self._index: _Index[T] = _Index(source)
        self._position = 0
        self._failures = 0
        self.last_error: KubeError | None = None
        self.unsynced: Unknown | None = Unknown()

    def of(self, ref: PoolRef, named: Collection[str] = ()) -> Mapping[str, T] | Unknown:
        pool = self.source.key(ref.namespace, ref.name)
        unreadable = self._index.unreadable.get(pool, {}).values()
        unknown = self.unsynced or self.source.obscured_by(unreadable, ref, named)
        return unknown or dict(self._index.by_pool.get(pool, {}))

    def get(self, namespace: str, name: str) -> T | None:
        return self._index.get((namespace, name))

    def pools(self) -> Iterable[Key]:
        return self._index.by_pool.keys()

    def has_seen(self, obj: Json) -> bool:
        return self._position >= _number(obj)

    def reset_failures(self) -> None:
        """Failures so far were the whole API server's, so wait for one of this kind's own."""
        if self.unsynced:
            self.unsynced, self._failures = Unknown(), 0

    async def replace(self, pages: AsyncIterator[Json]) -> None:
        fresh = _Index(self.source)
        async for page in pages:
            for obj in page["items"] or ():
                fresh.put(obj)
        self._index, self._position = fresh, _number(page)

    def put(self, obj: Json) -> None:
        before = self._index.get(key := _key(obj))
        pools = self._index.put(obj)
        # Every pool puts a finalizer on what it shares. To wake all for each would be quadratic.
        if holds := _mere_holds(before, self._index.get(key)):
            self._listeners.finalizers_changed(key[0], holds)
            pools = set()
        self._announce(obj, pools, "deletionTimestamp" in obj["metadata"])

    def remove(self, obj: Json) -> None:
        self._announce(obj, self._index.remove(obj), True)

    def connected(self) -> None:
        if self.unsynced:
            self.unsynced, self._failures, self.last_error = None, 0, None
            self._listeners.reconnected(self.source.kind)
            self._listeners.all_changed()

    def disconnected(self, error: KubeError) -> None:
        self._failures += 1
        self.last_error = error
        if self._failures < _FAILURES_WORTH_REPORTING:
            self.unsynced = Unknown()
        elif self._failures == _FAILURES_WORTH_REPORTING:
            self.unsynced = Unknown(f"cannot watch {self.source.kind.plural}: {error}")
            self._listeners.all_changed()

    def _announce(self, obj: Json, pools: set[Key], ending: bool) -> None:
        self._position = _number(obj)
        for pool in pools:
            self._listeners.pool_changed(pool)
            if ending:
                self._listeners.object_deleted(pool)


class _Index(Generic[T]):
    def __init__(self, source: Source[T]) -> None:
        self._source = source
        self._pool_of: dict[Key, Key] = {}
        self.by_pool: dict[Key, dict[str, T]] = {}
        self.unreadable: dict[Key, dict[str, Unreadable]] = {}

    def get(self, key: Key) -> T | None:
        pool = self._pool_of.get(key)
        return self.by_pool.get(pool, {}).get(key[1]) if pool else None

    def put(self, obj: Json) -> set[Key]:
        """Returns the pools for which something has changed."""
        key, pool = _key(obj), self._source.pool_of(obj)
        before, left = self.get(key), self.remove(obj)
        item = self._source.parse(obj)
        if isinstance(item, Unreadable):
            self._pool_of[key] = pool
            self.unreadable.setdefault(pool, {})[key[1]] = item
            return left | {pool}
        if item is None or not pool[1]:
            return left
        self._pool_of[key] = pool
        self.by_pool.setdefault(pool, {})[key[1]] = item
        return set() if item == before and left == {pool} else left | {pool}

    def remove(self, obj: Json) -> set[Key]:
        key = _key(obj)
        if (pool := self._pool_of.pop(key, None)) is None:
            return set()
        self.by_pool.get(pool, {}).pop(key[1], None)
        self.unreadable.get(pool, {}).pop(key[1], None)
        for table in (self.by_pool, self.unreadable):
            if not table.get(pool):
                table.pop(pool, None)
        return {pool}


def _mere_holds(before: Object | None, after: Object | None) -> Set[str]:
    """The finalizers that have come or gone, if that concerns none but their owners."""
    if not (isinstance(before, SharedObject) and isinstance(after, SharedObject)) or is_full(
        before
    ):
        return set()
    same = replace(before, finalizers=after.finalizers) == after
    return set(before.finalizers) ^ set(after.finalizers) if same else set()


def _key(obj: Json) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _number(obj: Json) -> int:
    """Resource versions are compared only to cut a wait short, so an opaque one does no harm."""
    version = obj["metadata"].get("resourceVersion", "")
    return int(version) if version.isdigit() else 0
