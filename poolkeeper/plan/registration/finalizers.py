"""Keeping a registry and its Secret for as long as a pool needs them to clean up.

Each pool has a finalizer of its own on them, so no two pools' workflows ever have to agree.
"""

from poolkeeper.api.kinds import SECRET, WORKER_REGISTRY, Kind
from poolkeeper.plan.resources.limits import has_room_for_hold
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import SetFinalizer
from poolkeeper.plan.view import Pool, SharedObject, Unknown, View


def secrets_in_view(view: View) -> set[str]:
    """The Secrets that this pool uses or may be holding."""
    pool = view.pool if isinstance(view.pool, Pool) else None
    names = set(pool.status.held_secrets) if pool else set()
    named = pool.registry_name if pool else None
    for registry in () if isinstance(view.registries, Unknown) else view.registries.values():
        secret = registry.spec.secret_name
        if secret and (registry.name == named or view.ref.finalizer in registry.finalizers):
            names.add(secret)
        if registry.name == named and (webhook := registry.spec.settings.webhook_secret):
            names.add(webhook[0])
    return names


def hold_outside_registry(plan: Plan, view: View, pool: Pool) -> None:
    """For a registry of single workers that has just answered."""
    binding, registry = pool.status.registry, view.registry
    if binding is None or isinstance(registry, Unknown) or pool.deleted_at:
        return
    plan.findings["registry"] = binding.model_copy(update={"reached": True})
    hold(plan, view, pool, binding.reached, registry.spec.secret_name)
    if registry.terminating and view.ref.finalizer not in registry.finalizers:
        plan.fault("RegistryNotFound", f"WorkerRegistry {registry.name} is being deleted")


def may_register(view: View, pool: Pool) -> bool:
    """Only once all that it takes to deregister is sure to stay."""
    if pool.unreadable and not pool.deleted_at:
        return False
    if not pool.profile.has_external_records:
        return True
    if isinstance(registry := view.registry, Unknown):
        return False
    secret = view.secrets.get(registry.spec.secret_name or "")
    unheld = isinstance(secret, SharedObject) and _can_hold(view, secret) and not pool.deleted_at
    return view.ref.finalizer in registry.finalizers and not unheld


def hold(plan: Plan, view: View, pool: Pool, in_use: bool, needed: str | None) -> None:
    """Hold the registry, and the Secret that is `needed` once `status.heldSecrets` names it."""
    registry = view.registry
    if in_use and not isinstance(registry, Unknown) and _can_hold(view, registry):
        _take_hold(plan, WORKER_REGISTRY, registry)

    names = {needed} if needed else set()
    for name in pool.status.held_secrets:
        secret = view.secrets.get(name, Unknown())
        if isinstance(secret, Unknown):
            names.add(name)
        elif secret and name == needed and _can_hold(view, secret):
            _take_hold(plan, SECRET, secret)
        elif secret and name != needed and view.ref.finalizer in secret.finalizers:
            plan.add(SetFinalizer(SECRET, secret, held=False))
            names.add(name)
    plan.findings["held_secrets"] = sorted(names)


def let_go(plan: Plan, view: View) -> bool:
    """Release the Secrets, and then the registry that names them. Returns whether that is done."""
    for kind, found in ((SECRET, view.secrets), (WORKER_REGISTRY, view.registries)):
        objects = [found] if isinstance(found, Unknown) else [found[name] for name in sorted(found)]
        unknown = [obj for obj in objects if isinstance(obj, Unknown)]
        held = [
            obj
            for obj in objects
            if isinstance(obj, SharedObject) and view.ref.finalizer in obj.finalizers
        ]
        plan.add(*(SetFinalizer(kind, obj, held=False) for obj in held))
        for cause in unknown:
            plan.cannot_see(cause)
        if held or unknown:
            return False
    return True


def _take_hold(plan: Plan, kind: Kind, obj: SharedObject) -> None:
    if has_room_for_hold(plan, kind.name, obj):
        plan.add(SetFinalizer(kind, obj, held=True))


def _can_hold(view: View, obj: SharedObject) -> bool:
    return view.ref.finalizer not in obj.finalizers and not obj.terminating
