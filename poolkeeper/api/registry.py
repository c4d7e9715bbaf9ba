"""The WorkerRegistry resource."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import AwareDatetime, Field, create_model, model_validator

from poolkeeper.api.abandoned import Abandoned
from poolkeeper.api.model import Model, rules
from poolkeeper.api.systems import SYSTEMS
from poolkeeper.api.systems.base import Settings, System

MAX_QUEUED_JOBS = 2000

_TYPES = {name: system.settings for name, system in SYSTEMS.items() if system.settings}
SECRET_KEYS = frozenset(key for settings in _TYPES.values() for key in settings.secret_keys)

# The spec has one optional field for each row of the table of systems.
_FIELDS: dict[str, Any] = {name: (settings | None, None) for name, settings in _TYPES.items()}
if TYPE_CHECKING:
    _Systems = Model
else:
    _Systems = create_model("_Systems", __base__=Model, **_FIELDS)


class RegistrySpec(_Systems):
    """Where workers get their work. Give exactly one of these. The choice cannot change."""

    model_config = Model.model_config | {
        "json_schema_extra": rules(
            (
                f"[{', '.join(f'has(self.{t})' for t in _TYPES)}].exists_one(given, given)",
                f"give exactly one of {' and '.join(', '.join(_TYPES).rsplit(', ', 1))}",
            ),
            (
                " && ".join(f"has(self.{t}) == has(oldSelf.{t})" for t in _TYPES),
                "a registry's type cannot change; make a new one",
            ),
        )
    }

    @model_validator(mode="after")
    def _has_known_type(self) -> Self:
        """A newer CRD may offer a type that this release does not know."""
        if not any(getattr(self, name) for name in _TYPES):
            raise ValueError(f"give one of {', '.join(_TYPES)}")
        return self

    @property
    def type(self) -> str:
        return next(name for name in _TYPES if getattr(self, name))

    @property
    def system(self) -> System:
        return SYSTEMS[self.type]

    @property
    def settings(self) -> Settings:
        settings: Settings = getattr(self, self.type)
        return settings

    @property
    def secret_name(self) -> str | None:
        """The Secret with the credentials."""
        reference = self.settings.secret_ref
        return reference.name if reference else None


class QueuedJob(Model):
    """A GitHub Actions job that waits for a runner."""

    repository: str
    """Its OWNER/NAME."""

    labels: list[str] = Field([])
    """What its runs-on asks for."""

    since: AwareDatetime
    """When it was first heard of."""


class RegistryStatus(Model):
    """What one replica of the operator has learnt, for all to see."""

    queued_jobs: dict[str, QueuedJob] = Field({})
    """The jobs that wait for a runner, by ID."""

    rate_limited_until: AwareDatetime | None = None
    """Until when GitHub is not called."""

    demand_error: str | None = None
    """Why queued jobs cannot be learnt of or checked."""

    abandoned: dict[str, Abandoned] = Field({})
    """What each pool that gave up on it is known to have left there."""


class WorkerRegistry(Model):
    """Where the workers of the pools that name it get their work."""

    spec: RegistrySpec
    """Where workers get their work: exactly one of these, for good."""

    status: RegistryStatus | None = None
    """What one replica of the operator has learnt, for all to see."""
