"""A user's job scheduler, which reads the pool's registry, and starts and ends jobs."""

import asyncio
import os
import signal
from contextlib import suppress

from redis import RedisError

from faults.oracle import is_ending
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import POD, WORKER
from support import promises
from support.external.registries import ClaimRefused
from support.pools import process_of, uid


class Scheduler:
    def __init__(self, experiment):
        self._experiment, self._checker = experiment, experiment.checker
        self.external = None
        """The pool's external registry, if it has one."""
        self.workers = {}
        self._counting = asyncio.Lock()

    async def count_records(self):
        """The proxies call this before they answer a write, so no record goes uncounted."""
        async with self._counting:
            with suppress(RedisError):  # Valkey is restarting.
                self._experiment.oracle.see_external(
                    (await self.external.workers(self._experiment.pool.ref)).keys()
                )

    async def refresh(self):
        if self.external:
            self.workers = await self.live_workers()
        else:
            self.workers = _by_name(self._experiment.oracle.all(WORKER))
        if any(worker["state"] == "Lost" for worker in self.workers.values()):
            # No workload crashes a busy worker.
            self._checker.violate(promises.ONLY_ITS_OWN, "a running worker was declared Lost")

    async def live_workers(self):
        experiment = self._experiment
        if self.external:
            return await experiment.retrying(lambda: self.external.workers(experiment.pool.ref))
        return _by_name(await experiment.retrying(lambda: experiment.pool.owned(WORKER)))

    def state_of(self, pod):
        return self.workers.get(uid(pod), {}).get("state")

    async def start_job(self):
        """Start a job as soon as a worker is free, and return its pod."""
        experiment, refused = self._experiment, set()

        def free_pod():
            pods = (
                pod
                for pod in experiment.ready_pods()
                if uid(pod) not in self._checker.busy | refused
            )
            return next((pod for pod in pods if self.state_of(pod) == "Active"), None)

        while True:
            pod = await experiment.until(promises.CONVERGES, "a worker is free", free_pod)
            if await self.offer_job(pod):
                return pod
            refused.add(uid(pod))

    async def offer_job(self, pod):
        experiment = self._experiment
        try:
            await experiment.retrying(lambda: self._set_claim(uid(pod), claimed=True))
        except (ClaimRefused, KubeError):
            return False
        self._checker.job_started(uid(pod), one_shot=pod["spec"]["restartPolicy"] == "Never")
        return True

    async def end_job(self, pod):
        now = await self.check_survived(pod)
        await self._experiment.retrying(lambda: self._set_claim(uid(pod), claimed=False))
        if self.external:
            await self.count_records()  # GitHub removes a runner that has done its job.
        if now and "command" in now["spec"]["containers"][0]:
            os.kill(process_of(now), signal.SIGUSR1)  # A GitHub runner exits after its job.

    async def check_survived(self, pod):
        """Report the end of the pod's job, and return the pod's current state."""
        experiment = self._experiment
        now = next((found for found in await experiment.live(POD) if uid(found) == uid(pod)), None)
        if now is None or is_ending(now):
            self._checker.pod_deleted(uid(pod))
        self._checker.job_ended(uid(pod))
        return now

    async def _set_claim(self, worker, claimed):
        experiment = self._experiment
        if self.external:
            await (self.external.claim if claimed else self.external.release)(
                experiment.pool.ref, worker, "job"
            )
        else:
            patch = {"spec": {"claims": ["job"] * claimed}}
            await experiment.kube.patch(WORKER, experiment.namespace, worker, patch)


def _by_name(workers):
    return {worker["metadata"]["name"]: worker["spec"] for worker in workers}
