"""One run of one plan, in a namespace and an installation of its own."""

import asyncio
import re
import secrets
import time
import traceback
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from redis import RedisError
from temporalio.service import RPCError, RPCStatusCode

from faults import promises, setting
from faults.bugs import BUGS
from faults.calls import LOCAL, kubernetes_call
from faults.oracle import BYSTANDER, Oracle, is_ending
from faults.relays import RESET, HttpRelay
from faults.replica import Replica
from faults.scheduler import Scheduler
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import marks
from poolkeeper.api.kinds import POD, WORKER_POOL
from support.pools import Pool

_PATIENCE = 120
# A planted bug that makes something never happen is caught by a deadline, so that one is short.
_PATIENCE_WITH_A_BUG = 10
# Longer than the operator waits before it reminds a workflow of what is undone.
_QUIET_SECONDS = 2.5
_INCIDENTAL = re.compile("events|status|failures")


@dataclass
class Outcome:
    plan: str
    fired: bool
    breaches: list
    error: str
    """Of the rig itself."""
    seconds: float
    """From the start of the workload's change to its end."""
    folder: str
    state: list = field(default_factory=list)
    counts: dict = field(default_factory=dict)
    writes: dict = field(default_factory=dict)
    attempts: int = 1


class Trial:
    def __init__(self, rig, plan, fault, reference=None):
        self.rig, self.plan, self.fault, self._reference = rig, plan, fault, reference
        self.namespace = self.installation = f"f-{secrets.token_hex(5)}"
        self.kube, self.temporal = rig.local.kube, rig.temporal
        self.folder = rig.folder / self.namespace
        self.pool, self.spec = Pool(self, "crew"), {"version": "v1"}
        self.oracle, self.scheduler = Oracle(self), Scheduler(self)
        self.replicas, self.relays, self.clusters = [], [], [self.kube]
        self.down = set()
        """The channels on which every call is reset just now."""
        self.writes = []
        self.statuses = set()
        """Those that the workload waits for. Whether any other is written is down to timing."""
        self._bug = BUGS.get(plan.bug)
        self._held, self._tasks = AsyncExitStack(), set()
        self._waiters = set()
        self._began = self._seconds = None
        self._error = ""

    async def run(self):
        self.folder.mkdir(parents=True)
        self.rig.oracles[self.namespace] = self.oracle
        self.fault.trial = self
        try:
            await self._prepare()
            await self.plan.workload.run(self)
            self._seconds = time.monotonic() - self._began
            if self.plan.point and not self.fault.fired:
                await self._come_to_rest()  # Its point may be among the last writes.
            await self.fault.lift()
            await self._come_to_rest()
            self._compare_counts()
        except promises.Broken:
            pass
        except Exception:
            self._error = traceback.format_exc()
        finally:
            await self._clear_up()
        return self._outcome()

    async def begin(self):
        """The workload is about to make its change, and from here on the fault may strike."""
        await self.fault.arm()
        self.writes.clear()
        self.statuses.clear()
        self._began = time.monotonic()

    async def hear(self, call):
        """What to answer the operator in the server's place, if anything."""
        if call.channel in self.down:
            return RESET
        self.oracle.hear(call)
        if call.label:
            self.writes.append(call)
        return await self.fault.intercept(call)

    async def until(self, promise, what, check):
        """Wait for `check` to give something true. If it never does, the promise is broken."""
        try:
            async with asyncio.timeout(self._patience(what)):
                return await self.changes_until(check)
        except TimeoutError:
            self.oracle.breach(promise, f"never true: {what() if callable(what) else what}")
            raise promises.Broken from None

    async def changes_until(self, check):
        self._waiters.add(changed := asyncio.Event())
        try:
            while True:
                changed.clear()
                await self.scheduler.refresh()
                if self._is_decided():
                    raise promises.Broken
                if result := check():
                    return result
                await changed.wait()
        finally:
            self._waiters.remove(changed)

    def wake(self):
        for waiter in self._waiters:
            waiter.set()

    def spawn(self, work):
        def reap(task):
            self._tasks.remove(task)
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, promises.Broken):
                self._error = "".join(traceback.format_exception(error))
                self.wake()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(reap)
        return task

    async def surely(self, action):
        """Do something as a user, again if the restart of a service gets in the way."""
        while True:
            await self.rig.up.wait()
            restarts = self.rig.restarts
            try:
                return await action()
            except (KubeError, RedisError, RPCError):
                if restarts == self.rig.restarts:
                    raise

    async def live(self, kind):
        """The pool's objects in every cluster, read from the servers."""
        ours = marks.selector(self.pool.ref.labels()), f"metadata.name!={BYSTANDER}"

        async def read():
            return [o for k in self.clusters for o in await k.items(kind, self.namespace, *ours)]

        return await self.surely(read)

    async def create(self, kind, name, **body):
        return await self.kube.create(kind, self.namespace, {"metadata": {"name": name}, **body})

    async def hold(self, resource):
        return await self._held.enter_async_context(resource)

    def at_end(self, action, *arguments):
        self._held.push_async_callback(action, *arguments)

    def ready_pods(self):
        def is_ready(pod):
            conditions = pod.get("status", {}).get("conditions", ())
            return any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)

        return [pod for pod in self.oracle.all(POD) if is_ready(pod) and not is_ending(pod)]

    def _patience(self, what):
        doomed = self._bug and self._bug.saying == what
        return _PATIENCE_WITH_A_BUG if doomed else _PATIENCE + self.fault.delay

    def _is_decided(self):
        """A planted bug may break other promises on its way to the one that it is known by."""
        broken = self._bug.is_caught(self.oracle) if self._bug else self.oracle.breaches
        return broken or self._error

    async def _prepare(self):
        await setting.make_namespace(self, self.kube)
        local = self.rig.local
        for number in range(self.fault.replicas):
            relay = HttpRelay(self, LOCAL, local.session, local.cluster.server, kubernetes_call)
            self.relays.append(await self.hold(relay))
            relay.replica = Replica(self, relay, number)
            self.replicas.append(relay.replica)
            await relay.replica.start()
        await self.until(promises.CONVERGES, "the operator is watching", self._is_watching)
        if self.plan.workload.registry:
            await setting.add_registry(self, self.plan.workload.registry)

    def _is_watching(self):
        watched = ({s.plural for s in replica.relay.streams} for replica in self.replicas)
        return all({WORKER_POOL.plural, POD.plural} <= plurals for plurals in watched)

    async def _come_to_rest(self):
        """The end state is reached, and then a sweep of every pool costs no write and no event."""
        deadline = time.monotonic() + _PATIENCE + self.fault.delay
        while time.monotonic() < deadline:
            await self.until(promises.CONVERGES, self._differences, lambda: not self._differences())
            before = await self._activity()
            await self._bring_about_a_sweep()
            await asyncio.sleep(_QUIET_SECONDS)
            await self.scheduler.refresh()
            if before and before == await self._activity() and not self._differences():
                return
        self.oracle.breach(promises.QUIET_AT_REST, "it keeps writing, or its history growing")
        raise promises.Broken

    async def _bring_about_a_sweep(self):
        """A watch that reopens sets one off, but the more often it is cut, the later it does."""

        def watches(replica):
            return {s for s in replica.relay.streams if s.plural == WORKER_POOL.plural}

        cut = {replica: watches(replica) for replica in self.replicas if replica.running}
        for replica in cut:
            replica.relay.cut(WORKER_POOL.plural)
        await self.until(
            promises.CONVERGES,
            "the operator watches pools again",
            lambda: all(watches(replica) - old for replica, old in cut.items()),
        )

    async def _activity(self):
        """A value that any write, change or history event alters. None while work is pending."""
        seen = len(self.writes), self.oracle.state()
        try:
            found = (await self.pool.workflow.describe()).raw_description
        except RPCError as error:
            return seen if error.status == RPCStatusCode.NOT_FOUND else None
        info = found.workflow_execution_info
        pending = found.pending_activities or found.HasField("pending_workflow_task")
        # A run that was terminated goes on listing the activities that it had.
        if pending and not info.HasField("close_time"):
            return None
        return seen, info.execution.run_id, info.history_length

    def _differences(self):
        if self._reference is None:
            return ""
        found, expected = Counter(self.oracle.state()), Counter(self._reference.state)
        lines = [*(f"- {x}" for x in expected - found), *(f"+ {x}" for x in found - expected)]
        return "\n".join(["the end is as without the fault", *lines]) if lines else ""

    def _compare_counts(self):
        if self._reference is None:
            return
        found, expected = self.oracle.counts, Counter(self._reference.counts)
        for what in sorted({*found, *expected}):
            extra = found[what] - expected[what]
            if not 0 <= extra <= self.fault.excuses(what.split()[2]):
                message = f"{what} {found[what]} times, and without the fault {expected[what]}"
                self.oracle.breach(promises.CONVERGES, message)

    async def _clear_up(self):
        self.fault.leave()
        del self.rig.oracles[self.namespace]
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for replica in self.replicas:
            await replica.kill()
            self.oracle.check_log(replica)
        try:
            await self._held.aclose()
        except Exception:
            self._error = self._error or traceback.format_exc()
        if self.oracle.breaches:
            with suppress(RPCError):  # Or its timers would go on firing.
                await self.pool.workflow.terminate()

    def _outcome(self):
        lines = [self.plan.name, *(f"{call.label} {call.status}" for call in self.writes)]
        pools = map(str, self.oracle.all(WORKER_POOL))
        (self.folder / "trial.log").write_text("\n".join([*lines, *self.oracle.state(), *pools]))
        made = Counter(call.label for call in self.writes if call.status < 300)
        points = {label: n for label, n in made.items() if not _INCIDENTAL.search(label)}
        return Outcome(
            self.plan.name,
            self.fault.fired,
            self.oracle.breaches,
            self._error,
            round(self._seconds or 0, 1),
            str(self.folder),
            self.oracle.state(),
            dict(+self.oracle.counts),
            points | dict.fromkeys(self.statuses & made.keys(), 1),
        )
