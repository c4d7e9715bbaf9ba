"""The clients of WorkerRegistries that are open only while some pool has a use for them."""

from collections.abc import Callable
from typing import Generic, TypeVar

from poolkeeper.activities.cache.store import Key
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.drivers import Access, Driver, driver_of
from poolkeeper.activities.registries.seams import ProcessSource, QueueSource
from poolkeeper.plan.view import Pool, Unknown, View

C = TypeVar("C", ProcessSource, QueueSource)


class RegistryClients(Generic[C]):
    """A client is opened when it is first needed, and again when its registry or Secret changes."""

    def __init__(self, seam_of: Callable[[Driver], Callable[[Access], C] | None]) -> None:
        self._seam_of: Callable[[Driver], Callable[[Access], C] | None] = seam_of
        self._open: dict[Key, tuple[Access, C]] = {}

    async def of(self, view: View) -> C:
        """The client of the registry that the view's pool names. Raises `ExternalError`."""
        access = _access(view)
        key = access.namespace, access.name
        if (before := self._open.get(key)) and before[0] == access:
            return before[1]
        create = self._seam_of(driver_of(access.spec.system))
        assert create is not None, f"{access.spec.system.title} lacks this seam"
        self._open[key] = access, (client := create(access))
        if before:
            await before[1].close()
        return client

    async def close(self, key: Key | None = None) -> None:
        """Close one registry's client, or every client."""
        for name in [name for name in self._open if key in (None, name)]:
            await self._open.pop(name)[1].close()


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
