"""What becomes of each version under a router.

    wanted → Draining → Drained → Stopped → Deleting → forgotten

Its place on that line is worked out afresh in every plan. So a version that is wanted again, or
gets pinned work again, is back at the start whatever had been done to it.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from poolkeeper.api.model import parse_duration
from poolkeeper.api.pool import Sunset
from poolkeeper.api.status import VersionStatus
from poolkeeper.plan.result import Plan
from poolkeeper.plan.routing import RoutedVersion, RoutingState, VersionState
from poolkeeper.plan.view import Pool
from poolkeeper.plan.workloads.base import DrainDeadline

_PAST_DRAINING = (VersionState.DRAINED, VersionState.STOPPED, VersionState.DELETING)
_ROUTER_LAG = timedelta(minutes=10)


@dataclass(frozen=True)
class Fate:
    state: VersionState
    has_served: bool = False
    was_current: bool = False
    draining_since: datetime | None = None
    drained_at: datetime | None = None
    forced: bool = False
    """It is removed although workflows may still be pinned to it."""
    stages_end: datetime | None = None
    """When it goes on to its next state, if that is only a matter of time."""


def fate_of(plan: Plan, pool: Pool, routing: RoutingState | None, name: str, wanted: bool) -> Fate:
    memory = next((row for row in pool.status.versions if row.name == name), None)
    if routing is None:
        return _as_remembered(memory, wanted)
    found = routing.versions.get(name)
    sources = [source for source in (found, memory) if source is not None]
    fate = Fate(
        _unrouted(found),
        has_served=any(source.has_served for source in sources),
        was_current=any(source.was_current for source in sources),
    )
    if name == routing.current:
        return Fate(VersionState.CURRENT, has_served=True, was_current=True)
    if name == routing.ramping:
        return replace(fate, state=VersionState.RAMPING, has_served=True)
    if wanted:
        return fate

    if drained_at := _drained_at(plan, pool, routing, name, memory):
        return _sunset(plan, pool, replace(fate, drained_at=drained_at), drained_at, memory)
    since = _draining_since(plan, found, memory)
    forced = plan.has_passed(
        _patience_ends(plan, pool, since), "pinned workflows, or drain.timeout"
    )
    state = VersionState.DELETING if forced else VersionState.DRAINING
    return replace(fate, state=state, draining_since=since, forced=forced)


def _sunset(
    plan: Plan, pool: Pool, fate: Fate, drained_at: datetime, memory: VersionStatus | None
) -> Fate:
    begun = memory is not None and memory.state == VersionState.DELETING
    if fate.has_served and not (pool.deleted_at or begun):
        sunset = pool.spec.sunset or Sunset()
        for state, delay in (
            (VersionState.DRAINED, sunset.scale_down_after),
            (VersionState.STOPPED, sunset.delete_after),
        ):
            if not plan.has_passed(
                drained_at + parse_duration(delay), "the next stage of a sunset"
            ):
                return replace(fate, state=state, stages_end=drained_at + parse_duration(delay))
    return replace(fate, state=VersionState.DELETING)


def _as_remembered(memory: VersionStatus | None, wanted: bool) -> Fate:
    """Without an answer from the router, no version moves on."""
    if memory is None:
        return Fate(VersionState.NOT_REGISTERED)
    past = memory.has_served, memory.was_current
    if wanted and memory.state in _PAST_DRAINING:
        return Fate(VersionState.INACTIVE, *past)
    return Fate(VersionState(memory.state), *past, memory.draining_since, memory.drained_at)


def _draining_since(
    plan: Plan, found: RoutedVersion | None, memory: VersionStatus | None
) -> datetime:
    """Work that is pinned to it after it had drained gets a whole timeout of its own."""
    if memory is not None and memory.draining_since:
        return memory.draining_since
    just_displaced = memory is None or memory.state in (VersionState.CURRENT, VersionState.RAMPING)
    displaced_at = found.displaced_at if found and just_displaced else None
    return displaced_at or plan.now.replace(microsecond=0)


def _unrouted(found: RoutedVersion | None) -> VersionState:
    if found is None:
        return VersionState.NOT_REGISTERED
    quiet = found.state in (VersionState.NOT_REGISTERED, VersionState.DRAINING)
    return found.state if quiet else VersionState.INACTIVE


def _drained_at(
    plan: Plan, pool: Pool, routing: RoutingState, name: str, memory: VersionStatus | None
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
    settled = (
        plan.has_passed(rerouted_at and rerouted_at + _ROUTER_LAG, "Temporal to catch up")
        if served
        else True
    )
    return noticed if settled or (pool.deleted_at and not rerouted_at) else None


def _patience_ends(plan: Plan, pool: Pool, since: datetime) -> datetime | None:
    if pool.namespace_is_terminating:
        return plan.now  # No pod can run here again, so no pinned workflow can finish.
    return DrainDeadline(pool.spec.drain.patience, pool.deleted_at).deadline(since)
