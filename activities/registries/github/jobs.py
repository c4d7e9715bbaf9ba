"""Computes changes to the queued jobs in a WorkerRegistry's status."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta

from poolkeeper.activities.registries.github.replies import Job
from poolkeeper.api.kinds import Json
from poolkeeper.api.registry import MAX_QUEUED_JOBS, QueuedJob

# Kubernetes stores about 1 MiB in an object, and notes who manages each of its fields.
MOST_BYTES = 400 << 10
LARGEST_JOB = 2 << 10
# GitHub cancels a job that has been queued for longer.
LONGEST_WAIT = timedelta(hours=24)


def difference(
    known: Mapping[str, QueuedJob],
    repository: str,
    queued: Iterable[Job],
    started: Collection[str],
    now: datetime,
) -> Json:
    """Return the merge patch that adds and removes these jobs, within the size limits.

    No job displaces another, so replicas that see different jobs do not undo each other's writes.
    """
    kept = {
        key: job
        for key, job in known.items()
        if key not in started and now - job.since < LONGEST_WAIT
    }
    new = {
        str(job.id): QueuedJob(repository=repository, labels=job.labels, since=now)
        for job in sorted(queued, key=lambda job: job.id)
        if str(job.id) not in kept
    }
    patch: Json = dict.fromkeys(known.keys() - kept.keys())
    count = size = 0
    for key, job in (*sorted(kept.items()), *new.items()):
        weight = len(key) + len(job.model_dump_json().encode())
        if weight <= LARGEST_JOB and count < MAX_QUEUED_JOBS and size + weight <= MOST_BYTES:
            count, size = count + 1, size + weight
            if key in new:
                patch[key] = job.to_json()
        elif key in kept:
            # Writers that read the same cache have together gone over a limit.
            patch[key] = None
    return patch
