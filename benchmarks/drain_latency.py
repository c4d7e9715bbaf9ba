"""From the request to delete a pod to a watcher seeing its Worker become Draining."""

import argparse
import asyncio
import time

from rig import NAMESPACE, running_operator, summarise

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api.kinds import POD, WORKER, WORKER_POOL, Json
from poolkeeper.sandbox.node.names import IGNORE
from poolkeeper.sandbox.stack import Sandbox, Service
from poolkeeper.sandbox.witness import History, witness

REPLICAS = 10
# Each sample is to meet a pool at rest, and not the tail of the replacement before it.
REST_SECONDS = 1.0


async def measure(sandbox: Sandbox, samples: int) -> None:
    async with (
        await KubeClient.connect(sandbox.clusters[0].kubeconfig, agent="bench") as client,
        witness(client, WORKER, NAMESPACE) as workers,
    ):
        template = {"spec": {"containers": [{"name": "worker", "image": "worker:v1"}]}}
        pool = {"metadata": {"name": "bench"}, "spec": {"replicas": REPLICAS, "template": template}}
        await client.create(WORKER_POOL, NAMESPACE, pool)
        # The ReplicaSet's replacement is created, scheduled and started on the same cores in the
        # same moment. With the controller manager paused, what is left is the operator's own path.
        controllers = sandbox.clusters[0].controller_manager
        pairs = [
            (await sample(client, workers, None), await sample(client, workers, controllers))
            for _ in range(samples)
        ]
    summarise("Pod deleted to Worker Draining", [pair[0] for pair in pairs])
    summarise("The same, with the pod's replacement held back", [pair[1] for pair in pairs])


async def sample(client: KubeClient, workers: History, paused: Service | None) -> float:
    def states() -> list[str]:
        return [worker["spec"]["state"] for worker in workers.current.values()]

    await workers.until(lambda: states() == ["Active"] * REPLICAS)
    victim = next(iter(workers.current.values()))
    pod, uid = victim["spec"]["podName"], victim["metadata"]["name"]
    # A hollow pod would vanish at once. A real one stays for as long as it takes to stop.
    await client.patch(POD, NAMESPACE, pod, {"metadata": {"annotations": {IGNORE: "true"}}})
    await asyncio.sleep(REST_SECONDS)

    def draining() -> Json | None:
        return next((w for w in workers.states[uid] if w["spec"]["state"] == "Draining"), None)

    if paused:
        paused.pause()
    started = time.monotonic()
    await client.delete(POD, NAMESPACE, pod, uid=uid)
    elapsed = (await workers.until(draining))["seen"] - started
    if paused:
        paused.resume()
    await client.delete(POD, NAMESPACE, pod, uid=uid, grace_seconds=0)
    return float(elapsed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=50)
    count = parser.parse_args().samples
    with running_operator() as stack:
        asyncio.run(measure(stack, count))
