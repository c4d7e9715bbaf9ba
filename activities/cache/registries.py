"""A roster for each WorkerRegistry of single workers, made anew when its settings change."""

from weakref import WeakValueDictionary

from poolkeeper.activities.cache.collection import Collection
from poolkeeper.activities.cache.registry import ClaimRoster, RunnerRoster
from poolkeeper.activities.cache.registry_status import RegistryStatusStore
from poolkeeper.activities.cache.secrets import Secrets
from poolkeeper.activities.cache.store import EVERY_POOL, Key, Listeners
from poolkeeper.activities.registries.backend import Access, RegistryError
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.view import RegistryObject, Unknown

AnyRoster = ClaimRoster | RunnerRoster


class RegistryCaches:
    def __init__(
        self,
        installation: str,
        registries: Collection[RegistryObject],
        secrets: Secrets,
        listeners: Listeners,
    ) -> None:
        self._installation, self._listeners = installation, listeners
        self._registries, self._secrets = registries, secrets
        self.current: dict[Key, AnyRoster] = {}
        self._boards: WeakValueDictionary[Key, RegistryStatusStore] = WeakValueDictionary()

    def in_namespace(self, namespace: str) -> dict[str, AnyRoster | Unknown]:
        found = self._registries.cached(self._scope(namespace))
        if isinstance(found, Unknown):
            return {}
        rosters = {
            name: self._roster(namespace, registry)
            for name, registry in found.items()
            if registry.spec.system.connect_pod is None
        }
        for key in [key for key in self.current if key[0] == namespace and key[1] not in rosters]:
            del self.current[key]
            self._listeners.rosters_changed()
        return rosters

    def survey(self) -> None:
        """Open every registry, so that what is ours there is found even if no pool names it."""
        for namespace in self._namespaces() | {namespace for namespace, _ in self.current}:
            self.in_namespace(namespace)

    def named(self, namespace: str, name: str) -> AnyRoster:
        roster = self.in_namespace(namespace).get(name, Unknown())
        if isinstance(roster, Unknown):
            raise RegistryError("Overtaken", f"WorkerRegistry {name} has changed")
        return roster

    def board(self, namespace: str, name: str) -> RegistryStatusStore:
        fresh = RegistryStatusStore(self._registries, self._scope(namespace), name)
        return self._boards.setdefault((namespace, name), fresh)

    def secrets_in_use(self) -> set[Key]:
        return {
            (namespace, name)
            for namespace in self._namespaces()
            if not isinstance(found := self._registries.cached(self._scope(namespace)), Unknown)
            for registry in found.values()
            if registry.spec.system.connect_pod is None and (name := registry.spec.secret_name)
        }

    def _namespaces(self) -> set[str]:
        return {key[0] for store in self._registries.stores.values() for key in store.pools()}

    def _scope(self, namespace: str) -> PoolRef:
        return PoolRef(self._installation, namespace, EVERY_POOL)

    def _roster(self, namespace: str, registry: RegistryObject) -> AnyRoster | Unknown:
        key, access = (namespace, registry.name), self._access(namespace, registry)
        roster = self.current.get(key)
        if roster is not None and roster.access == access:
            return roster
        if access == Unknown():
            return Unknown()  # The Secret's watch is reconnecting.
        if self.current.pop(key, None):
            self._listeners.rosters_changed()
        if isinstance(access, Unknown):
            return access
        try:
            self.current[key] = self._open(access)
        except RegistryError as error:
            return Unknown(str(error), error.reason)
        except Exception as error:  # Its text could quote the Secret.
            cause = f"WorkerRegistry {registry.name} is unusable ({type(error).__name__})"
            return Unknown(f"{cause}; check its url", "RegistryUnreachable")
        self._listeners.rosters_changed()
        return self.current[key]

    def _access(self, namespace: str, registry: RegistryObject) -> Access | Unknown:
        name, data = registry.spec.secret_name, {}
        if name is not None:
            secret = self._secrets.cached(self._scope(namespace), name)
            if secret is None:
                return Unknown(f"there is no Secret {name} in this namespace", "SecretNotFound")
            if isinstance(secret, Unknown):
                return secret
            data = dict(secret.data)
        return Access(self._installation, namespace, registry.name, registry.spec, data)

    def _open(self, access: Access) -> AnyRoster:
        # Each client is imported when first needed: most installations use one at most.
        if access.spec.type == "redis":
            from poolkeeper.activities.registries.redis.registry import RedisStore

            return ClaimRoster(access, RedisStore(access), self._listeners)
        if access.spec.type == "http":
            from poolkeeper.activities.registries.http.registry import HttpScheduler

            return ClaimRoster(access, HttpScheduler(access), self._listeners)
        from poolkeeper.activities.registries.github.runners import GitHubRunners

        board = self.board(access.namespace, access.name)
        return RunnerRoster(access, GitHubRunners(access, board), self._listeners)
