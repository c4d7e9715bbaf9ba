"""The worker systems: a model of each one's settings, and the table that lists them."""

from datetime import timedelta

from poolkeeper.api.systems import celery, github, http, redis, rq, sidekiq, temporal
from poolkeeper.api.systems.base import Registration, SelfReporting, System

BUILT_IN = "workers"

SYSTEMS: dict[str, System] = {
    BUILT_IN: System(
        "Worker objects",
        "poolkeeper.activities.registries.worker_objects",
        None,
        Registration.RECORDS,
    ),
    "redis": System(
        "Redis",
        "poolkeeper.activities.registries.redis",
        redis.RedisRegistry,
        Registration.RECORDS,
        has_queues=True,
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
        runners=github.RUNNERS,
    ),
    "temporal": System(
        "Temporal",
        "poolkeeper.activities.registries.temporal",
        temporal.TemporalRegistry,
        Registration.POLLING,
        lifecycle="Service",
        has_queues=True,
        connect_pod=temporal.connect_pod,
        reporting=SelfReporting(
            "check that the server and the workers' SDK have worker heartbeats"
            " (Python from 1.31, TypeScript from 1.21)",
            # A worker sends its first heartbeat after one interval, which is at most a minute.
            first_report=timedelta(seconds=90),
            keeps_polling=True,
            is_optional=True,
        ),
    ),
    "celery": System(
        "Celery",
        "poolkeeper.activities.registries.celery",
        celery.CeleryRegistry,
        Registration.POLLING,
        lifecycle="Service",
        has_queues=True,
        reporting=SelfReporting(
            "check that the workers use this broker, that worker_enable_remote_control is on,"
            " and that their node names end in @%h"
        ),
        extra="celery",
    ),
    "sidekiq": System(
        "Sidekiq",
        "poolkeeper.activities.registries.sidekiq",
        sidekiq.SidekiqRegistry,
        Registration.POLLING,
        lifecycle="Service",
        has_queues=True,
        reporting=SelfReporting(
            "check that the workers use this server and database, without a Redis namespace"
        ),
    ),
    "rq": System(
        "RQ",
        "poolkeeper.activities.registries.rq",
        rq.RqRegistry,
        Registration.POLLING,
        lifecycle="Service",
        has_queues=True,
        reporting=SelfReporting(
            "check that the workers use this server and database", stops_on_sigterm=True
        ),
    ),
}
"""By the name of the system's field in a WorkerRegistry's spec."""

# For messages such as "needs a GitHub registry".
CI_SYSTEMS = " or ".join(system.title for system in SYSTEMS.values() if system.runners)
ROUTERS = " or ".join(system.title for system in SYSTEMS.values() if system.connect_pod)
WITH_QUEUES = " or ".join(system.title for system in SYSTEMS.values() if system.has_queues)
