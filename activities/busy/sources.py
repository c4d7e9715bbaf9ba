"""The clients of the WorkerRegistries with which workers register themselves."""

from dataclasses import dataclass

from poolkeeper.activities.cache.store import Key
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.drivers import Access, driver_of
from poolkeeper.activities.registries.seams import ProcessSource
from poolkeeper.plan.view import Pool, Unknown, View


@dataclass
class Source:
    access: Access
    client: ProcessSource


class ProcessSources:
    """A client is opened when it is first needed, and again when its registry or Secret changes."""

    def __init__(self) -> None:
        self._open: dict[Key, Source] = {}

    async def of(self, view: View) -> ProcessSource:
        """The client of the registry that the view's pool names. Raises `ExternalError`."""
        access = _access(view)
        key = access.namespace, access.name
        if (before := self._open.get(key)) and before.access == access:
            return before.client
        create = driver_of(access.spec.system).processes
        assert create is not None, f"{access.spec.system.title} lists no processes"
        self._open[key] = opened = Source(access, create(access))
        if before:
            await before.client.close()
        return opened.client

    async def close(self, key: Key | None = None) -> None:
        """Close one registry's client, or every client."""
        for name in [name for name in self._open if key in (None, name)]:
            await self._open.pop(name).client.close()


def _access(view: View) -> Access:
    assert isinstance(view.pool, Pool)
    if isinstance(registry := view.registry, Unknown):
        raise ExternalError(registry.reason, registry.cause or "the registry is being read")
    if registry.spec.system != (system := view.pool.profile.system):
        message = f"WorkerRegistry {registry.name} is no longer {system.title}"
        raise ExternalError("RegistryMoved", message)
    data: dict[str, bytes] = {}
    if name := registry.spec.secret_name:
        if (secret := view.secrets.get(name, Unknown())) is None:
            raise ExternalError("SecretNotFound", f"there is no Secret {name} in this namespace")
        if isinstance(secret, Unknown):
            raise ExternalError(secret.reason, secret.cause or f"Secret {name} is being read")
        data = dict(secret.data)
    return Access(view.ref.installation, view.ref.namespace, registry.name, registry.spec, data)
