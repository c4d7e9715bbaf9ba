"""The demo's steps for Celery workers, in a Deployment and in a pool. A step's docstring is its
heading in the output."""

import asyncio
from collections.abc import Callable
from typing import cast

from celery import Celery
from redis import Redis

from poolkeeper.api.kinds import DEPLOYMENT, WORKER_POOL, Json
from poolkeeper.sandbox.demo.driver import NAMESPACE, BrokenPromise, Driver, manifest
from poolkeeper.sandbox.demo.one_pool import POOL
from poolkeeper.sandbox.node import hostnames

PLAIN = "plain"
_KINDS = {PLAIN: DEPLOYMENT, POOL: WORKER_POOL}
_JOB_SECONDS, _GRACE_SECONDS = 12, 2


async def start_the_workers(demo: Driver) -> None:
    """The same Celery workers start in a Deployment and in a WorkerPool"""
    demo.announce(f"apply Deployment {PLAIN} and WorkerPool {POOL}, each with 2 replicas")
    login = {"password": demo.sandbox.valkey_password, "url": _url(demo)}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "broker"}}
    celery = {"url": demo.sandbox.valkey_url, "secretRef": {"name": "broker"}}
    selector = {"selector": {"matchLabels": {"app": PLAIN}}}
    deployment = manifest(DEPLOYMENT.name, PLAIN, _spec(PLAIN) | selector)
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"pool": "$(poolkeeper.pool)"}}
    pool = {
        "registryRef": {"name": "broker"},
        "resources": [{"name": "settings", "template": settings}],
    }
    await demo.apply(
        [
            secret | {"stringData": login},
            manifest("WorkerRegistry", "broker", {"celery": celery}),
            deployment | {"apiVersion": DEPLOYMENT.api_version},
            manifest(WORKER_POOL.name, POOL, _spec(POOL) | pool),
        ]
    )
    await demo.expect("4 pods", demo.pods, lambda: len(demo.pods.current) == 4)
    demo.confirm(f"each of the 4 pods has a grace period of {_GRACE_SECONDS} s")


async def scale_down(demo: Driver) -> None:
    """Both are scaled down in the middle of their jobs"""
    jobs = await _start_jobs(demo, 2)
    demo.announce(f"give each worker a {_JOB_SECONDS} s job, and scale both to 1")
    for name, kind in _KINDS.items():
        await demo.client.patch(kind, NAMESPACE, name, {"spec": {"replicas": 1}}, "scale")
    await _compare(demo, jobs)


async def roll_out(demo: Driver) -> None:
    """Both get a new image in the middle of their jobs"""
    jobs = await _start_jobs(demo, 1)
    demo.announce(f"give each worker a {_JOB_SECONDS} s job, and change both images")
    image = {"op": "replace", "path": "/spec/template/spec/containers/0/image"}
    for name, kind in _KINDS.items():
        await demo.client.patch(kind, NAMESPACE, name, [image | {"value": "celery-worker:v2"}])
    await _compare(demo, jobs)


async def _start_jobs(demo: Driver, each: int) -> dict[str, str]:
    """Return the pod that runs each job."""
    jobs = [f"{name}-job-{demo.jobs + n + 1}" for name in _KINDS for n in range(each)]
    demo.jobs += each
    with Celery(broker=_url(demo)) as app:
        for job in jobs:
            app.send_task("render", [job, _JOB_SECONDS], queue=job.partition("-")[0])
    await _until(demo, "the jobs to start", lambda: _read(demo, "started").keys() >= set(jobs))
    return {job: pod for job, pod in _read(demo, "started").items() if job in jobs}


async def _compare(demo: Driver, jobs: dict[str, str]) -> None:
    for name in _KINDS:
        own = {job: pod for job, pod in jobs.items() if pod.startswith(f"{name}-")}
        job, pod = await _first_removed(demo, own)
        has_finished = job in _read(demo, "finished")
        if name == PLAIN:
            outcome = "let it finish" if has_finished else "killed it"
            demo.contrast(f"{pod} was running {job}, and the Deployment {outcome}")
        elif has_finished:
            demo.confirm(f"{pod} was running {job}, and the WorkerPool let it finish")
        else:
            raise BrokenPromise(f"deleted in the middle of a job: {pod}")
    await _until(demo, "the pool's jobs", lambda: _read(demo, "finished").keys() >= own.keys())


async def _first_removed(demo: Driver, jobs: dict[str, str]) -> tuple[str, str]:
    def removed() -> tuple[str, str] | None:
        return next((i for i in jobs.items() if "gone" in demo.pods.states[i[1]][-1]), None)

    return await demo.expect("a pod's removal", demo.pods, removed)


async def _until(demo: Driver, what: str, check: Callable[[], bool]) -> None:
    try:
        async with asyncio.timeout(demo.timeout):
            while not check():
                await asyncio.sleep(0.1)
    except TimeoutError:
        raise BrokenPromise(f"timed out after {demo.timeout:g} s waiting for {what}") from None


def _read(demo: Driver, key: str) -> dict[str, str]:
    with Redis.from_url(_url(demo), decode_responses=True) as valkey:
        return cast(dict[str, str], valkey.hgetall(key))


def _url(demo: Driver) -> str:
    return demo.sandbox.valkey_url.replace("://", f"://:{demo.sandbox.valkey_password}@")


def _spec(name: str) -> Json:
    command = ["celery", "--app", f"{__package__}.celery_tasks", "worker", "--queues", name]
    command += ["--concurrency=1", "--disable-prefetch", "--without-mingle"]
    env: list[Json] = [
        {
            "name": "CELERY_BROKER_URL",
            "valueFrom": {"secretKeyRef": {"name": "broker", "key": "url"}},
        }
    ]
    if not hostnames.supported():
        env.append({"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})
        command.append("--hostname=celery@$(POD)")
    container = {"name": "worker", "image": "celery-worker:v1", "command": command, "env": env}
    pod = {"terminationGracePeriodSeconds": _GRACE_SECONDS, "containers": [container]}
    return {"replicas": 2, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}}
