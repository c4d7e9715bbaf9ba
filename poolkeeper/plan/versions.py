"""Which version is wanted, and which is current."""

from collections.abc import Mapping
from dataclasses import dataclass

from poolkeeper.api.kinds import Json
from poolkeeper.plan.plan import Plan
from poolkeeper.plan.template import SpecError, version_of
from poolkeeper.plan.view import Pool, Revision


@dataclass(frozen=True)
class Versions:
    target: str | None
    """What the spec asks for, unless its template cannot be rendered."""
    templates: Mapping[str, Json]
    """Those that are stored. A version runs only from its stored template."""

    @property
    def accepted(self) -> str | None:
        """The target, once the API server has taken its template."""
        return self.target if self.target in self.templates else None


def identify(plan: Plan, pool: Pool, revisions: Mapping[str, Revision]) -> Versions:
    templates = {version: revision.template for version, revision in revisions.items()}
    try:
        target = version_of(pool.spec)
    except SpecError as error:
        plan.fault(error.reason, str(error))
        return Versions(None, templates)
    if templates.get(target, pool.spec.template) != pool.spec.template:
        plan.fault(
            "VersionReused",
            f"spec.template has changed but spec.version is still {target};"
            " give the new template a new version",
        )
    return Versions(target, templates)
