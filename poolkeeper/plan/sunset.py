"""What becomes of each version under a router.

    wanted → Draining → Drained → Stopped → Deleting → forgotten

Its place on that line is worked out afresh in every plan. So a version that is wanted again, or
gets pinned work again, is back at the start whatever had been done to it.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from poolkeeper.api.model import span
from poolkeeper.api.pool import Sunset
from poolkeeper.api.status import VersionStatus
from poolkeeper.plan.inventory import NAMESPACE_TERMINATING
from poolkeeper.plan.plan import Plan
from poolkeeper.plan.routing import RoutedVersion, Routing, VersionState
from poolkeeper.plan.view import Pool

_PAST_DRAINING = (VersionState.DRAINED, VersionState.STOPPED, VersionState.DELETING)
_ROUTER_LAG = timedelta(minutes=10)


@dataclass(frozen=True)
class Fate:
    state: VersionState
    has_served: bool
    drained_at: datetime | None = None
    forced: bool = False
    """It is removed although workflows may still be pinned to it."""
    stages_end: datetime | None = None
    """When it goes on to its next state, if that is only a matter of time."""


def fate_of(plan: Plan, pool: Pool, routing: Routing | None, name: str, wanted: bool) -> Fate:
    memory = next((row for row in pool.status.versions if row.name == name), None)
    if routing is None:
        return _as_remembered(memory, wanted)
    found = routing.versions.get(name)
    served = bool((found and found.has_served) or (memory and memory.has_served))
    if name in (routing.current, routing.ramping):
        is_current = name == routing.current
        return Fate(VersionState.CURRENT if is_current else VersionState.RAMPING, True)
    if wanted:
        return Fate(_unrouted(found), served)

    drained_at = _drained_at(plan, pool, routing, name, memory)
    if drained_at is None:
        if plan.has_passed(_patience_ends(plan, pool, found)):
            return Fate(VersionState.DELETING, served, forced=True)
        return Fate(VersionState.DRAINING, served)

    if not served or pool.deleted_at or (memory and memory.state == VersionState.DELETING):
        return Fate(VersionState.DELETING, served, drained_at)
    sunset = pool.spec.sunset or Sunset()
    stop_at = drained_at + span(sunset.scale_down_after)
    delete_at = drained_at + span(sunset.delete_after)
    for state, end in ((VersionState.DRAINED, stop_at), (VersionState.STOPPED, delete_at)):
        if not plan.has_passed(end):
            return Fate(state, served, drained_at, stages_end=end)
    return Fate(VersionState.DELETING, served, drained_at)


def _as_remembered(memory: VersionStatus | None, wanted: bool) -> Fate:
    """Without an answer from the router, no version moves on."""
    if memory is None:
        return Fate(VersionState.NOT_REGISTERED, False)
    if wanted and memory.state in _PAST_DRAINING:
        return Fate(VersionState.INACTIVE, memory.has_served)
    return Fate(VersionState(memory.state), memory.has_served, memory.drained_at)


def _unrouted(found: RoutedVersion | None) -> VersionState:
    if found is None:
        return VersionState.NOT_REGISTERED
    quiet = found.state in (VersionState.NOT_REGISTERED, VersionState.DRAINING)
    return found.state if quiet else VersionState.INACTIVE


def _drained_at(
    plan: Plan, pool: Pool, routing: Routing, name: str, memory: VersionStatus | None
) -> datetime | None:
    """Since when it is certain that nothing needs the version. Silence is not certainty."""
    found, rerouted_at = routing.versions.get(name), routing.changed_at
    # Once we have seen it drained, a missing or fresh record is our own deletion's doing.
    served = memory is not None and memory.has_served and memory.state not in _PAST_DRAINING
    noticed = (memory and memory.drained_at) or plan.now.replace(microsecond=0)
    if found is None:
        return noticed if not served or pool.deleted_at else None
    if found.pinned:
        return None
    if found.state is VersionState.DRAINED:
        return found.drained_at
    # One that has had work and is not Draining yet has only just been displaced.
    never_routed = found.state in (VersionState.INACTIVE, VersionState.NOT_REGISTERED)
    if not never_routed or found.has_served:
        return None
    # If we remember otherwise, the router lags. Or it has lost its data, and will not catch up.
    settled = plan.has_passed(rerouted_at and rerouted_at + _ROUTER_LAG) if served else True
    return noticed if settled or (pool.deleted_at and not rerouted_at) else None


def _patience_ends(plan: Plan, pool: Pool, found: RoutedVersion | None) -> datetime | None:
    refusals = (receipt.refusal for receipt in pool.status.applied.values())
    if pool.deleted_at and any(r and r.reason == NAMESPACE_TERMINATING for r in refusals):
        return plan.now  # No pod can run here again, so no pinned workflow can finish.
    starts = [start for start in (found and found.displaced_at, pool.deleted_at) if start]
    patience = pool.spec.drain.patience
    return min(starts) + patience if starts and patience is not None else None
