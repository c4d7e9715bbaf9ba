"""A WorkerPool's `spec.autoscale` and `status.autoscale`."""

from typing import Annotated

from pydantic import AwareDatetime, Field

from poolkeeper.api.model import Duration, Model, with_rules
from poolkeeper.api.rollout import MAX_REPLICAS

_QueueName = Annotated[str, Field(min_length=1, max_length=255)]


class Schedule(Model):
    """A recurring window in which the pool has a higher minimum."""

    start: str = Field(max_length=100)
    """When the window opens, as a cron expression with five fields, such as 0 8 * * MON-FRI."""

    end: str = Field(max_length=100)
    """When the window closes, as a cron expression with five fields."""

    time_zone: str = Field("UTC", max_length=64)
    """The IANA name of the zone in which start and end are read, such as Europe/Berlin."""

    min: int = Field(ge=0, le=MAX_REPLICAS)
    """The minimum number of workers while the window is open."""


class Autoscale(Model):
    """Sizes the pool by its demand, plus spare workers."""

    model_config = with_rules(
        ("!has(self.min) || !has(self.max) || self.min <= self.max", "min cannot exceed max"),
        (
            "!has(self.schedules) || self.schedules.all(s, s.min <= self.max)",
            "a schedule's min cannot exceed max",
        ),
        (
            "!has(self.jobsPerWorker) || (has(self.queues) && size(self.queues) > 0)",
            "jobsPerWorker needs queues",
        ),
    )

    min: int = Field(0, ge=0, le=MAX_REPLICAS)
    """The minimum number of workers."""

    max: int = Field(MAX_REPLICAS, ge=0, le=MAX_REPLICAS)
    """The maximum number of workers that are not Draining."""

    spare: int | None = Field(None, ge=0, le=MAX_REPLICAS)
    """The number of idle workers to keep beyond the demand. The default is 1, or 0 if the pool has
    queues or its registry reports queued jobs."""

    scale_down_after: Duration = "5m"
    """How long demand must stay lower before the pool shrinks."""

    queues: list[_QueueName] = Field(
        [], max_length=32, json_schema_extra={"x-kubernetes-list-type": "set"}
    )
    """The queues in the registry's system whose jobs are the pool's demand. Under Temporal, these
    are task queues. In a redis registry, they are the keys of lists, or of streams as KEY or
    KEY@GROUP."""

    jobs_per_worker: int | None = Field(None, ge=1, le=1_000_000)
    """How many waiting or running jobs call for one worker. The default is capacity, or else 1."""

    draining_min: int | None = Field(None, ge=0, le=MAX_REPLICAS)
    """Under Worker Versioning, the minimum size of a version that has been replaced. The default
    is 1. With 0, the version runs only while its pinned workflows have tasks."""

    schedules: list[Schedule] = Field([], max_length=32)
    """Windows that raise the minimum. Where they overlap, the highest minimum holds."""


class ChosenSize(Model):
    """A size that autoscale has chosen."""

    size: int
    """The desired number of workers."""

    reason: str | None = None
    """The demand for which the size was chosen. It is not updated while the size stays the same."""


class AutoscaleStatus(ChosenSize):
    """The size that autoscale has chosen. Under Worker Versioning, it is the current version's."""

    versions: dict[str, ChosenSize] | None = None
    """Under Worker Versioning, the size of each running version."""

    seen_queues: list[str] | None = None
    """Those of autoscale.queues that have ever been found in the registry's system."""

    shrink_at: AwareDatetime | None = None
    """When a pool without queues will scale down, unless demand returns."""

    newest_job: AwareDatetime | None = None
    """When the newest queued job that the size accounts for was queued."""

    grow_at: AwareDatetime | None = None
    """When the pool will scale up, unless the jobs that seem to wait turn out to have started."""
