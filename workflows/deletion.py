"""The workflow that pays what one pool owes in one registry or cluster.

It is one activity, retried until nothing is owed. Retries add no history, so it can wait for weeks.
What is owed is worked out from Kubernetes on each try, so a run that is lost is started anew.
"""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

with workflow.unsafe.imports_passed_through():
    from poolkeeper.plan.result import BatchInput
    from poolkeeper.plan.steps import describe_lane

_RETRIES = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(minutes=1))


@workflow.defn
class RemoteDeletionWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.run
    async def run(self, job: BatchInput) -> None:
        while not await self._pay_unless_woken(job):
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(job)

    @workflow.signal(description="Try now, and not at the next retry.")
    def wake(self, reason: str = "") -> None:
        """The reason is for people reading the history."""
        self._woken = True

    async def _show(self, job: BatchInput) -> None:
        try:
            overview = await workflow.execute_local_activity(
                "describe_debts",
                job,
                result_type=str,
                start_to_close_timeout=timedelta(seconds=30),
                retry_policy=RetryPolicy(maximum_attempts=1),
                summary="list what is owed",
            )
            workflow.set_current_details(overview)
        except (ActivityError, ApplicationError) as error:
            if is_cancelled_exception(error):
                raise

    async def _pay_unless_woken(self, job: BatchInput) -> bool:
        await self._show(job)
        self._woken = False
        paying = workflow.start_activity(
            "delete_remote",
            job,
            start_to_close_timeout=timedelta(minutes=2),
            heartbeat_timeout=timedelta(seconds=10),
            retry_policy=_RETRIES,
            summary=f"delete what is owed in {describe_lane(job.lane)}",
        )
        await workflow.wait_condition(lambda: paying.done() or self._woken)
        if not paying.done():
            paying.cancel()
        with suppress(ActivityError):
            await paying
            return not self._woken
        return False
