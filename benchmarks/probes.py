"""What the operator spends on probing a large pool whose busy pods it protects."""

import argparse
import asyncio
import time

import command
from bench import POOLKEEPER, running_bench
from environment import NAMESPACE
from results import check_target

from poolkeeper.api import keys
from poolkeeper.api.kinds import POD
from support.queues.endpoints import Endpoints

SECONDS = 60
OTHER_METRICS = "".join(f'requests_total{{route="/{n}"}} {n}\n' for n in range(200))


async def measure(size: int) -> None:
    async with running_bench() as bench, Endpoints() as endpoints:
        bench.start(POOLKEEPER)
        addresses = await bench.watch(POD, lambda pod: pod["status"].get("podIP"), NAMESPACE)
        protected = await bench.watch(
            POD, lambda pod: keys.BUSY in pod["metadata"]["labels"], NAMESPACE
        )
        await bench.ready_pool(NAMESPACE, "bench", size)
        await endpoints.listen(*addresses.entries.values())
        for n, address in enumerate(addresses.entries.values()):
            endpoints.replies[address] = f"{OTHER_METRICS}jobs_running {n % 2}\n"
        probe = {"port": endpoints.port, "path": "/metrics", "metric": "jobs_running"}
        await bench.edit_pool(NAMESPACE, "bench", drain={"protectBusy": True, "busyProbe": probe})
        await protected.until(lambda: len(protected.entries) == size // 2)
        # Every idle pod's report changes once more, when it has been idle for long.
        await asyncio.sleep(45)

        endpoints.calls.clear()
        before, started = bench.usage.cpu_seconds()[POOLKEEPER], time.monotonic()
        await asyncio.sleep(SECONDS)
        spent = bench.usage.cpu_seconds()[POOLKEEPER] - before
        elapsed = time.monotonic() - started
    rate = len(endpoints.calls) / elapsed
    print(f"{size} probed pods, half of them busy: {rate:.0f} probes a second")
    check_target("share of a core", 100 * spent / elapsed, 5, "%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=command.positive_integer, default=500)
    command.run(measure(parser.parse_args().pods))
