"""Faults that restart a shared service. Their experiments run together and share a restart."""

import asyncio

from faults.calls import LOCAL
from faults.injectors import Fault
from support.proxy.core import RESET

# Longer than the operator waits before it starts its outage fallback.
_DOWN_SECONDS = 5


class SharedRestart:
    """The experiments begin together, each waits at its point, and then the service is killed."""

    def __init__(self, rig, faults):
        self._rig, self._example = rig, faults[0]
        self._to_begin, self._to_inject = set(faults), set(faults)
        self.begun, self.down, self.over = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._restarting = None
        for fault in faults:
            fault.restart = self

    def arrive(self, fault, *, at_point):
        self._to_begin.discard(fault)
        if not self._to_begin:
            self.begun.set()
        if at_point:
            self._to_inject.discard(fault)
        if not self._to_inject and not self._restarting:
            self._restarting = asyncio.create_task(self._restart())

    async def _restart(self):
        rig = self._rig
        service = self._example.service(rig.stack)
        rig.up.clear()
        rig.restarts += 1
        try:
            await asyncio.to_thread(service.kill)
            self.down.set()
            self._example.while_down(rig.stack)
            await asyncio.sleep(_DOWN_SECONDS)
            await asyncio.to_thread(service.start)
            await rig.local.watching()
        finally:
            rig.up.set()
            self.over.set()


class Restart(Fault):
    restart = None
    delay = 60

    @staticmethod
    def applies_to(workload, label):
        # Another experiment may be minutes from a late point, and a waiting call would time out.
        return workload.name not in ("route", "delete-unreachable")

    def while_down(self, stack):
        pass

    async def arm(self):
        self.restart.arrive(self, at_point=False)
        await self.restart.begun.wait()
        await super().arm()

    async def inject(self, call):
        self.restart.arrive(self, at_point=True)
        await self.restart.down.wait()

    async def lift(self):
        self.close()
        await self.restart.over.wait()
        await super().lift()

    def close(self):
        self.restart.arrive(self, at_point=True)


class TemporalRestart(Restart, name="temporal-restart"):
    def service(self, stack):
        return stack.temporal


class TemporalWiped(TemporalRestart, name="temporal-wiped"):
    def while_down(self, stack):
        for file in stack.directory.glob("temporal.db*"):
            file.unlink()


class ValkeyRestart(Restart, name="valkey-restart"):
    @staticmethod
    def applies_to(workload, label):
        return workload.registry == "redis" or workload.name == "drain-celery"

    def service(self, stack):
        return stack.valkey


class ApiServerRestart(Restart, name="api-server-restart"):
    def service(self, stack):
        return stack.clusters[0].api_server

    async def after_injection(self, call):
        # The oracle's watches reconnect first, so that the oracle misses nothing.
        is_down = self.restart.down.is_set() and not self.restart.over.is_set()
        return RESET if is_down and call.server == LOCAL else None
