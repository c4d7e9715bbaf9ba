"""The demo's story. Each ✓ is printed only after it has been observed."""

import time
from importlib.resources import files

import yaml

from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import CONFIG_MAP, POD, WORKER_POOL
from poolkeeper.sandbox.demo.clusters import span_clusters
from poolkeeper.sandbox.demo.driver import NAMESPACE, BrokenPromise, Stage, pod_name
from poolkeeper.sandbox.demo.versions import roll_out

POOL = "demo"


async def play(stage: Stage) -> None:
    stage.scene("A pool comes up")
    await bring_up(stage)
    one_pool = run_jobs, delete_a_pod, delete_an_object, scale_down, delete_the_pool
    for scene in (*one_pool, span_clusters, roll_out):
        stage.scene(scene.__doc__ or "")
        await scene(stage)


async def bring_up(stage: Stage) -> None:
    stage.do(f"apply WorkerPool {POOL} with 4 replicas")
    await stage.apply(list(yaml.safe_load_all((files(__package__) / "pool.yaml").read_text())))
    for worker in await stage.active(4):
        stage.saw(f"{pod_name(worker)} is Active at {worker['spec']['address']}")


async def run_jobs(stage: Stage) -> None:
    """Its workers take jobs"""
    stage.do("claim each worker for a 1 s job")
    jobs = [(worker, await stage.claim(worker, 1)) for worker in await stage.active(4)]
    for worker, job in jobs:
        await stage.finishes(worker, job)
    stage.saw("all 4 finished, and released their claims")


async def delete_a_pod(stage: Stage) -> None:
    """No ghosts: a pod is deleted"""
    worker = (await stage.active(4))[0]
    name = pod_name(worker)
    job = await stage.claim(worker, 3)
    stage.do(f"delete pod {name} in the middle of a job")
    stage.deleted_by_hand.add(name)
    started = time.monotonic()
    await stage.client.delete(POD, NAMESPACE, name, uid=worker["metadata"]["name"])

    draining = await stage.reaches(
        worker, "it to drain", lambda w: w["spec"]["state"] == "Draining"
    )
    stage.saw(f"its worker was Draining after {(draining['seen'] - started) * 1000:.0f} ms")
    try:
        await stage.claim(worker, 1)
    except KubeError:
        stage.saw("a new claim on it was refused")
    else:
        raise BrokenPromise("a Draining worker took a claim")
    await stage.finishes(worker, job)
    await stage.leaves(worker)
    await stage.active(4)
    stage.saw("it finished within its grace period, was deregistered, and has been replaced")


async def delete_an_object(stage: Stage) -> None:
    """No missing pieces: a rendered object is deleted"""
    name = f"{POOL}-settings"
    states = stage.config_maps.states[name]
    await stage.expect(f"ConfigMap {name}", stage.config_maps, lambda: states)
    uid = states[-1]["metadata"]["uid"]
    stage.do(f"delete ConfigMap {name}")
    started = time.monotonic()
    await stage.client.delete(CONFIG_MAP, NAMESPACE, name, uid=uid)
    await stage.expect(
        "its repair", stage.config_maps, lambda: states[-1]["metadata"]["uid"] != uid
    )
    stage.saw(f"it was back after {(states[-1]['seen'] - started) * 1000:.0f} ms")


async def scale_down(stage: Stage) -> None:
    """No killed work: the pool shrinks under load"""
    idle, *busy = await stage.active(4)
    jobs = {pod_name(worker): await stage.claim(worker, 6) for worker in busy}
    stage.do("give 3 of the 4 workers a 6 s job, and scale to 2")
    await stage.client.patch(WORKER_POOL, NAMESPACE, POOL, {"spec": {"replicas": 2}}, "scale")

    await stage.leaves(idle)
    stage.saw(f"the idle {pod_name(idle)} went first")
    staying = {pod_name(worker) for worker in await stage.active(2)}
    for worker in busy:
        await stage.finishes(worker, jobs[pod_name(worker)])
        if pod_name(worker) not in staying:
            await stage.leaves(worker)
            stage.saw(f"the busy {pod_name(worker)} drained, and went once its job was done")


async def delete_the_pool(stage: Stage) -> None:
    """No leaks: the pool is deleted"""
    busy, idle = await stage.active(2)
    job = await stage.claim(busy, 4)
    stage.do("give one worker a 4 s job, and delete the pool")
    uid = stage.pools.states[POOL][-1]["metadata"]["uid"]
    await stage.client.delete(WORKER_POOL, NAMESPACE, POOL, uid=uid, propagation="Foreground")

    await stage.leaves(idle)
    await stage.finishes(busy, job)
    await stage.leaves(busy)
    stage.saw(f"the deletion waited for {pod_name(busy)} to finish")
    await stage.expect("the pool to go", stage.pools, lambda: uid not in stage.pools.current)

    def no_config_map() -> bool:
        left = stage.config_maps.current.values()
        return not any(obj["metadata"]["name"].startswith(POOL) for obj in left)

    await stage.expect("its ConfigMaps to go", stage.config_maps, no_config_map)
    stage.saw("the pool is gone, and with it every pod, Worker and ConfigMap")
