"""A Temporal worker that stops polling on SIGTERM, and lets its activities finish."""

import asyncio
import signal
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import Worker


@activity.defn
async def compile_report(seconds: int) -> str:
    await asyncio.sleep(seconds)
    return f"finished on attempt {activity.info().attempt}"


@workflow.defn
class Report:
    @workflow.run
    async def run(self, seconds: int) -> str:
        timeout = timedelta(seconds=seconds + 30)
        return await workflow.execute_activity(
            compile_report, seconds, start_to_close_timeout=timeout
        )


async def main() -> None:
    # A drain waits for a heartbeat, which by default comes once a minute.
    runtime = Runtime(telemetry=TelemetryConfig(), worker_heartbeat_interval=timedelta(seconds=5))
    client = await Client.connect(**ClientConfig.load_client_connect_config(), runtime=runtime)
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with Worker(
        client,
        task_queue="reports",
        workflows=[Report],
        activities=[compile_report],
        graceful_shutdown_timeout=timedelta(hours=1),
    ):
        await stopping.wait()


if __name__ == "__main__":
    asyncio.run(main())
