"""Reads a Worker Deployment: one call at rest, and more only where that call leaves doubt."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.deployment.v1 import WorkerDeploymentVersion, WorkerDeploymentVersionInfo
from temporalio.api.enums.v1 import HistoryEventFilterType, TaskQueueType, WorkerVersioningMode
from temporalio.api.enums.v1 import WorkerDeploymentVersionStatus as Status
from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueue
from temporalio.api.workflowservice import v1 as rpc
from temporalio.client import Client, WorkflowExecutionStatus

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.temporal.connection import TemporalConnection
from poolkeeper.plan.routing import (
    UNVERSIONED,
    RoutedVersion,
    RoutingQuery,
    RoutingState,
    VersionState,
)

T = TypeVar("T")

_STATES = {
    Status.Value(f"WORKER_DEPLOYMENT_VERSION_STATUS_{name}"): state
    for name, state in {
        "CREATED": VersionState.NOT_REGISTERED,
        "INACTIVE": VersionState.INACTIVE,
        "RAMPING": VersionState.RAMPING,
        "CURRENT": VersionState.CURRENT,
        "DRAINING": VersionState.DRAINING,
        "DRAINED": VersionState.DRAINED,
    }.items()
}
_LONGEST_ERROR = 200
_NOT_ROUTED = (VersionState.INACTIVE, VersionState.DRAINED)


@dataclass
class DeploymentReader:
    server: TemporalConnection
    client: Client
    query: RoutingQuery
    _calls: int = 0

    @property
    def _name(self) -> str:
        return self.query.connection.deployment_name

    async def routing(self) -> RoutingState:
        request = rpc.DescribeWorkerDeploymentRequest(
            namespace=self.client.namespace, deployment_name=self._name
        )
        service = self.client.workflow_service
        reply = await self._or_none(service.describe_worker_deployment, request)
        # Pools share a connection, but each has its own deployment name.
        in_use = self.server.in_use.model_copy(update={"deployment_name": self._name})
        if reply is None:
            return RoutingState(in_use)
        info, config = reply.worker_deployment_info, reply.worker_deployment_info.routing_config
        listed = {s.deployment_version.build_id: _version(s) for s in info.version_summaries}
        changes = (_time(config, f"{role}_version_changed_time") for role in ("current", "ramping"))
        routing = RoutingState(
            in_use,
            exists=True,
            current=config.current_deployment_version.build_id or None,
            ramping=config.ramping_deployment_version.build_id
            or (UNVERSIONED if config.ramping_version_percentage else None),
            ramp_percent=config.ramping_version_percentage,
            changed_at=max(filter(None, changes), default=None),
            manager=info.manager_identity or None,
            versions=await self._with_old_versions(listed),
            token=reply.conflict_token,
        )
        return replace(await self._with_target(routing), reads=self._calls)

    async def _with_old_versions(
        self, versions: dict[str, RoutedVersion]
    ) -> dict[str, RoutedVersion]:
        old = [name for name in self.query.versions if name != self.query.target]
        for name in old:
            # A listing can leave a live version out.
            if name not in versions and (info := await self._describe(name)):
                versions[name] = _version(info)
        # An override can pin work to these versions without the server reporting Draining.
        not_routed = [v for v in old if v in versions and versions[v].state in _NOT_ROUTED]
        if not_routed and await self._has_pinned(not_routed):
            for name in not_routed:
                pinned = len(not_routed) == 1 or await self._has_pinned([name])
                versions[name] = replace(versions[name], pinned=pinned)
        return versions

    async def _with_target(self, routing: RoutingState) -> RoutingState:
        target, gate_id = self.query.target, self.query.gate_id
        wants_pollers = self.query.wants_pollers and not routing.current
        wants_pollers |= self.query.wants_last_poll
        if target is None or target not in routing.versions or not (gate_id or wants_pollers):
            return routing
        info = await self._describe(target)
        queues = sorted((q.name, q.type) for q in info.task_queue_infos) if info else []
        if not queues:
            # A version is listed before its queues, and cannot be routed to until they are.
            unready = replace(routing.versions[target], state=VersionState.NOT_REGISTERED)
            return replace(routing, versions={**routing.versions, target: unready})
        gated = [q for q, type_ in queues if type_ == TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW]
        pollers = [await self._pollers(*queue) for queue in queues] if wants_pollers else []
        own = (poller for queue in pollers for poller in queue if self._is_of_target(poller))
        polls = (_time(poller, "last_access_time") for poller in own)
        gates = {q: await self._gate(gate_id + q) for q in gated} if gate_id else {}
        failed = [queue for queue, outcome in gates.items() if outcome == "failed"]
        return replace(
            routing,
            gates=gates,
            gate_errors={queue: await self._error_of(f"{gate_id}{queue}") for queue in failed},
            unversioned_pollers=bool(pollers)
            and all(any(map(_is_unversioned, p)) for p in pollers),
            last_poll=max(filter(None, polls), default=None),
        )

    async def _describe(self, version: str) -> WorkerDeploymentVersionInfo | None:
        wanted = WorkerDeploymentVersion(deployment_name=self._name, build_id=version)
        request = rpc.DescribeWorkerDeploymentVersionRequest(
            namespace=self.client.namespace, deployment_version=wanted
        )
        service = self.client.workflow_service
        reply = await self._or_none(service.describe_worker_deployment_version, request)
        return reply.worker_deployment_version_info if reply else None

    async def _has_pinned(self, versions: list[str]) -> bool:
        names = ", ".join(json.dumps(f"{self._name}:{version}") for version in versions)
        visibility_query = (
            f"TemporalWorkerDeploymentVersion IN ({names})"
            ' AND TemporalWorkflowVersioningBehavior = "Pinned" AND ExecutionStatus = "Running"'
            f" AND WorkflowId NOT STARTS_WITH {json.dumps(self.query.all_gates)}"
        )
        return (await self._read(self.client.count_workflows, visibility_query)).count > 0

    async def _gate(self, workflow_id: str) -> str | None:
        found = await self._or_none(self.client.get_workflow_handle(workflow_id).describe)
        if found is None:
            return None
        if found.status in (None, WorkflowExecutionStatus.CONTINUED_AS_NEW):
            return "running"
        return found.status.name.lower().replace("_", " ") if found.status else None

    async def _error_of(self, workflow_id: str) -> str:
        """The innermost cause's message. A failure's details are left alone."""
        request = rpc.GetWorkflowExecutionHistoryRequest(
            namespace=self.client.namespace,
            execution=WorkflowExecution(workflow_id=workflow_id),
            history_event_filter_type=HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT,
        )
        service = self.client.workflow_service
        reply = await self._or_none(service.get_workflow_execution_history, request)
        for event in reply.history.events if reply else ():
            failure = event.workflow_execution_failed_event_attributes.failure
            while failure.HasField("cause"):
                failure = failure.cause
            return " ".join(failure.message[:_LONGEST_ERROR].split())
        return ""

    async def _pollers(self, queue: str, type_: TaskQueueType.ValueType) -> Sequence[PollerInfo]:
        request = rpc.DescribeTaskQueueRequest(
            namespace=self.client.namespace, task_queue=TaskQueue(name=queue), task_queue_type=type_
        )
        return (await self._read(self.client.workflow_service.describe_task_queue, request)).pollers

    def _is_of_target(self, poller: PollerInfo) -> bool:
        options = poller.deployment_options
        return (options.deployment_name, options.build_id) == (self._name, self.query.target)

    async def _read(self, call: Callable[..., Awaitable[T]], *arguments: object) -> T:
        self._calls += 1
        return await self.server.read(lambda: call(*arguments), urgent=self.query.is_urgent)

    async def _or_none(self, call: Callable[..., Awaitable[T]], *arguments: object) -> T | None:
        try:
            return await self._read(call, *arguments)
        except ExternalError as error:
            if error.reason == "NotFound":
                return None
            raise


def _version(info: Any) -> RoutedVersion:
    """Convert a version's summary or its description, which share these fields."""
    # An unknown status is no reason to remove anything.
    state = _STATES.get(info.status, VersionState.DRAINING)
    was_current = info.HasField("last_current_time")
    drained_at = _time(info.drainage_info, "last_changed_time")
    return RoutedVersion(
        state=state,
        has_served=was_current or info.HasField("first_activation_time"),
        was_current=was_current,
        displaced_at=_time(info, "last_deactivation_time"),
        drained_at=drained_at if state is VersionState.DRAINED else None,
    )


def _is_unversioned(poller: PollerInfo) -> bool:
    mode = poller.deployment_options.worker_versioning_mode
    return mode != WorkerVersioningMode.WORKER_VERSIONING_MODE_VERSIONED


def _time(message: Any, field: str) -> datetime | None:
    if not message.HasField(field):
        return None
    moment: datetime = getattr(message, field).ToDatetime(UTC)
    return moment
