"""The worker systems: a model of each one's settings, and the table that lists them."""

from poolkeeper.api.systems import github, http, redis, temporal
from poolkeeper.api.systems.base import Registration, Runners, System

BUILT_IN = "workers"

SYSTEMS: dict[str, System] = {
    BUILT_IN: System(
        "Worker objects",
        "poolkeeper.activities.registries.worker_objects",
        None,
        Registration.RECORDS,
    ),
    "redis": System(
        "Redis", "poolkeeper.activities.registries.redis", redis.RedisRegistry, Registration.RECORDS
    ),
    "http": System(
        "HTTP", "poolkeeper.activities.registries.http", http.HttpRegistry, Registration.RECORDS
    ),
    "github": System(
        "GitHub",
        "poolkeeper.activities.registries.github",
        github.GitHubRegistry,
        Registration.RUNNERS,
        lifecycle="OneShot",
        runners=Runners("ACTIONS_RUNNER_INPUT_JITCONFIG", default_labels=("self-hosted",)),
    ),
    "temporal": System(
        "Temporal",
        "poolkeeper.activities.registries.temporal",
        temporal.TemporalRegistry,
        Registration.POLLING,
        lifecycle="Service",
        connect_pod=temporal.connect_pod,
    ),
}
"""By the name of the system's field in a WorkerRegistry's spec."""


def titles(registration: Registration) -> str:
    """The systems of one kind, for a message such as "needs a GitHub registry"."""
    return " or ".join(s.title for s in SYSTEMS.values() if s.registration is registration)
