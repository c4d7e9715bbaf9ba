"""A claim races a drain in the real registries, without an operator, and only one wins."""

import asyncio
import random

from poolkeeper.activities.cache.store import Listeners
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.registries.worker_objects.driver import WorkerObjects
from poolkeeper.api.kinds import NAMESPACE, WORKER
from poolkeeper.api.names import PoolRef
from support.backends import connected, drain, listing
from support.external.registries import ClaimRefused, ExternalRedis

AT_ONCE = 4


async def race(*, workers, claims_each, register, claim, drain_and_read):
    rng = random.Random(1)
    waiting, seen_idle, claimed = list(range(workers)), set(), set()

    async def schedule(worker, job, delay):
        await asyncio.sleep(delay)
        if await claim(worker, job):
            claimed.add(worker)

    async def drain(record, delay):
        await asyncio.sleep(delay)
        seen = await drain_and_read(record)
        assert seen.state.out_of_service
        if not seen.busy:
            seen_idle.add(record.name)

    async def run():
        while waiting:
            record = await register(f"w{waiting.pop()}")
            lead = rng.uniform(-0.003, 0.003)
            claims = (schedule(record.name, f"job-{n}", lead) for n in range(claims_each))
            await asyncio.gather(drain(record, -lead), *claims)

    await asyncio.gather(*(run() for _ in range(AT_ONCE)))

    assert claimed & seen_idle == set()
    assert len(claimed) + len(seen_idle) == workers
    assert min(len(claimed), len(seen_idle)) > workers / 20, (
        "the claims or the drains hardly ever won"
    )


async def test_no_claim_succeeds_on_a_worker_in_valkey_that_was_seen_idle(stack):
    async with ExternalRedis(stack.valkey_url, stack.valkey_password) as external:
        direct = {"redis": {"url": stack.valkey_url}}

        def ref(worker):  # Each worker has its own pool, so that a live read returns only it.
            return PoolRef("races", "races", worker)

        async def claim(worker, job):
            try:
                await external.claim(ref(worker), worker, job)
            except ClaimRefused:
                return False
            return True

        async def drain_and_read(record):
            await drain(store, ref(record.name), record)
            return (await store.list_records(record.name))[record.name][record.name]

        async with connected(direct, external.secret, ref("any")) as store:
            await race(
                workers=1000,
                claims_each=2,
                register=lambda worker: store.register(ref(worker), worker, listing(), None),
                claim=claim,
                drain_and_read=drain_and_read,
            )


async def test_no_claim_succeeds_on_a_worker_object_that_was_seen_idle(stack):
    async with await KubeClient.connect(stack.clusters[0].kubeconfig) as kube:
        await kube.create(NAMESPACE, None, {"metadata": {"name": "races"}})
        ref = PoolRef("races", "races", "crew")
        registry = WorkerObjects(kube, ref.installation, [ref.namespace], Listeners())

        async def register(worker):
            await registry.register(ref, worker, listing(), None)
            return await registry.collection.live_one(ref, worker)

        async def claim(worker, job):
            patch = [{"op": "add", "path": "/spec/claims/-", "value": job}]
            try:
                await kube.patch(WORKER, ref.namespace, worker, patch)
            except KubeError as error:
                assert "only an Active worker can be claimed" in str(error)
                return False
            return True

        async def drain_and_read(record):
            await registry.drain(ref, record)
            return await registry.collection.live_one(ref, record.name)

        await race(
            workers=120,
            claims_each=5,
            register=register,
            claim=claim,
            drain_and_read=drain_and_read,
        )
