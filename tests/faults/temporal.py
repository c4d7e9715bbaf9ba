"""Faults in the operator's calls to Temporal.

How many such calls a workload takes depends on timing. A plan therefore names a write, or `begin`,
and its fault is injected into the next call of its kind.
"""

import asyncio
from contextlib import suppress

import grpc
from temporalio.api.workflowservice import v1 as rpc

from faults.calls import CLUSTER_CONDITION, LabelledCall
from faults.injectors import Fault
from support.proxy.core import RESET

TEMPORAL, BEGIN = "temporal", "begin"

_POLLS = {"PollWorkflowTaskQueue": "workflow-poll", "PollActivityTaskQueue": "activity-poll"}
_REQUESTS = {
    "StartWorkflowExecution": "signal",
    "SignalWithStartWorkflowExecution": "signal",
    "RespondWorkflowTaskCompleted": "workflow-completion",
    "RespondActivityTaskCompleted": "activity-completion",
}
_HEARTBEAT = "RecordActivityTaskHeartbeat"
_UNAVAILABLE = grpc.StatusCode.UNAVAILABLE, "injected fault"
_NOT_FOUND = grpc.StatusCode.NOT_FOUND, "injected fault"
# Longer than an activity's heartbeat timeout, and shorter than the timeout of a write.
_LONGEST_HOLD = 12


def attach(experiment, proxy, replica):
    async def answer(request):
        verb, reply = _REQUESTS.get(request.method, request.method), None
        if request.method in _POLLS:
            # A poll matters only once it has a task, so its fault is injected into the reply.
            reply = await request.deliver()
            if getattr(rpc, f"{request.method}Response").FromString(reply).task_token:
                verb = _POLLS[request.method]
        found = await experiment.intercept(LabelledCall(request, TEMPORAL, verb, replica=replica))
        return _UNAVAILABLE if found is RESET else found or reply

    proxy.faults.add(answer)


class TemporalFault(Fault):
    """A fault for which the operator reaches Temporal through a proxy."""


class CallFault(TemporalFault):
    verb = ""

    async def intercept(self, call):
        if (call.server, call.verb) != (TEMPORAL, self.verb) or not self._armed:
            return None
        if self.fired:
            return await self.after_injection(call)
        alike = [c for c in self.experiment.writes if c.label == self._label and c.status < 300]
        if self._label != BEGIN and len(alike) < self._nth:
            return None
        self.fired = True
        return await asyncio.shield(self.in_background(self.inject(call)))


class Failed(CallFault):
    _left = 3

    async def inject(self, call):
        return RESET

    async def after_injection(self, call):
        self._left -= 1
        return RESET if self._left >= 0 else None


class LostReply(CallFault):
    async def inject(self, call):
        await _deliver(call)
        return RESET


class KillBefore(CallFault):
    async def inject(self, call):
        await call.replica.kill()
        await call.replica.start()
        return RESET


class KillAfter(KillBefore):
    async def inject(self, call):
        await _deliver(call)
        return await super().inject(call)


async def _deliver(call):
    if not call.status:  # A poll has been delivered already.
        with suppress(grpc.aio.AbortError):  # Temporal may refuse a task that has timed out.
            await call.deliver()


def _define(verbs, **faults):
    for verb in dict.fromkeys(verbs):
        for name, base in faults.items():
            type(base.__name__, (base,), {"verb": verb}, name=f"{verb}-{name.replace('_', '-')}")


_define(_REQUESTS.values(), failed=Failed, kill_before=KillBefore)
_define([*_REQUESTS.values(), *_POLLS.values()], lost_reply=LostReply, kill_after=KillAfter)


class HeartbeatFault(TemporalFault):
    """The write is held, so that its activity lasts long enough to send heartbeats."""

    answer = _released = None

    @staticmethod
    def applies_to(workload, label):
        # The clients of registries give up sooner. A listener has no activity to retry it, and a
        # cluster's condition is written outside any activity.
        return not label.startswith(("registry", "scale-set", CLUSTER_CONDITION))

    async def inject(self, call):
        self._late.append(call)
        self._held = call.label, call.path
        self._released, self._heartbeats = asyncio.Event(), 0
        with suppress(TimeoutError):
            await asyncio.wait_for(self._released.wait(), _LONGEST_HOLD)
        self._released.set()
        self.fired = bool(self._heartbeats)
        await call.deliver()
        return RESET

    async def after_injection(self, call):
        is_holding = self._released and not self._released.is_set()
        if is_holding and call.verb == _HEARTBEAT:
            self._heartbeats += 1
            return self.answer
        is_repeat = is_holding and call.label and (call.label, call.path) == self._held
        if is_repeat and not self._heartbeats:
            # A local activity sends no heartbeat. It has given up, and left the write to this one.
            self._late.append(call)
            await self._released.wait()
        return None


class HeartbeatFailed(HeartbeatFault, name="heartbeat-failed"):
    """Temporal starts a second attempt, and the first one's write arrives during or after it."""

    answer = _UNAVAILABLE


class HeartbeatRejected(HeartbeatFault, name="heartbeat-rejected"):
    """The activity is cancelled while its write is under way, and the write still takes effect."""

    answer = _NOT_FOUND

    async def after_injection(self, call):
        if answer := await super().after_injection(call):
            self._released.set()
        return answer


def points_before_calls(writes, points, calls):
    """Each kind of call, with the last of `points` that came before it, as VERB/WRITE.N.

    `calls` has each call's verb, and the number of writes that preceded the call.
    """
    latest, counts = [f"{BEGIN}.1"], dict.fromkeys(points, 0)
    for write in writes:
        is_point = write.status < 300 and counts.get(write.label, 0) < points.get(write.label, 0)
        if is_point:
            counts[write.label] += 1
        latest.append(f"{write.label}.{counts[write.label]}" if is_point else latest[-1])
    verbs = {*_REQUESTS.values(), *_POLLS.values()}
    found = {(verb, latest[before]) for verb, before in calls if verb in verbs}
    # Only a race causes a signal or an activity after the last point.
    found -= {("signal", latest[-1]), ("activity-poll", latest[-1])}
    return sorted(f"{verb}/{point}" for verb, point in found)
