"""A Temporal worker with one activity, and no handling of SIGTERM."""

import asyncio
import os
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import Worker, WorkerDeploymentConfig


@activity.defn
async def work(folder: str, name: str) -> int:
    import jobs

    await asyncio.to_thread(jobs.work, folder, name, None)
    return activity.info().attempt


@workflow.defn
class Job:
    @workflow.run
    async def run(self, folder: str, name: str) -> int:
        limits = {"start_to_close_timeout": timedelta(minutes=10)}
        return await workflow.execute_activity(work, args=[folder, name], **limits)


async def main():
    interval = timedelta(seconds=int(os.environ.get("HEARTBEAT_SECONDS", 2)))
    runtime = Runtime(telemetry=TelemetryConfig(), worker_heartbeat_interval=interval)
    client = await Client.connect(**ClientConfig.load_client_connect_config(), runtime=runtime)
    versioning = None
    if name := os.environ.get("TEMPORAL_DEPLOYMENT_NAME"):
        version = WorkerDeploymentVersion(name, os.environ["TEMPORAL_WORKER_BUILD_ID"])
        versioning = WorkerDeploymentConfig(version, True, VersioningBehavior.PINNED)
    queue = os.environ["TASK_QUEUE"]
    await Worker(
        client, task_queue=queue, workflows=[Job], activities=[work], deployment_config=versioning
    ).run()


if __name__ == "__main__":
    asyncio.run(main())
