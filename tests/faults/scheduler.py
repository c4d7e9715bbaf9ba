"""The user's scheduler: it reads the pool's registry, and starts and ends jobs."""

import asyncio
import os
import signal
from contextlib import suppress

from redis import RedisError

from faults import promises
from faults.oracle import is_ending
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import POD, WORKER
from support.pools import process_of, uid
from support.stores import ClaimRefused


class Scheduler:
    def __init__(self, trial):
        self._trial = trial
        self.side = None
        """An outside registry, if the pool has one."""
        self.workers = {}
        self.jobs = set()
        """The workers that are running one."""
        self.used = set()
        """The one-shot workers that have ever had one."""
        self._counting = asyncio.Lock()

    async def count_records(self):
        """The relays call this before a write is answered, so no record comes and goes unseen."""
        async with self._counting:
            with suppress(RedisError):  # It is being restarted.
                self._trial.oracle.see_outside(
                    (await self.side.workers(self._trial.pool.ref)).keys()
                )

    async def refresh(self):
        if self.side:
            self.workers = await self.live_workers()
        else:
            self.workers = _by_name(self._trial.oracle.all(WORKER))
        if any(worker["state"] == "Lost" for worker in self.workers.values()):
            # No workload crashes a busy worker.
            self._trial.oracle.breach(promises.ONLY_ITS_OWN, "a running worker was declared Lost")

    async def live_workers(self):
        trial = self._trial
        if self.side:
            return await trial.surely(lambda: self.side.workers(trial.pool.ref))
        return _by_name(await trial.surely(lambda: trial.pool.owned(WORKER)))

    def state_of(self, pod):
        return self.workers.get(uid(pod), {}).get("state")

    async def start_job(self):
        """On a free worker, as soon as there is one. Returns its pod."""
        trial, refused = self._trial, set()

        def free_pod():
            pods = (pod for pod in trial.ready_pods() if uid(pod) not in self.jobs | refused)
            return next((pod for pod in pods if self.state_of(pod) == "Active"), None)

        while True:
            pod = await trial.until(promises.CONVERGES, "a worker is free", free_pod)
            if await self.offer_job(pod):
                return pod
            refused.add(uid(pod))

    async def offer_job(self, pod):
        trial = self._trial
        try:
            await trial.surely(lambda: self._set_claim(uid(pod), held=True))
        except (ClaimRefused, KubeError):
            return False
        if uid(pod) in self.used:
            trial.oracle.breach(promises.NO_SECOND_LIFE, "a one-shot worker took a second job")
        if pod["spec"]["restartPolicy"] == "Never":
            self.used.add(uid(pod))
        self.jobs.add(uid(pod))
        return True

    async def end_job(self, pod):
        now = await self.check_survived(pod)
        await self._trial.surely(lambda: self._set_claim(uid(pod), held=False))
        if self.side:
            await self.count_records()  # GitHub removes a runner that has done its job.
        if now and "command" in now["spec"]["containers"][0]:
            os.kill(process_of(now), signal.SIGUSR1)  # A GitHub runner exits after its job.

    async def check_survived(self, pod):
        """Its job is over. Returns the pod as it is now."""
        trial = self._trial
        now = next((found for found in await trial.live(POD) if uid(found) == uid(pod)), None)
        if (now is None or is_ending(now)) and uid(pod) not in trial.oracle.evicted:
            trial.oracle.breach(promises.NO_KILLED_WORK, "a pod was deleted during its job")
        self.jobs.remove(uid(pod))
        return now

    async def _set_claim(self, worker, held):
        trial = self._trial
        if self.side:
            await (self.side.claim if held else self.side.release)(trial.pool.ref, worker, "job")
        else:
            patch = {"spec": {"claims": ["job"] * held}}
            await trial.kube.patch(WORKER, trial.namespace, worker, patch)


def _by_name(workers):
    return {worker["metadata"]["name"]: worker["spec"] for worker in workers}
