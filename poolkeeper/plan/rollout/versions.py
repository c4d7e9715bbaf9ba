"""Which version is wanted, and which is to be rolled out."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

from poolkeeper.api.kinds import Json
from poolkeeper.plan.resources.pod_template import SpecError, version_of
from poolkeeper.plan.result import Plan
from poolkeeper.plan.view import Pool, Revision


@dataclass(frozen=True)
class Versions:
    target: str | None
    """What the spec asks for, unless its template cannot be rendered."""
    templates: Mapping[str, Json]
    """Those that are stored. A version runs only from its stored template."""
    accepted: str | None = None
    """The version to roll out."""


def accepted_version(pool: Pool, stored: Container[str]) -> str | None:
    try:
        return _accepted(pool, version_of(pool.spec), stored)
    except SpecError:
        return _accepted(pool, None, stored)


def identify(plan: Plan, pool: Pool, revisions: Mapping[str, Revision]) -> Versions:
    templates = {version: revision.template for version, revision in revisions.items()}
    try:
        target = version_of(pool.spec)
    except SpecError as error:
        plan.fault(error.reason, str(error))
        return Versions(None, templates, _accepted(pool, None, templates))
    if templates.get(target, pool.spec.template) != pool.spec.template:
        plan.fault(
            "VersionReused",
            f"spec.template has changed but spec.version is still {target};"
            " give the new template a new version",
        )
    return Versions(target, templates, _accepted(pool, target, templates))


def _accepted(pool: Pool, target: str | None, stored: Container[str]) -> str | None:
    """The target once its template is stored. A refused one leaves the last rollout as it was."""
    under_way = pool.status.rollout.version if pool.status.rollout else None
    return next((version for version in (target, under_way) if version and version in stored), None)
