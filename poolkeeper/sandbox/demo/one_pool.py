"""The demo's steps for one pool. A step's docstring is its heading in the output."""

import time
from importlib.resources import files

import yaml

from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import CONFIG_MAP, POD, WORKER_POOL
from poolkeeper.sandbox.demo.driver import NAMESPACE, BrokenPromise, Driver, pod_name

POOL = "demo"


async def create_the_pool(demo: Driver) -> None:
    """A pool of workers starts"""
    demo.announce(f"apply WorkerPool {POOL} with 4 replicas")
    await demo.apply(list(yaml.safe_load_all((files(__package__) / "pool.yaml").read_text())))
    for worker in await demo.active(4):
        demo.confirm(f"{pod_name(worker)} is Active at {worker['spec']['address']}")


async def run_jobs(demo: Driver) -> None:
    """The workers take jobs"""
    demo.announce("claim each worker for a 1 s job")
    jobs = [(worker, await demo.claim(worker, 1)) for worker in await demo.active(4)]
    for worker, job in jobs:
        await demo.finishes(worker, job)
    demo.confirm("all 4 finished, and released their claims")


async def delete_a_pod(demo: Driver) -> None:
    """No ghosts: a pod is deleted"""
    worker = (await demo.active(4))[0]
    name = pod_name(worker)
    job = await demo.claim(worker, 3)
    demo.announce(f"delete pod {name} in the middle of a job")
    demo.deleted_by_hand.add(name)
    started = time.monotonic()
    await demo.client.delete(POD, NAMESPACE, name, uid=worker["metadata"]["name"])

    draining = await demo.reaches(
        worker, f"{name} to drain", lambda w: w["spec"]["state"] == "Draining"
    )
    demo.confirm(f"the worker was Draining after {(draining['seen'] - started) * 1000:.0f} ms")
    try:
        await demo.claim(worker, 1)
    except KubeError:
        demo.confirm("a new claim on the worker was refused")
    else:
        raise BrokenPromise("a Draining worker took a claim")
    await demo.finishes(worker, job)
    await demo.removed(worker)
    await demo.active(4)
    demo.confirm("the job finished within the grace period, and the worker was replaced")


async def delete_an_object(demo: Driver) -> None:
    """No missing pieces: a rendered object is deleted"""
    name = f"{POOL}-settings"
    states = demo.config_maps.states[name]
    await demo.expect(
        f"ConfigMap {name}", demo.config_maps, lambda: states and "gone" not in states[-1]
    )
    uid = states[-1]["metadata"]["uid"]
    demo.announce(f"delete ConfigMap {name}")
    started = time.monotonic()
    await demo.client.delete(CONFIG_MAP, NAMESPACE, name, uid=uid)
    await demo.expect(
        f"{name} to return", demo.config_maps, lambda: states[-1]["metadata"]["uid"] != uid
    )
    demo.confirm(f"the ConfigMap was back after {(states[-1]['seen'] - started) * 1000:.0f} ms")


async def scale_down(demo: Driver) -> None:
    """No killed work: the pool shrinks under load"""
    idle, *busy = await demo.active(4)
    jobs = {pod_name(worker): await demo.claim(worker, 6) for worker in busy}
    demo.announce("give 3 of the 4 workers a 6 s job, and scale to 2")
    await demo.client.patch(WORKER_POOL, NAMESPACE, POOL, {"spec": {"replicas": 2}}, "scale")

    await demo.removed(idle)
    demo.confirm(f"the idle {pod_name(idle)} was removed first")
    staying = {pod_name(worker) for worker in await demo.active(2)}
    for worker in busy:
        await demo.finishes(worker, jobs[pod_name(worker)])
        if pod_name(worker) not in staying:
            await demo.removed(worker)
            demo.confirm(f"the busy {pod_name(worker)} finished its job, and was then removed")


async def roll_out(demo: Driver) -> None:
    """No killed work: a new version rolls out during a job"""
    busy, idle = await demo.active(2)
    job = await demo.claim(busy, 8)
    demo.announce("give one worker an 8 s job, and change the pool's image")
    image = {"op": "replace", "path": "/spec/template/spec/containers/0/image"}
    await demo.client.patch(WORKER_POOL, NAMESPACE, POOL, [image | {"value": "demo-worker:v2"}])

    await demo.removed(idle)
    demo.confirm(f"the idle {pod_name(idle)} was replaced")
    await demo.finishes(busy, job)
    await demo.removed(busy)
    await demo.active(2)
    demo.confirm(f"the busy {pod_name(busy)} finished its job, and was then replaced")


async def delete_the_pool(demo: Driver) -> None:
    """No leaks: the pool is deleted"""
    busy, idle = await demo.active(2)
    job = await demo.claim(busy, 4)
    demo.announce("give one worker a 4 s job, and delete the pool")
    uid = demo.pools.states[POOL][-1]["metadata"]["uid"]
    await demo.client.delete(WORKER_POOL, NAMESPACE, POOL, uid=uid, propagation="Foreground")

    await demo.removed(idle)
    await demo.finishes(busy, job)
    await demo.removed(busy)
    demo.confirm(f"the deletion waited for {pod_name(busy)} to finish")
    await demo.expect("the pool's deletion", demo.pools, lambda: uid not in demo.pools.current)

    def no_config_map() -> bool:
        left = demo.config_maps.current.values()
        return not any(obj["metadata"]["name"].startswith(POOL) for obj in left)

    await demo.expect("the deletion of its ConfigMaps", demo.config_maps, no_config_map)
    demo.confirm("the pool is deleted, with every pod, Worker and ConfigMap")
