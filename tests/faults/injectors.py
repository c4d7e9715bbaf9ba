"""The faults. Each strikes at a point: the nth write of one sort in its workload."""

import asyncio
from contextlib import suppress

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from faults.calls import REGISTRY
from faults.oracle import BYSTANDER, RECORD
from faults.relays import HANG, RESET
from poolkeeper.activities.clusters.errors import KubeError

FAULTS = {}

# How long a passing fault lasts: longer than an activity's three tries, or its wait for an echo.
_SPELL = 4
# Longer than Temporal takes to give a dead process's work to another, but not yet a timeout.
_SLOW_LIST = 13
# An object that is made late brings these with it.
_OFFSPRING = {
    "configmaps": ["ConfigMap"],
    "controllerrevisions": ["ControllerRevision"],
    "deployments": ["Deployment", "Pod", "Worker", RECORD],
    "poddisruptionbudgets": ["PodDisruptionBudget"],
    "pods": ["Pod", "Worker", "Secret", RECORD],
    "secrets": ["Secret"],
    "workers": ["Worker"],
}
_ENROLMENT = "registry-post-generate-jitconfig", "create-secrets", "patch-pods-runner"
_REGISTRATIONS = "registry-register", "registry-put-workers"


class Fault:
    """On its own, the absence of one."""

    replicas = 1
    delay = 0
    """Seconds by which it may hold up the pool, beyond the usual patience."""
    trial = None

    def __init_subclass__(cls, name=None):
        if name:
            FAULTS[name] = cls

    def __init__(self, label=None, nth=1):
        self._label, self._nth = label, nth
        self._armed = self.fired = False
        self._aftermath = []
        self._late = []

    @staticmethod
    def suits(workload, label):
        return True

    async def arm(self):
        self._armed = True

    async def intercept(self, call):
        if self.fired:
            return await self.meanwhile(call)
        if self._armed and call.label == self._label:
            alike = (c for c in self.trial.writes if c.label == call.label and c.status < 300)
            if len(list(alike)) >= self._nth:
                self.fired = True
                # The caller's death ends its request, which must not end the strike.
                return await asyncio.shield(self.then(self.strike(call)))
        return None

    async def strike(self, call):
        """Returns the answer to the call, as `meanwhile` does for each later one."""

    async def meanwhile(self, call):
        return None

    async def lift(self):
        """The workload is over."""
        self._armed = False
        while self._aftermath:
            await self._aftermath.pop()

    def leave(self):
        """The trial is over, however it went."""

    def then(self, work):
        self._aftermath.append(task := self.trial.spawn(work))
        return task

    def excuses(self, kind):
        """How many more objects of a kind may come and go than without the fault.

        No precondition stops a create that lands late, so its object has to be removed. A runner
        whose enrolment was cut short is registered again, since its credential is given only once,
        and its pod is replaced if it has that credential.
        """
        plurals = [call.plural for call in self._late if call.status == 201]
        if any((c.label, c.status) == ("create-secrets", 409) for c in self.trial.writes):
            plurals.append("pods")
        excused = sum(kind in _OFFSPRING.get(plural, ()) for plural in plurals)
        if kind == RECORD:
            excused += sum(c.label in _REGISTRATIONS and 0 < c.status < 300 for c in self._late)
            excused += self.fired and self._label in _ENROLMENT and self._is_on_github
        return excused

    @property
    def _is_on_github(self):
        return self.trial.plan.workload.registry == "github"

    def caller(self, call):
        """Other clusters and registries have one relay for all replicas, so there it is a guess."""
        return call.replica or self.trial.replicas[0]

    def streams(self, call):
        """The watches on which the caller would learn of its write."""
        relays = [call.replica.relay] if call.replica else self.trial.relays[-1:]
        return [s for relay in relays for s in relay.streams if s.plural == call.plural]


class KillBefore(Fault, name="kill-before"):
    async def strike(self, call):
        await self.caller(call).kill()
        await self.caller(call).start()
        return RESET


class KillAfter(KillBefore, name="kill-after"):
    async def strike(self, call):
        await call.deliver()
        return await super().strike(call)


class SlowStart(KillAfter, name="slow-start"):
    """The new process has all else long before it has its list of pods."""

    _released = None

    async def meanwhile(self, call):
        if (call.verb, call.plural) == ("list", "pods") and not self._released:
            self._released = self.then(asyncio.sleep(_SLOW_LIST))
            await asyncio.shield(self._released)


class Refusal(Fault):
    """The write is refused so often that its activity runs out of tries."""

    answer, _left = None, 3

    async def strike(self, call):
        return self.answer

    async def meanwhile(self, call):
        if call.label == self._label and self._left:
            self._left -= 1
            return self.answer
        return None


