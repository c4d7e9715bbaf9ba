"""Which version is wanted, and how many workers each version gets on the way there."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from poolkeeper.api.kinds import Json
from poolkeeper.api.pool import Rollout
from poolkeeper.plan.census import Census
from poolkeeper.plan.plan import Plan
from poolkeeper.plan.template import SpecError, version_of
from poolkeeper.plan.view import Pool, Revision


@dataclass(frozen=True)
class Versions:
    target: str | None
    """What the spec asks for, unless its template cannot be rendered."""
    templates: Mapping[str, Json]
    """Those that are stored. A version runs only from its stored template."""
    current: str | None
    """The last version that was rolled out in full."""

    @property
    def leading(self) -> str | None:
        """The version that gets the workers: the target, or while that is refused, the current."""
        return self.target if self.target in self.templates else self.current


def identify(
    plan: Plan, pool: Pool, revisions: Mapping[str, Revision], census: Census | None
) -> Versions:
    templates = {version: revision.template for version, revision in revisions.items()}
    try:
        target = version_of(pool.spec)
    except SpecError as error:
        plan.fault(error.reason, str(error))
        target = None
    if target is not None and templates.get(target, pool.spec.template) != pool.spec.template:
        plan.fault(
            "VersionReused",
            f"spec.template has changed but spec.version is still {target};"
            " give the new template a new version",
        )

    current = pool.status.current_version
    if census is not None and current not in {*census.versions, *templates}:
        # Status is not in a backup, so the version with the most workers stands in.
        running = [version for version in census.versions if census.serving(version)]
        current = max(running, key=lambda version: len(census.serving(version)), default=None)
    return Versions(target, templates, current)


def share_out(desired: int, policy: Rollout, versions: Versions, census: Census) -> dict[str, int]:
    """The number of serving workers that each version should have now."""
    leading = versions.leading
    old = [version for version in census.versions if version != leading]
    if leading is None:
        return dict.fromkeys(old, 0)

    surge, unavailable = _allowances(desired, policy)
    floor, ceiling = max(desired - unavailable, 0), desired + surge
    leading_serving = census.serving(leading)
    shortfall = max(floor - sum(member.active for member in leading_serving), 0)

    sizes = _keep_serving(shortfall, old, versions.current, census)
    if versions.current is not None and versions.current != leading:
        # Until the new version proves itself, it is the current one that makes up for losses.
        kept = sizes.get(versions.current, 0)
        others = sum(census.footprint(v) for v in census.versions if v != versions.current)
        draining = len(census.members(versions.current)) - len(census.serving(versions.current))
        room = ceiling - others - draining - kept
        sizes[versions.current] = kept + max(min(shortfall - sum(sizes.values()), room), 0)

    old_pods = sum(
        max(census.footprint(v), size + len(census.members(v)) - len(census.serving(v)))
        for v, size in sizes.items()
    )
    if not old_pods:
        return sizes | {leading: desired}
    leading_draining = len(census.members(leading)) - len(leading_serving)
    within_surge = ceiling - old_pods - leading_draining
    # Old pods that only drain take no work, so they must not keep the pool under its floor.
    needed = floor - sum(sizes.values())
    return sizes | {leading: min(desired, max(within_surge, needed, len(leading_serving), 0))}


def _keep_serving(
    wanted: int, old: list[str], current: str | None, census: Census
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

    surge = math.ceil(scaled(policy.max_surge))
    unavailable = math.floor(scaled(policy.max_unavailable))
    # With neither, a rollout could never take a step.
    return surge, unavailable if surge or unavailable else 1
