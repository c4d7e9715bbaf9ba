"""The Secrets that registries and clusters name. Each has its own watch, so no other is read."""

from collections.abc import Callable, Iterable

from poolkeeper.activities.cache.collection import Collection
from poolkeeper.activities.cache.readers import read_secret
from poolkeeper.activities.cache.store import Key, Listeners, Source
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import SECRET, Json
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.view import Secret, Unknown


class Secrets:
    def __init__(
        self, client: KubeClient, listeners: Listeners, read: Callable[[Json], Secret] = read_secret
    ) -> None:
        self._client, self._listeners, self._read = client, listeners, read
        self.watched: dict[Key, Collection[Secret]] = {}

    def collection(self, namespace: str, name: str) -> Collection[Secret]:
        if (namespace, name) not in self.watched:
            source = Source(SECRET, self._read, fields=f"metadata.name={name}", shared=True)
            found = Collection(self._client, source, [namespace], self._listeners)
            self.watched[namespace, name] = found
            self._listeners.stores_changed()
        return self.watched[namespace, name]

    def cached(self, ref: PoolRef, name: str) -> Secret | Unknown | None:
        found = self.collection(ref.namespace, name).cached(ref, [name])
        return found if isinstance(found, Unknown) else found.get(name)

    async def live(self, ref: PoolRef, name: str) -> Secret | Unknown | None:
        try:
            return await self.collection(ref.namespace, name).live_one(ref, name)
        except KubeError as error:
            return Unknown(f"cannot read Secret {name}: {error}")

    def keep_only(self, wanted: Iterable[Key]) -> None:
        self.watched = {key: self.watched[key] for key in self.watched.keys() & set(wanted)}
