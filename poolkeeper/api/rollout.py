"""A WorkerPool's `spec.rollout`."""

from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from poolkeeper.api.model import Duration, Model, rules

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


class Gate(Model):
    """A workflow, pinned to the new version, that must complete. Temporal only."""

    workflow_type: str = Field(min_length=1, max_length=255)
    """The workflow's type. It is run once on each of the version's workflow task queues."""

    input: Any = None
    """Its one argument, as any JSON."""


class RolloutStep(Model):
    """One step of a Progressive rollout."""

    percent: int = Field(ge=1, le=100)
    """Under Temporal, the share of new workflows. Otherwise, the share of replicas, rounded up."""

    pause: Duration = "0s"
    """How long to stay at this step once it is reached."""

    gate: Gate | None = None
    """Run once this step is reached. It must pass before the next."""


class Rollout(Model):
    """How a new version replaces the old."""

    model_config = Model.model_config | {
        "json_schema_extra": rules(
            (
                "!(has(self.maxSurge) && string(self.maxSurge) in ['0', '0%']"
                " && (!has(self.maxUnavailable) || string(self.maxUnavailable) in ['0', '0%']))",
                "maxSurge and maxUnavailable cannot both be zero",
            ),
            (
                "(has(self.strategy) && self.strategy == 'Progressive') == has(self.steps)",
                "the Progressive strategy needs steps, and no other takes them",
            ),
        )
    }

    strategy: Literal["AllAtOnce", "Progressive", "Manual"] = "AllAtOnce"
    """Progressive goes through steps. Manual waits for `poolkeeper promote`."""

    steps: (
        Annotated[
            list[RolloutStep],
            Field(
                min_length=1,
                max_length=20,
                json_schema_extra=rules(
                    ("self.map(s, s.percent).isSorted()", "a step's percent cannot fall")
                ),
            ),
        ]
        | None
    ) = None
    """The steps of a Progressive rollout. After the last, the new version gets everything."""

    gate: Gate | None = None
    """Must pass before the new version gets any work. Temporal only."""

    deadline: Duration = "10m"
    """The time allowed without progress, and for each gate. Pauses do not count."""

    on_failure: Literal["Hold", "Rollback"] = "Hold"
    """What a failed gate or a missed deadline does: stay at the step, or give everything back to
    the current version."""

    max_surge: CountOrPercent | None = None
    """Pods allowed above replicas during a rollout, draining ones included. A percentage is
    rounded up. By default 25%. Not under Temporal."""

    max_unavailable: CountOrPercent | None = None
    """How far the Active workers may fall below replicas during a rollout. A percentage is
    rounded down. By default 0. Not under Temporal."""
