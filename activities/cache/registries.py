"""A `RegistryCache` for each external registry, recreated when its spec or Secret changes."""

from weakref import WeakValueDictionary

from poolkeeper.activities.cache.collection import Collection
from poolkeeper.activities.cache.registry import RegistryCache, registry_changed
from poolkeeper.activities.cache.registry_status import RegistryStatusStore
from poolkeeper.activities.cache.secrets import Secrets
from poolkeeper.activities.cache.store import EVERY_POOL, Key, Listeners
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.drivers import Access, WebhookTarget, driver_of
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.view import RegistryObject, Unknown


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
        self.current: dict[Key, RegistryCache] = {}
        self._statuses: WeakValueDictionary[Key, RegistryStatusStore] = WeakValueDictionary()

    def in_namespace(self, namespace: str) -> dict[str, RegistryCache | Unknown]:
        found = self._registries.cached(self._scope(namespace))
        if isinstance(found, Unknown):
            return {}
        caches = {
            name: self._cache(namespace, registry)
            for name, registry in found.items()
            if registry.spec.system.has_records
        }
        for key in [key for key in self.current if key[0] == namespace and key[1] not in caches]:
            del self.current[key]
            self._listeners.registry_caches_changed()
        return caches

    def open_all(self) -> None:
        """Open every registry, so that stale records are found even where no pool names it."""
        for namespace in self._namespaces() | {namespace for namespace, _ in self.current}:
            self.in_namespace(namespace)

    def named(self, namespace: str, name: str) -> RegistryCache:
        cache = self.in_namespace(namespace).get(name, Unknown())
        if isinstance(cache, Unknown):
            raise registry_changed(name)
        return cache

    async def webhook_target(self, namespace: str, name: str) -> WebhookTarget | None:
        """Look only in the cache, so that unauthenticated requests cost the API server nothing."""
        if not self._registries.covers(namespace):
            return None
        scope = self._scope(namespace)
        if isinstance(found := self._registries.cached(scope), Unknown):
            raise KubeError(0, "the WorkerRegistries cannot be read")
        if name not in found or (reference := found[name].spec.settings.webhook_secret) is None:
            return None
        secret_name, key = reference
        if (secret := self._secrets.cached(scope, secret_name)) == Unknown():
            secret = await self._secrets.live(scope, secret_name)  # The watch is still opening.
        if isinstance(secret, Unknown):
            raise KubeError(0, secret.cause)
        if secret is None or key not in secret.keys:
            return None
        return WebhookTarget(found[name].spec, secret.data[key], self._status(namespace, name))

    def secrets_in_use(self) -> set[Key]:
        return {
            (namespace, name)
            for namespace in self._namespaces()
            if not isinstance(found := self._registries.cached(self._scope(namespace)), Unknown)
            for registry in found.values()
            if registry.spec.system.has_records and (name := registry.spec.secret_name)
        }

    def _namespaces(self) -> set[str]:
        return {key[0] for store in self._registries.stores.values() for key in store.pools()}

    def _scope(self, namespace: str) -> PoolRef:
        return PoolRef(self._installation, namespace, EVERY_POOL)

    def _cache(self, namespace: str, registry: RegistryObject) -> RegistryCache | Unknown:
        key, access = (namespace, registry.name), self._access(namespace, registry)
        cache = self.current.get(key)
        if cache is not None and cache.access == access:
            return cache
        if access == Unknown():
            return Unknown()  # The Secret's watch is reconnecting.
        if self.current.pop(key, None):
            self._listeners.registry_caches_changed()
        if isinstance(access, Unknown):
            return access
        try:
            connect = driver_of(registry.spec.system).connect
            assert connect is not None
            client = connect(access, self._status(namespace, registry.name))
        except ExternalError as error:
            return Unknown(str(error), error.reason)
        except Exception as error:  # The error's text could quote the Secret.
            cause = f"WorkerRegistry {registry.name} is unusable ({type(error).__name__})"
            return Unknown(f"{cause}; check its url", "RegistryUnreachable")
        self.current[key] = RegistryCache(access, client, self._listeners)
        self._listeners.registry_caches_changed()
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

    def _status(self, namespace: str, name: str) -> RegistryStatusStore:
        fresh = RegistryStatusStore(self._registries, self._scope(namespace), name)
        return self._statuses.setdefault((namespace, name), fresh)
