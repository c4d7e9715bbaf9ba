"""The calls to Temporal that start, signal, inspect and terminate Poolkeeper's workflows."""

from collections.abc import Sequence
from datetime import timedelta

from temporalio import common
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import (
    DescribeNamespaceRequest,
    GetWorkflowExecutionHistoryReverseRequest,
)
from temporalio.client import Client

from poolkeeper.activities import tracing
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.observe import search_attributes
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.payloads import BatchInput
from poolkeeper.plan.status.overview import Phase
from poolkeeper.workflows.deletion import RemoteDeletionWorkflow
from poolkeeper.workflows.listener import ListenerInput, ListenerWorkflow
from poolkeeper.workflows.pool import TRACES_MEMO, WorkerPoolWorkflow
from poolkeeper.workflows.timeouts import TASK_TIMEOUT

RPC_TIMEOUT = timedelta(seconds=2)
_EVENTS_READ = 500


class WorkflowClient:
    """Every method raises `RPCError` if Temporal refuses the call or does not answer."""

    def __init__(self, temporal: Client, cache: Cache) -> None:
        self._temporal, self._cache = temporal, cache

    async def start(self, ref: PoolRef) -> None:
        """Start a new pool's workflow. If another replica has done so, this costs no action."""
        trace = tracing.traceparent()
        await self._temporal.start_workflow(
            WorkerPoolWorkflow.run,
            ref,
            id=ref.workflow_id,
            task_queue=self._cache.shard.task_queue(ref.installation),
            task_timeout=TASK_TIMEOUT,
            id_conflict_policy=common.WorkflowIDConflictPolicy.USE_EXISTING,
            search_attributes=self._attributes(ref, Phase.PROGRESSING),
            memo={TRACES_MEMO: [trace]} if trace else None,
            rpc_timeout=RPC_TIMEOUT,
        )

    async def reconcile(self, ref: PoolRef, reason: str, *, is_new: bool = False) -> None:
        """Signal the pool's workflow, and start it if it is not running."""
        await self._temporal.start_workflow(
            WorkerPoolWorkflow.run,
            ref,
            id=ref.workflow_id,
            task_queue=self._cache.shard.task_queue(ref.installation),
            task_timeout=TASK_TIMEOUT,
            # Search attributes that are set at the start save a new pool's run an upsert.
            search_attributes=self._attributes(ref, Phase.PROGRESSING) if is_new else None,
            start_signal="reconcile",
            start_signal_args=[reason, *filter(None, [tracing.traceparent()])],
            rpc_timeout=RPC_TIMEOUT,
        )

    async def start_deletion(self, ref: PoolRef, lane: str, *, wake: bool) -> None:
        """Start the lane's deletion workflow. Unless `wake`, a running one gets no new event."""
        await self._temporal.start_workflow(
            RemoteDeletionWorkflow.run,
            BatchInput(ref, lane),
            id=ref.deletion_id(lane),
            task_queue=self._cache.shard.task_queue(ref.installation),
            task_timeout=TASK_TIMEOUT,
            id_conflict_policy=common.WorkflowIDConflictPolicy.USE_EXISTING,
            search_attributes=self._attributes(ref, None),
            start_signal="wake" if wake else None,
            start_signal_args=["the pending deletions have changed"] if wake else [],
            rpc_timeout=RPC_TIMEOUT,
        )

    async def finish_deletion(self, ref: PoolRef, lane: str) -> None:
        handle = self._temporal.get_workflow_handle(ref.deletion_id(lane))
        await handle.signal("wake", "no deletion is pending", rpc_timeout=RPC_TIMEOUT)

    async def start_listener(self, ref: PoolRef, registry: str) -> None:
        """Start the workflow, unless it is running. A running one gets no new event."""
        await self._temporal.start_workflow(
            ListenerWorkflow.run,
            ListenerInput(ref, registry),
            id=ref.listener_id(registry),
            task_queue=self._cache.shard.listener_task_queue(ref.installation),
            task_timeout=TASK_TIMEOUT,
            id_conflict_policy=common.WorkflowIDConflictPolicy.USE_EXISTING,
            search_attributes=self._attributes(ref, None),
            rpc_timeout=RPC_TIMEOUT,
        )

    async def ping(self) -> None:
        """Make the call with which a Temporal worker starts, so that no other right is needed."""
        request = DescribeNamespaceRequest(namespace=self._temporal.namespace)
        await self._temporal.workflow_service.describe_namespace(request, timeout=RPC_TIMEOUT)

    async def run_with_pending_task(self, workflow_id: str) -> str | None:
        """Return the ID of the current run, if it is open and has a workflow task outstanding."""
        handle = self._temporal.get_workflow_handle(workflow_id)
        run = await handle.describe(rpc_timeout=RPC_TIMEOUT)
        is_pending = not run.close_time and run.raw_description.HasField("pending_workflow_task")
        return run.run_id if is_pending else None

    async def newest_events(self, workflow_id: str, run_id: str) -> Sequence[HistoryEvent]:
        request = GetWorkflowExecutionHistoryReverseRequest(
            namespace=self._temporal.namespace,
            execution=WorkflowExecution(workflow_id=workflow_id, run_id=run_id),
            maximum_page_size=_EVENTS_READ,
        )
        read = self._temporal.workflow_service.get_workflow_execution_history_reverse
        return (await read(request, timeout=RPC_TIMEOUT)).history.events

    async def terminate(self, workflow_id: str, run_id: str, reason: str) -> None:
        handle = self._temporal.get_workflow_handle(workflow_id, run_id=run_id)
        await handle.terminate(reason=reason, rpc_timeout=RPC_TIMEOUT)

    def _attributes(self, ref: PoolRef, phase: Phase | None) -> common.TypedSearchAttributes:
        values = search_attributes(self._cache.search_attributes, ref, phase).items()
        keyword = common.SearchAttributeKey.for_keyword
        pairs = [common.SearchAttributePair(keyword(name), value) for name, value in values]
        return common.TypedSearchAttributes(pairs)
