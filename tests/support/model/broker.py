"""A system whose workers register themselves. It reports only on the pods that are asked about."""

from poolkeeper.api.status import BusyState
from poolkeeper.plan.busy.reports import Report, SourceKind
from support.model.registries import Registry

_DOWN = Report(
    BusyState.UNKNOWN, reason="RegistryUnreachable", message="no answer", source_failed=True
)


class Broker(Registry):
    def __init__(self, name, model):
        super().__init__(name, model)
        self.registered, self.consuming, self.asked = set(), set(), set()
        self.overrides = {}
        """Reports that replace the true ones, by pod."""

    def reports(self):
        running = (name for name in sorted(self.asked) if name in self.registered)
        return {(SourceKind.REGISTRY, name): self._report(name) for name in running}

    def note_plan(self, plan):
        self.asked = {ask.pod.name for ask in plan.asks}

    def snapshot(self):
        return self.asked.copy(), self.consuming.copy()

    def process_starts(self, worker):
        self._model.set_pod(worker, started_at=self._model.now)
        self.registered.add(worker)
        self.consuming.add(worker)

    def process_ends(self, worker):
        super().process_ends(worker)
        self.registered.discard(worker)
        self.consuming.discard(worker)
        if self._model.pod(worker).alive:
            self.process_starts(worker)

    def start_job(self, worker):
        if worker in self.consuming and worker in self._model.alive():
            self._job_starts(worker)

    def end_job(self, worker):
        self._job_ends(worker)

    def stop_intake(self, worker):
        self.consuming.discard(worker)

    def _report(self, name):
        if name in self.overrides or not self.reachable:
            return self.overrides.get(name, _DOWN)
        draining, busy = self._model.pod(name).drain_started is not None, name in self.jobs
        return Report(
            BusyState.BUSY if busy else BusyState.IDLE,
            needs_stop=draining and name in self.consuming,
            drained=draining and not (busy or name in self.consuming),
            long_idle=not busy,
        )
