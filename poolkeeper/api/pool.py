"""The WorkerPool resource."""

from datetime import timedelta
from typing import Annotated, Literal

import durationpy
from pydantic import AwareDatetime, Field, WithJsonSchema

from poolkeeper.api.kinds import Json
from poolkeeper.api.model import Duration, Model, keyed_by, rules

MAX_CLAIMS = 256
MAX_RESOURCES = 64
MAX_REPLICAS = 100_000

CountOrPercent = Annotated[
    int | str,
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "maxLength": 6,
            **rules(
                (
                    f"type(self) == int ? self >= 0 && self <= {MAX_REPLICAS}"
                    " : self.matches('^(0|[1-9][0-9]{0,3})%$')",
                    "must be a number of workers, or a percentage such as 25%",
                )
            ),
        }
    ),
]


class Resource(Model):
    """An object rendered beside the workers."""

    name: str = Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    """Names this entry. Unless the template has a metadata.name, the object is called
    <pool>-<name>, or with scope Version <pool>-<name>-<version>."""

    scope: Literal["Pool", "Version"] = "Pool"
    """Pool renders one object. Version renders one for each running version."""

    template: Json
    """The object, of a kind that the operator allows. An empty selector.matchLabels or
    scaleTargetRef is filled in, and $(poolkeeper.pool), $(poolkeeper.namespace),
    $(poolkeeper.version), $(poolkeeper.deployment) and $(poolkeeper.cluster) are replaced."""


class Drain(Model):
    """How busy workers are removed."""

    timeout: Duration | None = None
    """How long a removal, or the pool's deletion, waits for a busy worker, such as 90s or 1h30m.
    Without it, the wait has no end."""

    @property
    def patience(self) -> timedelta | None:
        return None if self.timeout is None else durationpy.from_str(self.timeout)


class Rollout(Model):
    """How a new version replaces the old."""

    model_config = Model.model_config | {
        "json_schema_extra": rules(
            (
                "!(has(self.maxSurge) && string(self.maxSurge) in ['0', '0%']"
                " && string(self.maxUnavailable) in ['0', '0%'])",
                "maxSurge and maxUnavailable cannot both be zero",
            )
        )
    }

    max_surge: CountOrPercent = "25%"
    """Pods allowed above replicas during a rollout, draining ones included. A percentage is
    rounded up."""

    max_unavailable: CountOrPercent = 0
    """How far the Active workers may fall below replicas during a rollout. A percentage is
    rounded down."""


class PoolSpec(Model):
    """The workers that are wanted."""

    template: Json
    """A pod template, as in a Deployment. Changing it rolls out a new version."""

    replicas: int = Field(1, ge=0, le=MAX_REPLICAS)
    """The number of workers that are not Draining."""

    version: str | None = Field(
        None, max_length=63, pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$"
    )
    """Names the template's version, and must then change whenever the template does. By default,
    the image's tag and a hash of the template."""

    capacity: int | None = Field(None, ge=1, le=MAX_CLAIMS)
    """The number of claims that one worker takes at once. By default there is no limit."""

    resources: list[Resource] = Field(
        [], max_length=MAX_RESOURCES, json_schema_extra=keyed_by("name")
    )
    """Objects to render beside the workers, and to repair when they are deleted or edited."""

    drain: Drain = Drain()
    """How busy workers are removed."""

    rollout: Rollout = Rollout()
    """How a new version replaces the old."""


class Condition(Model):
    """One aspect of the pool's state."""

    type: str
    """Ready, Progressing, Degraded or Stalled."""

    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""

    reason: str
    """The cause, as one word for programs."""

    message: str = ""
    """The cause, for people."""

    observed_generation: int = 0
    """The generation of the spec that this describes."""

    last_transition_time: AwareDatetime
    """When status last changed."""


class VersionStatus(Model):
    """A version that is wanted, or still has pods."""

    name: str
    """The version's name."""

    state: str
    """Current, Ramping (being rolled out) or Draining (being replaced)."""

    replicas: int = 0
    """Its workers that are not Draining."""

    ready_replicas: int = 0
    """Its Active workers."""

    draining_replicas: int = 0
    """Its workers that were chosen for removal and are still running."""


class Refusal(Model):
    """Why an object could not be applied."""

    reason: str
    """The cause, as one word for programs."""

    message: str
    """The cause, for people."""


class Receipt(Model):
    """The outcome of the last apply of one object."""

    uid: str = ""
    """The object's UID. Empty if it was never applied."""

    render: str
    """A hash of what was sent."""

    fields: str = ""
    """A digest of Poolkeeper's fields as the server returned them."""

    at: AwareDatetime
    """When it was sent."""

    repeats: int = 0
    """How often in a row the same was sent again. Further tries back off by this."""

    refusal: Refusal | None = None
    """Why the server did not take it."""


class PoolStatus(Model):
    """What Poolkeeper last observed."""

    observed_generation: int = 0
    """The generation of the spec that this describes."""

    replicas: int = 0
    """Workers that are not Draining."""

    ready_replicas: int = 0
    """Active workers."""

    draining_replicas: int = 0
    """Workers that were chosen for removal and are still running."""

    selector: str = ""
    """The label selector for the pool's pods."""

    current_version: str | None = None
    """The last version that was rolled out in full."""

    target_version: str | None = None
    """The version that the spec asks for."""

    versions: list[VersionStatus] = Field([], json_schema_extra=keyed_by("name"))
    """The versions that are wanted, or still have pods."""

    workflow_id: str | None = None
    """The Temporal workflow that keeps this pool."""

    conditions: list[Condition] = Field([], json_schema_extra=keyed_by("type"))
    """Ready, Progressing, Degraded and Stalled."""

    applied: dict[str, Receipt] = Field({})
    """Poolkeeper's record of each rendered object, by cluster, kind and name."""

    failures: dict[str, str] = Field({})
    """The last error of each activity that is being retried."""

    def condition(self, type_: str) -> Condition | None:
        return next((c for c in self.conditions if c.type == type_), None)


class WorkerPool(Model):
    """A pool of workers. Poolkeeper runs and registers its pods, and removes one only when it is
    idle."""

    model_config = Model.model_config | {
        "json_schema_extra": rules(
            (
                "size(self.metadata.name) <= 63",
                "a pool's name is used as a label value, so it can have at most 63 characters",
            )
        )
    }

    spec: PoolSpec
    """The workers that are wanted."""

    status: PoolStatus | None = None
    """What Poolkeeper last observed."""
