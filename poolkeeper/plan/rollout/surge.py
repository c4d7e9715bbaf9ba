"""How many workers each version gets, within a rollout's bounds."""

import math
from collections import Counter
from dataclasses import dataclass

from poolkeeper.api.rollout import Rollout
from poolkeeper.plan.workers import WorkersByVersion


@dataclass(frozen=True)
class Aim:
    desired: int
    leading: str | None
    percent: int
    """The leading version's share. The rest stays with the old ones."""
    current: str | None


def portion(desired: int, percent: int) -> int:
    return math.ceil(desired * percent / 100)


def share_out(aim: Aim, policy: Rollout, census: WorkersByVersion) -> dict[str, int]:
    """The number of serving workers that each version should have now."""
    leading, current = aim.leading, aim.current
    old = [version for version in census.versions if version != leading]
    if leading is None:
        return dict.fromkeys(old, 0)

    def draining(version: str) -> int:
        return len(census.members(version)) - len(census.serving(version))

    surge, unavailable = _allowances(aim.desired, policy)
    floor, ceiling = max(aim.desired - unavailable, 0), aim.desired + surge
    goal, serving = portion(aim.desired, aim.percent), census.serving(leading)
    proven = min(sum(member.active for member in serving), goal)
    left_to_old = max(floor - proven, aim.desired - goal)

    sizes = _keep_serving(left_to_old, old, current, census)
    if current is not None and current != leading:
        # Until the new version proves itself, it is the current one that makes up for losses.
        kept = sizes.get(current, 0)
        others = sum(census.footprint(v) for v in census.versions if v != current)
        room = ceiling - others - draining(current) - kept
        sizes[current] = kept + max(min(left_to_old - sum(sizes.values()), room), 0)

    old_pods = sum(max(census.footprint(v), size + draining(v)) for v, size in sizes.items())
    if not old_pods:
        return sizes | {leading: goal}
    within_surge = ceiling - old_pods - draining(leading)
    # Old pods that only drain take no work, so they must not keep the pool under its floor.
    needed = floor - sum(sizes.values())
    return sizes | {leading: min(goal, max(within_surge, needed, len(serving), 0))}


def _keep_serving(
    wanted: int, old: list[str], current: str | None, census: WorkersByVersion
) -> dict[str, int]:
    """Spread `wanted` over the old versions' workers, so that idle ones are the first to go."""
    candidates = [
        (not member.active, not member.busy, version != current, version)
        for version in old
        for member in census.serving(version)
        if member.active or version == current
    ]
    kept = Counter(version for *_, version in sorted(candidates)[:wanted])
    return {version: kept[version] for version in old}


def _allowances(desired: int, policy: Rollout) -> tuple[int, int]:
    def scaled(value: int | str) -> float:
        return value if isinstance(value, int) else int(value.rstrip("%")) * desired / 100

    surge = math.ceil(scaled("25%" if policy.max_surge is None else policy.max_surge))
    unavailable = math.floor(scaled(policy.max_unavailable or 0))
    # With neither, a rollout could never take a step.
    return surge, unavailable if surge or unavailable else 1