class Conflict(Refusal, name="409"):
    answer = 409


class Throttled(Refusal, name="429"):
    answer = 429


class ServerError(Refusal, name="500"):
    answer = 500


class Reset(Refusal, name="reset"):
    answer = RESET


class LostReply(Fault, name="lost-reply"):
    async def strike(self, call):
        await call.deliver()
        return RESET


class Late(Fault, name="late"):
    """The call times out, and reaches its server when the workload is over."""

    async def strike(self, call):
        self._late.append(call)
        return HANG

    async def lift(self):
        await super().lift()
        for call in self._late:
            await call.deliver()


class Unreachable(Fault, name="unreachable"):
    """The server that is being written to goes away for a while."""

    _over = False

    async def strike(self, call):
        self._channel = call.channel
        for relay in self.trial.relays:
            if relay.channel == call.channel:
                relay.cut()
        self._spell = self.then(asyncio.sleep(_SPELL))
        return RESET

    async def meanwhile(self, call):
        return RESET if call.channel == self._channel and not self._spell.done() else None


class WatchFault(Fault):
    """From the write on, the caller hears nothing more of that kind of object."""

    @staticmethod
    def suits(workload, label):
        return not label.startswith(REGISTRY) and label != "create-secrets"

    async def strike(self, call):
        streams = self.streams(call)
        self.fired = bool(streams)
        for stream in streams:
            stream.flowing.clear()
            self.then(self.later(stream))

    async def later(self, stream):
        pass


class StaleWatch(WatchFault, name="stale-watch"):
    async def later(self, stream):
        await asyncio.sleep(_SPELL)
        stream.flowing.set()


class ExpiredWatch(WatchFault, name="410"):
    async def later(self, stream):
        await asyncio.sleep(_SPELL)
        await stream.expire()


class SilentWatch(WatchFault, name="silent-watch"):
    """It stays open and silent until the operator gives up on it."""

    delay = 150


class Rival(Fault, name="second-writer"):
    """Someone else changes the object just before each of the next few writes to it."""

    _left = 5

    @staticmethod
    def suits(workload, label):
        return not label.removeprefix("far-").startswith((REGISTRY, "create", "apply"))

    async def strike(self, call):
        self._path = call.path
        await self.meanwhile(call)

    async def meanwhile(self, call):
        if call.label and call.path == self._path and self._left:
            self._left -= 1
            kube = self.trial.rig.clusters[call.channel].kube
            patch = {"metadata": {"annotations": {BYSTANDER: str(self._left)}}}
            with suppress(KubeError):  # It may be gone.
                await kube.request("PATCH", call.path, patch, None, "application/merge-patch+json")


class Terminated(Fault, name="workflow-terminated"):
    async def strike(self, call):
        await self.trial.pool.workflow.terminate("from the UI")


class Cancelled(Fault, name="workflow-cancelled"):
    async def strike(self, call):
        await self.trial.pool.workflow.cancel()


class Rewound(Fault, name="workflow-reset"):
    async def strike(self, call):
        trial = self.trial
        events = (await trial.pool.workflow.fetch_history()).events
        first = next(
            e for e in events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
        )
        request = ResetWorkflowExecutionRequest(
            namespace=trial.temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=trial.pool.ref.workflow_id),
            workflow_task_finish_event_id=first.event_id,
            request_id=trial.namespace,
            reason="from the UI",
        )
        await trial.temporal.workflow_service.reset_workflow_execution(request)


class OneKilled(Fault, name="replica-killed"):
    """Of two replicas, the caller dies for good."""

    replicas = 2

    async def strike(self, call):
        await call.deliver()
        await self.caller(call).kill()
        return RESET


class OneFrozen(Fault, name="replica-frozen"):
    """Of two replicas, the caller stops, and carries on where it was when the workload is over."""

    replicas, delay = 2, 60
    _frozen = _thawed = None

    async def strike(self, call):
        self._frozen = self.caller(call)
        self._frozen.freeze()

    async def lift(self):
        await super().lift()
        if frozen := self._frozen:
            self._frozen, self._thawed = None, frozen
            frozen.thaw()

    async def meanwhile(self, call):
        if self._thawed and call.replica in (self._thawed, None):
            self._late.append(call)


class OneLagging(Fault, name="replica-lagging"):
    """Of two replicas, the caller gets all its news in bursts, some seconds apart."""

    replicas = 2

    async def strike(self, call):
        self.then(self._lag(self.caller(call).relay))

    async def _lag(self, relay):
        while self._armed:
            streams = list(relay.streams)
            for stream in streams:
                stream.flowing.clear()
            await asyncio.sleep(_SPELL)
            for stream in streams:
                stream.flowing.set()
            await asyncio.sleep(0.05)
