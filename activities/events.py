"""Kubernetes Events on a pool, for `kubectl describe`."""

import logging
import time
from datetime import UTC, datetime

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import EVENT, WORKER_POOL
from poolkeeper.api.model import timestamp
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.view import Pool

log = logging.getLogger(__name__)


async def create_event(
    client: KubeClient, ref: PoolRef, pool: Pool, reason: str, message: str, *, warning: bool
) -> None:
    """Create an Event. A failure is only logged, because the change has happened anyway."""
    now = timestamp(datetime.now(UTC))
    event = {
        "metadata": {"name": f"{ref.name}.{time.time_ns():x}"},
        "involvedObject": {
            "apiVersion": WORKER_POOL.api_version,
            "kind": WORKER_POOL.name,
            "namespace": ref.namespace,
            "name": ref.name,
            "uid": pool.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "poolkeeper"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await client.create(EVENT, ref.namespace, event)
    except KubeError as error:
        log.info("%s: no Event was recorded: %s", ref, error)
