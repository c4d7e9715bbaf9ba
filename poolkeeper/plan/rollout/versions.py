"""Which version the spec asks for, and which version is to be rolled out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from poolkeeper.api.kinds import Json
from poolkeeper.plan.resources.pod_template import SpecError, version_of
from poolkeeper.plan.result import Problem
from poolkeeper.plan.view import Pool, Revision


@dataclass(frozen=True)
class Versions:
    target: str | None
    """The version that the spec asks for, unless its template cannot be rendered."""
    templates: Mapping[str, Json]
    """The stored templates. A version runs only from its stored template."""
    accepted: str | None = None
    """The version to roll out: the target, once the API server has accepted its template."""
    problems: Sequence[Problem] = ()


def identify_versions(pool: Pool, revisions: Mapping[str, Revision]) -> Versions:
    templates = {version: revision.template for version, revision in revisions.items()}
    try:
        target, problems = version_of(pool.spec), []
    except SpecError as error:
        target, problems = None, [Problem(error.reason, str(error))]
    if target and templates.get(target, pool.spec.template) != pool.spec.template:
        message = f"spec.template has changed but spec.version is still {target}"
        problems = [Problem("VersionReused", f"{message}; give the new template a new version")]
    # A refused template leaves the last rollout as it was.
    under_way = pool.status.rollout.version if pool.status.rollout else None
    accepted = next((name for name in (target, under_way) if name and name in templates), None)
    return Versions(target, templates, accepted, problems)
