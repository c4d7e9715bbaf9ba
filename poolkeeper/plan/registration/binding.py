"""Which registry a pool uses, and which of the records in a namespace's registries are its own."""

from collections.abc import Mapping
from dataclasses import replace

from poolkeeper.api.names import LOCAL
from poolkeeper.api.status import Binding
from poolkeeper.plan.result import Problem, StatusUpdate
from poolkeeper.plan.view import Parent, Pool, Record, Unknown, View

Records = Mapping[str, Record] | Unknown


def bind_registry(view: View, pool: Pool) -> StatusUpdate | Problem | Unknown:
    """Store the type of the pool's registry in its status. Nothing is created before that."""
    if isinstance(registry := view.registry, Unknown):
        return registry
    if (needed := registry.spec.system.lifecycle) not in (None, pool.spec.lifecycle):
        message = f"a {registry.spec.type} registry needs spec.lifecycle {needed}"
        return Problem("InvalidSpec", f"{message}; create the pool again with that")
    return StatusUpdate({"registry": Binding(type=registry.spec.type)})


def recover_binding(view: View, pool: Pool) -> StatusUpdate | None:
    """If the status was lost, the pool's finalizer on its registry shows that it may have records
    there. A deletion then waits until the binding is stored again."""
    is_lost = pool.profile.registry_type is None and _has_finalizer(view, pool.registry_name)
    binding = bind_registry(view, pool) if is_lost else None
    return binding if isinstance(binding, StatusUpdate) else None


def with_records(view: View, external: Mapping[str, Records]) -> View:
    """`view.records` has the Worker objects, and `external` each other registry's, by its name."""
    pool, sources = view.pool, {"": view.records, **external}
    if not isinstance(pool, Pool):
        return replace(view, records=_of_deleted_pool(view, sources))
    name = pool.registry_name if pool.profile.has_external_records else ""
    own = _in_own_registry(view, pool, sources) if name else view.records
    others = (found for key, found in sources.items() if key != name)
    leftovers = [r for found in others if not isinstance(found, Unknown) for r in found.values()]
    return replace(view, records=own, leftover_records=_without_duplicates(view, leftovers, own))


def _without_duplicates(view: View, leftovers: list[Record], own: Records) -> tuple[Record, ...]:
    """Two registries of one type may lead to the same store. A record found through the other one
    is a leftover only if neither the pool's registry nor its clusters have that worker."""
    if not leftovers or isinstance(registry := view.registry, Unknown):
        return tuple(leftovers)
    assert not isinstance(view.registries, Unknown)
    alike = {
        name for name, other in view.registries.items() if other.spec.type == registry.spec.type
    }
    if isinstance(own, Unknown) or view.clusters[LOCAL].unsynced:
        return tuple(record for record in leftovers if record.registry not in alike)
    known = {*own, *(pod.uid for _, pod in view.pods())}
    return tuple(r for r in leftovers if r.registry not in alike or r.name not in known)


def _in_own_registry(view: View, pool: Pool, sources: Mapping[str, Records]) -> Records:
    binding, registry = pool.status.registry, view.registry
    assert binding is not None
    if pool.has_abandoned(f"registry/{pool.registry_name}"):
        return {}
    if isinstance(registry, Unknown):
        found: Records = registry
    elif registry.spec.type != binding.type:
        message = f"WorkerRegistry {registry.name} is no longer {binding.type}"
        found = Unknown(message, "RegistryMoved")
    else:
        found = sources[registry.name]
    if pool.deleted_at and _was_deleted_after_cleanup(view, found):
        return {}
    # A registry that never answered has no record of the pool, and must not hold up a deletion.
    unused = pool.deleted_at and not binding.reached and isinstance(found, Unknown) and found.cause
    return {} if unused and not _has_finalizer(view, pool.registry_name) else found


def _of_deleted_pool(view: View, sources: Mapping[str, Records]) -> Records:
    """The finalizers of a pool that is gone show which registries must answer."""
    if isinstance(view.registries, Unknown):
        return view.registries
    records: dict[str, Record] = {}
    for name, found in sorted(sources.items()):
        if not isinstance(found, Unknown):
            records |= found
        elif not name or (
            _has_finalizer(view, name) and not _was_deleted_after_cleanup(view, found)
        ):
            return found
    return records


def _was_deleted_after_cleanup(view: View, found: Records) -> bool:
    """A terminating registry or Secret disappears as soon as the teardown removes its finalizer.
    Every record is gone by then, so the teardown must not wait for that registry to answer."""
    if not isinstance(found, Unknown) or found.reason not in ("SecretNotFound", "RegistryNotFound"):
        return False
    secrets = filter(None, view.secrets.values())
    if any(isinstance(s, Unknown) or view.ref.finalizer in s.finalizers for s in secrets):
        return False
    parent, no_pods = view.parent(LOCAL), view.clusters[LOCAL].pods == {}
    return parent.orphaned if isinstance(parent, Parent) else parent is None and no_pods


def _has_finalizer(view: View, name: str) -> bool:
    if isinstance(view.registries, Unknown):
        return True
    return name in view.registries and view.ref.finalizer in view.registries[name].finalizers
