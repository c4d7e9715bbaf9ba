"""Which registry a pool has, whether its spec suits that, and which records are its own."""

from collections.abc import Mapping
from dataclasses import replace

from poolkeeper.api.model import MAX_DEPTH, is_too_deep
from poolkeeper.api.names import LOCAL
from poolkeeper.api.status import Binding
from poolkeeper.plan.cleanup.abandon import has_given_up_registry
from poolkeeper.plan.resources.entries import is_pool_scaler
from poolkeeper.plan.result import Plan
from poolkeeper.plan.view import Parent, Pool, Record, Unknown, View

Records = Mapping[str, Record] | Unknown


def bind(plan: Plan, view: View, pool: Pool) -> Binding | None:
    """For a pool whose registry's type is not recorded yet. Until it is, nothing is made."""
    if isinstance(registry := view.registry, Unknown):
        plan.cannot_see(registry)
        return None
    type_ = registry.spec.type
    if (needed := registry.spec.system.lifecycle or pool.spec.lifecycle) != pool.spec.lifecycle:
        message = f"a {type_} registry needs spec.lifecycle {needed}; make the pool anew with that"
        plan.fault("InvalidSpec", message)
        return None
    plan.findings["registry"] = binding = Binding(type=type_)
    return binding


def rebind(plan: Plan, view: View, pool: Pool) -> bool:
    """If the status was lost, the pool's finalizer on its registry shows that it may have records
    there. Returns whether all else must wait until that is recorded again."""
    lost = pool.profile.registry_type is None and _is_held(view, pool.registry_name)
    return lost and bind(plan, view, pool) is not None


def check_fields(plan: Plan, pool: Pool) -> None:
    """The API server cannot tell what a registryRef leads to, so these are checked here."""
    spec, rollout = pool.spec, pool.spec.rollout
    if pool.profile.is_routed:
        mistake = "has no meaning under Temporal"
        fields: dict[str, object] = {
            "capacity": spec.capacity,
            "autoscale": spec.autoscale,
            "drain.protectBusy": spec.drain.protect_busy or None,
            "rollout.maxSurge": rollout.max_surge,
            "rollout.maxUnavailable": rollout.max_unavailable,
        }
    else:
        mistake = "needs a Temporal registry"
        fields = {"sunset": spec.sunset, "temporal": spec.temporal, "rollout.gate": rollout.gate}
        fields |= {f"rollout.steps[{i}].gate": s.gate for i, s in enumerate(rollout.steps or ())}
    for name in (name for name, value in fields.items() if value is not None):
        plan.fault("InvalidSpec", f"spec.{name} {mistake}; remove it")
    for entry in filter(is_pool_scaler, spec.resources if spec.autoscale else ()):
        message = f"spec.resources[{entry.name}] sets replicas, which spec.autoscale overrides"
        plan.fault("InvalidSpec", f"{message}; remove one of them")
    gates = filter(None, [rollout.gate, *(step.gate for step in rollout.steps or ())])
    for gate in (gate for gate in gates if is_too_deep(gate.input)):
        message = f"the input of gate {gate.workflow_type} is nested more than {MAX_DEPTH} levels"
        plan.fault("InvalidSpec", f"{message} deep; flatten it")
    if spec.runner and not pool.has_runners:
        plan.fault("InvalidSpec", "spec.runner needs a GitHub registry; remove it")


def with_records(view: View, outside: Mapping[str, Records]) -> View:
    """`view.records` has the Worker objects, and `outside` each other registry's, by its name."""
    pool, sources = view.pool, {"": view.records, **outside}
    if not isinstance(pool, Pool):
        return replace(view, records=_left_behind(view, sources))
    name = pool.registry_name if pool.profile.has_external_records else ""
    own = _own(view, pool, sources) if name else view.records
    others = (found for key, found in sources.items() if key != name)
    leftover_records = [
        r for found in others if not isinstance(found, Unknown) for r in found.values()
    ]
    return replace(view, records=own, leftover_records=_without_twins(view, leftover_records, own))


def _without_twins(
    view: View, leftover_records: list[Record], records: Records
) -> tuple[Record, ...]:
    """Two registries of one type may lead to the same store, so a record that is found through
    another may be the pool's own. It is a stray only if the pool's registry and cluster lack it."""
    if not leftover_records or isinstance(own := view.registry, Unknown):
        return tuple(leftover_records)
    assert not isinstance(view.registries, Unknown)
    twins = {name for name, other in view.registries.items() if other.spec.type == own.spec.type}
    if isinstance(records, Unknown) or view.clusters[LOCAL].unsynced:
        return tuple(record for record in leftover_records if record.registry not in twins)
    accounted_for = {*records, *(pod.uid for _, pod in view.pods())}
    return tuple(
        r for r in leftover_records if r.registry not in twins or r.name not in accounted_for
    )


def _own(view: View, pool: Pool, sources: Mapping[str, Records]) -> Records:
    binding, registry = pool.status.registry, view.registry
    assert binding is not None
    if has_given_up_registry(pool):
        return {}
    if isinstance(registry, Unknown):
        found: Records = registry
    elif registry.spec.type != binding.type:
        found = Unknown(
            f"WorkerRegistry {registry.name} is no longer {binding.type}", "RegistryMoved"
        )
    else:
        found = sources[registry.name]
    if pool.deleted_at and _was_let_go(view, found):
        return {}
    # A registry that never answered has nothing of ours, and must not hold up a deletion.
    unused = pool.deleted_at and not binding.reached and isinstance(found, Unknown) and found.cause
    return {} if unused and not _is_held(view, pool.registry_name) else found


def _left_behind(view: View, sources: Mapping[str, Records]) -> Records:
    """For a pool that is gone. Its finalizer shows which registries must answer."""
    if isinstance(view.registries, Unknown):
        return view.registries
    records: dict[str, Record] = {}
    for name, found in sorted(sources.items()):
        if not isinstance(found, Unknown):
            records |= found
        elif not name or (_is_held(view, name) and not _was_let_go(view, found)):
            return found
    return records


def _was_let_go(view: View, found: Records) -> bool:
    """A registry or Secret that was being deleted goes as soon as the teardown releases it.

    That comes after the last record, pod and anchor, so the rest must not wait for an answer.
    """
    if not isinstance(found, Unknown) or found.reason not in ("SecretNotFound", "RegistryNotFound"):
        return False
    secrets = filter(None, view.secrets.values())
    if any(isinstance(s, Unknown) or view.ref.finalizer in s.finalizers for s in secrets):
        return False
    anchor, no_pods = view.parent(LOCAL), view.clusters[LOCAL].pods == {}
    return anchor.orphaned if isinstance(anchor, Parent) else anchor is None and no_pods


def _is_held(view: View, name: str) -> bool:
    if isinstance(view.registries, Unknown):
        return True
    return name in view.registries and view.ref.finalizer in view.registries[name].finalizers
