"""How soon a Temporal version runs and is current, and the reads of a pool at rest."""

import argparse
import asyncio
import re
import time
from collections import Counter, defaultdict
from functools import partial
from statistics import mean
from urllib.request import ProxyHandler, build_opener

import command
from environment import NAMESPACE, running_operator, summarise
from results import show_counts
from temporalio.api.workflowservice.v1 import DescribeWorkerDeploymentRequest
from temporalio.client import Client

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api.kinds import DEPLOYMENT, WORKER_POOL, WORKER_REGISTRY, Json
from poolkeeper.sandbox.observer import History, observe
from poolkeeper.sandbox.stack import Sandbox

TO_CURRENT = "New template to current"
SERVER_WORKFLOW = f"temporal-sys-worker-deployment:{NAMESPACE}/bench"
READS = re.compile(
    r'^service_requests\{.*operation="(DescribeWorkerDeployment\w*|CountWorkflowExecutions)"'
    r'.*service_name="frontend".*\} (\d+)',
    re.MULTILINE,
)


def spec(number: int) -> Json:
    command = ["python", "-m", "poolkeeper.sandbox.demo.versioned_worker"]
    container = {"name": "worker", "image": f"worker:v{number}", "command": command}
    return {
        "registryRef": {"name": "temporal"},
        "version": f"v{number}",
        "template": {"spec": {"containers": [container]}},
        "sunset": {"scaleDownAfter": "0s", "deleteAfter": "0s"},
    }


async def measure(sandbox: Sandbox, samples: int, minutes: int) -> None:
    temporal = await Client.connect(sandbox.temporal_address)
    async with (
        await KubeClient.connect(sandbox.clusters[0].kubeconfig, agent="bench") as client,
        observe(client, WORKER_POOL, NAMESPACE) as pools,
    ):
        registry = {"temporal": {"address": sandbox.temporal_address}}
        await client.create(
            WORKER_REGISTRY, NAMESPACE, {"metadata": {"name": "temporal"}, "spec": registry}
        )
        await client.create(
            WORKER_POOL, NAMESPACE, {"metadata": {"name": "bench"}, "spec": spec(0)}
        )
        await only_version(pools, "v0")
        alone = await roll_out(client, pools, range(1, samples + 1), temporal)
        runs = await server_runs(temporal)
        in_a_row = await roll_out(client, pools, range(samples + 1, 2 * samples + 1))
        runs = await server_runs(temporal) - runs
    for what, seconds in alone.items():
        summarise(what, seconds)
    summarise(f"{TO_CURRENT}, each as soon as the last is current", in_a_row[TO_CURRENT])
    each = f"{mean(in_a_row[TO_CURRENT]):.1f} s, and {runs / samples:.1f} runs"
    print(f"  on average {each} of the server's workflow for the Worker Deployment")
    if not minutes:
        return

    await asyncio.sleep(10)  # The server publishes its counts late, and the last rollout's are due.
    before, started = reads(sandbox), time.monotonic()
    await asyncio.sleep(60 * minutes)
    calls, elapsed = reads(sandbox) - before, (time.monotonic() - started) / 60
    print(f"At rest for {minutes} minutes")
    # Each minute a replica checks its search attributes by a count each, whatever pools it has.
    show_counts("reads a minute", {call: n / elapsed for call, n in calls.items()})


async def roll_out(
    client: KubeClient, pools: History, numbers: range, temporal: Client | None = None
) -> dict[str, list[float]]:
    """With `temporal`, each rollout waits until the last one's old version has been deleted."""
    seconds = defaultdict(list)
    async with observe(client, DEPLOYMENT, NAMESPACE) as deployments:
        for number in numbers:
            version, started = f"v{number}", time.monotonic()
            await client.patch(WORKER_POOL, NAMESPACE, "bench", {"spec": spec(number)})
            await deployments.until(partial(deployments.states.get, f"bench-{version}"))
            seconds["New template to its Deployment"].append(time.monotonic() - started)
            await pools.until(partial(is_current, pools, version))
            seconds[TO_CURRENT].append(time.monotonic() - started)
            if temporal:
                await only_version(pools, version)
                seconds["First poll to current"].append(await time_to_current(temporal))
                await asyncio.sleep(1)
    return seconds


def is_current(pools: History, version: str) -> bool:
    return bool(pools.states["bench"][-1]["status"].get("currentVersion") == version)


async def only_version(pools: History, version: str) -> None:
    def is_alone() -> bool:
        latest = pools.states["bench"][-1:]
        rows = [row for pool in latest for row in pool.get("status", {}).get("versions", ())]
        return [(row["name"], row["state"]) for row in rows] == [(version, "Current")]

    await pools.until(is_alone)


async def time_to_current(temporal: Client) -> float:
    """Use the server's clock. The server creates a version's record at the first poll."""
    request = DescribeWorkerDeploymentRequest(
        namespace="default", deployment_name=f"{NAMESPACE}/bench"
    )
    reply = await temporal.workflow_service.describe_worker_deployment(request, retry=True)
    (version,) = reply.worker_deployment_info.version_summaries
    nanoseconds = version.current_since_time.ToNanoseconds() - version.create_time.ToNanoseconds()
    return nanoseconds / 1e9


async def server_runs(temporal: Client) -> int:
    """Count the runs so far of the workflow in which the server keeps the Worker Deployment."""
    runs, run_id = 0, None
    while run_id != "":
        handle = temporal.get_workflow_handle(SERVER_WORKFLOW, run_id=run_id)
        started = await anext(handle.fetch_history_events(page_size=1))
        run_id = started.workflow_execution_started_event_attributes.continued_execution_run_id
        runs += 1
    return runs


def reads(sandbox: Sandbox) -> Counter[str]:
    """The reads so far, as the server counts them."""
    with build_opener(ProxyHandler({})).open(sandbox.temporal_metrics) as reply:
        counts = READS.findall(reply.read().decode())
    assert counts, "the server's metrics have no count of reads"
    return sum((Counter({call: int(count)}) for call, count in counts), Counter())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=command.positive_integer, default=10)
    parser.add_argument("--minutes", type=int, default=2, help="at rest; 0 skips that")
    parser.add_argument(
        "--reuse-interval",
        default="1s",
        help="the server's least time between two runs of a Worker Deployment's workflow",
    )
    options = parser.parse_args()
    config = {"history.workflowIdReuseMinimalInterval": options.reuse_interval}
    with running_operator(temporal_config=config) as stack:
        command.run(measure(stack, options.samples, options.minutes))
