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

# A single failure is routine: the resource version is too old, or the API server is restarting.
_FAILURES_WORTH_REPORTING = 3


@dataclass(frozen=True)
class Source(Generic[T]):
    kind: Kind
    read: Callable[[Json], T | None]
    """Returns None for an object that has Poolkeeper's labels but was not created by it."""
    labels: str = ""
    fields: str = ""
    shared: bool = False
    """Whether the objects concern every pool in their namespace, and belong to none."""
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
        except Exception as error:  # The error's text could quote a secret.
            log.error("Cannot parse %s %s/%s: %s", self.kind.name, *_key(obj), type(error).__name__)
            return Unreadable(_key(obj)[1], tuple(obj["metadata"].get("finalizers") or ()))

    def unknown_for(
        self, unreadable: Iterable["Unreadable"], ref: PoolRef, named: Collection[str]
    ) -> Unknown | None:
        """A shared object affects only the pools that name it, or whose finalizer it has."""
        for obj in unreadable:
            uses = ref.finalizer in obj.finalizers or ref.cluster_finalizer in obj.finalizers
            if not self.shared or uses or obj.name in named:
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
    """Called after `pool_changed` if the object is deleted or terminating."""
    finalizers_changed: Callable[[str, Set[str]], None] = lambda _namespace, _finalizers: None
    """Called instead of `pool_changed` if only a shared object's finalizers have changed."""
    all_changed: Callable[[], None] = lambda: None
    stores_changed: Callable[[], None] = lambda: None
    reconnected: Callable[[Kind], None] = lambda _: None
    registry_caches_changed: Callable[[], None] = lambda: None


class Store(Generic[T]):
    """Receives a watch's events. Reads return Unknown unless the watch is open."""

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
        unknown = self.unsynced or self.source.unknown_for(unreadable, ref, named)
        return unknown or dict(self._index.by_pool.get(pool, {}))

    def get(self, namespace: str, name: str) -> T | None:
        return self._index.get((namespace, name))

    def in_namespace(self, namespace: str) -> list[T]:
        pools = self._index.by_pool.items()
        return [obj for key, objects in pools if key[0] == namespace for obj in objects.values()]

    def pools(self) -> Iterable[Key]:
        return self._index.by_pool.keys()

    def has_seen(self, obj: Json) -> bool:
        return self._position >= _number(obj)

    def reset_failures(self) -> None:
        """Discount the failures of an API server outage, which say nothing about this kind."""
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
        # Every pool adds a finalizer to a shared object. Waking all pools for each is quadratic.
        if finalizers := _only_finalizers_changed(before, self._index.get(key)):
            self._listeners.finalizers_changed(key[0], finalizers)
            pools = set()
        self._notify(obj, pools, "deletionTimestamp" in obj["metadata"])

    def remove(self, obj: Json) -> None:
        self._notify(obj, self._index.remove(obj), True)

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

    def _notify(self, obj: Json, pools: set[Key], is_deleted: bool) -> None:
        self._position = _number(obj)
        for pool in pools:
            self._listeners.pool_changed(pool)
            if is_deleted:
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
        """Store the object, and return the pools for which something has changed."""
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


def _only_finalizers_changed(before: Object | None, after: Object | None) -> Set[str]:
    """Return the finalizers that were added or removed, if the change affects only their owners."""
    if not (isinstance(before, SharedObject) and isinstance(after, SharedObject)):
        return set()
    same = not is_full(before) and replace(before, finalizers=after.finalizers) == after
    return set(before.finalizers) ^ set(after.finalizers) if same else set()


def _key(obj: Json) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _number(obj: Json) -> int:
    """Resource versions are compared only to end a wait early, so an opaque one does no harm."""
    version = obj["metadata"].get("resourceVersion", "")
    return int(version) if version.isdigit() else 0
