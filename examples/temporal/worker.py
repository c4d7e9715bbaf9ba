"""A versioned Temporal worker. Poolkeeper passes all its settings in the pod's environment."""

import asyncio
import os
import signal
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import Worker, WorkerDeploymentConfig


@activity.defn
async def report_version() -> str:
    return os.environ["TEMPORAL_WORKER_BUILD_ID"]


@activity.defn
async def is_healthy() -> bool:
    return "BROKEN" not in os.environ


@workflow.defn
class Order:
    """Stays open until the `finish` signal arrives, and returns the versions that it ran on."""

    def __init__(self) -> None:
        self._finished = False

    @workflow.run
    async def run(self) -> list[str]:
        timeout = timedelta(seconds=10)
        first = await workflow.execute_activity(report_version, start_to_close_timeout=timeout)
        await workflow.wait_condition(lambda: self._finished)
        last = await workflow.execute_activity(report_version, start_to_close_timeout=timeout)
        return [first, last]

    @workflow.signal
    def finish(self) -> None:
        self._finished = True


@workflow.defn
class SmokeTest:
    """The rollout's gate. Set BROKEN in the pod's environment to make the gate fail."""

    @workflow.run
    async def run(self, label: str = "") -> str:
        timeout = timedelta(seconds=10)
        if not await workflow.execute_activity(is_healthy, start_to_close_timeout=timeout):
            raise ApplicationError("this version is broken")
        return label


async def main() -> None:
    # A drain waits for a heartbeat, which by default comes once a minute.
    runtime = Runtime(telemetry=TelemetryConfig(), worker_heartbeat_interval=timedelta(seconds=2))
    client = await Client.connect(**ClientConfig.load_client_connect_config(), runtime=runtime)
    version = WorkerDeploymentVersion(
        os.environ["TEMPORAL_DEPLOYMENT_NAME"], os.environ["TEMPORAL_WORKER_BUILD_ID"]
    )
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with Worker(
        client,
        task_queue=os.environ.get("TASK_QUEUE", "orders"),
        workflows=[Order, SmokeTest],
        activities=[report_version, is_healthy],
        deployment_config=WorkerDeploymentConfig(
            version,
            use_worker_versioning=True,
            default_versioning_behavior=VersioningBehavior.PINNED,
        ),
        graceful_shutdown_timeout=timedelta(seconds=20),
    ):
        await stopping.wait()


if __name__ == "__main__":
    asyncio.run(main())
