"""The dispatcher and its triggers, on in-memory pools and with a recorder in place of Temporal."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

from temporalio.service import RPCError, RPCStatusCode

from poolkeeper.activities import clock
from poolkeeper.activities.cache.store import Listeners
from poolkeeper.activities.deduplication import SignalDeduplicator
from poolkeeper.api.names import PoolRef
from poolkeeper.api.shard import Shard
from poolkeeper.plan.payloads import ObserveInput
from poolkeeper.plan.planner import plan
from poolkeeper.worker.signals.dispatcher import Dispatcher
from poolkeeper.worker.signals.stuck_runs import StuckRuns
from poolkeeper.worker.signals.trigger import Dependencies
from support.model import REF
from support.virtual_time import seconds

UNAVAILABLE = RPCError("connection refused", RPCStatusCode.UNAVAILABLE, b"")


class Workflows:
    """Records the calls to a WorkflowClient, as (time, pool, what)."""

    def __init__(self):
        self.calls, self.error, self.hangs = [], None, False

    async def start(self, ref):
        await self._call(ref, "start")

    async def reconcile(self, ref, reason, *, is_new=False):
        await self._call(ref, reason)

    async def start_deletion(self, ref, lane, *, wake):
        await self._call(ref, f"{'wake' if wake else 'start'} {lane}")

    async def finish_deletion(self, ref, lane):
        await self._call(ref, f"finish {lane}")

    def times(self, pool=REF.name):
        return [at for at, name, _ in self.calls if name == pool]

    def pools(self):
        return {name for _, name, _ in self.calls}

    async def _call(self, ref, what):
        self.calls.append((seconds(), ref.name, what))
        if self.hangs:
            await asyncio.Event().wait()
        if self.error:
            raise self.error


class Signalling:
    """Also serves as the cache and as the outage fallback. Pools are Models, by their names."""

    installation, shard = REF.installation, Shard()

    def __init__(self):
        self.models, self.plans, self.drained, self.stalled = {}, [], [], set()
        self.plan_seconds = self.cpu_seconds = 0
        self.listeners, self.deduplicator = Listeners(), SignalDeduplicator()
        self.planning = SimpleNamespace(recent=self._plan, cpu_seconds=lambda _: self.cpu_seconds)
        self.registry_caches = SimpleNamespace(open_all=lambda: None, in_namespace=lambda _: None)
        self.workflows = Workflows()

    async def start(self, *, resync=3600, **models):
        self.models |= models
        self.shared = Dependencies(self, self.workflows, StuckRuns(self.workflows, self), self, [])
        self._task = asyncio.create_task(Dispatcher(self.shared).run(timedelta(seconds=resync)))
        await asyncio.sleep(0.002)

    def change(self, name=REF.name, *, deletion=False):
        self.listeners.pool_changed((REF.namespace, name))
        if deletion:
            self.listeners.object_deleted((REF.namespace, name))

    def observe(self, name=REF.name):
        """Do what the pool's workflow does when it handles a signal."""
        ref = replace(REF, name=name)
        summary = plan(self.models[name].view(), clock.now()).summary()
        self.deduplicator.note_observation(ObserveInput(ref), summary)

    def refs(self, namespace=None):
        return [PoolRef(REF.installation, REF.namespace, name) for name in self.models]

    def cached(self, ref):
        return replace(self.models[ref.name].view(), ref=ref)

    async def drain_and_report(self, ref, error):
        self.drained.append((seconds(), ref.name, error))

    async def report_queued_pool(self, ref, outage):
        self.stalled.add(ref.name)

    async def _plan(self, view):
        self.plans.append((seconds(), view.ref.name))
        await asyncio.sleep(self.plan_seconds)
        return plan(replace(view, ref=REF), clock.now())
