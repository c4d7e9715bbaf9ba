"""The backlogs and task rates of task queues, in all or for one version.

Each call also loads a task queue that the server has unloaded, so it works without any worker.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from temporalio.api.deployment.v1 import WorkerDeploymentVersion
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue, TaskQueueStats
from temporalio.api.workflowservice import v1 as rpc

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.seams import Backlogs
from poolkeeper.activities.registries.temporal.budget import ReadBudget
from poolkeeper.activities.registries.temporal.connection import TemporalConnection
from poolkeeper.plan.autoscale.demand import Backlog, Queue

T = TypeVar("T")

_TYPES = (
    TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    TaskQueueType.TASK_QUEUE_TYPE_NEXUS,
)


@dataclass
class TaskQueues:
    server: TemporalConnection
    budget: ReadBudget

    # The server caches its answers for 5 seconds. Reading more often shortens only the rest.
    poll_seconds = 1.5
    batch_size = 1

    async def close(self) -> None:
        """The SDK closes a connection when its last reference is dropped."""

    async def read_queues(self, queues: Sequence[Queue]) -> Backlogs:
        versions = {(queue.deployment, queue.version) for queue in queues if queue.version}
        polled = {version: await self._of_version(*version) for version in versions}
        found = {queue: await self._of_all(queue.name) for queue in queues if not queue.version}
        for queue in (queue for queue in queues if queue.version):
            parts = polled[queue.deployment, queue.version]
            found[queue] = sum((b for name, b in parts if queue.name in ("", name)), Backlog())
        return found

    async def _of_all(self, name: str) -> Backlog:
        service, total = await self.server.service(), Backlog()
        for type_ in _TYPES:
            request = rpc.DescribeTaskQueueRequest(
                namespace=self.server.in_use.namespace,
                task_queue=TaskQueue(name=name),
                task_queue_type=type_,
                report_stats=True,
            )
            reply = await self._read(partial(service.describe_task_queue, request))
            if not reply.HasField("stats"):
                raise ExternalError("Unsupported", "this Temporal server reports no backlogs")
            total += _backlog(reply.stats, is_polled=bool(reply.pollers))
        return total

    async def _of_version(self, deployment: str, version: str) -> list[tuple[str, Backlog]]:
        request = rpc.DescribeWorkerDeploymentVersionRequest(
            namespace=self.server.in_use.namespace,
            deployment_version=WorkerDeploymentVersion(
                deployment_name=deployment, build_id=version
            ),
            report_task_queue_stats=True,
        )
        service = await self.server.service()
        try:
            reply = await self._read(partial(service.describe_worker_deployment_version, request))
        except ExternalError as error:
            if error.reason == "NotFound":
                return []  # The version's workers have not polled yet.
            raise
        return [(q.name, _backlog(q.stats, is_polled=True)) for q in reply.version_task_queues]

    async def _read(self, call: Callable[[], Awaitable[T]]) -> T:
        await self.budget.take()
        return await self.server.read(call)


def _backlog(stats: TaskQueueStats, *, is_polled: bool) -> Backlog:
    waiting, rate = stats.approximate_backlog_count, stats.tasks_dispatch_rate
    return Backlog(waiting, rate=rate, exists=is_polled or waiting > 0 or rate > 0)
