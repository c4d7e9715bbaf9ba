"""A pool as its user and its scheduler see it."""

import pytest
from temporalio.service import RPCError

from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import keys
from poolkeeper.api.kinds import DEPLOYMENT, POD, WORKER, WORKER_POOL
from poolkeeper.api.names import PoolRef
from poolkeeper.sandbox.node.names import READY
from support.external.registries import ClaimRefused
from support.waiting import eventually

SETTINGS = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"pool": "$(poolkeeper.pool)"}}
SLEEPER = ["sleep", "600"]

also_on_valkey = pytest.mark.parametrize("registry_type", ["workers", "redis"])


def template(tag="v1", *, ready=True, **container):
    """Without a `command`, the sandbox's node only reports the pod as running."""
    pod = {"spec": {"containers": [{"name": "worker", "image": f"worker:{tag}", **container}]}}
    return pod if ready else pod | {"metadata": {"annotations": {READY: "false"}}}


def entry(name="settings", body=SETTINGS, **fields):
    return {"name": name, "template": body, **fields}


def names(objects):
    return {obj["metadata"]["name"] for obj in objects}


def uid(obj):
    return obj["metadata"]["uid"]


def timeline(history):
    """Every state of every object, oldest first."""
    states = (state for states in history.states.values() for state in states)
    return sorted(states, key=lambda state: int(state["metadata"]["resourceVersion"]))


def process_of(pod):
    """The process ID of the pod's container, or None if the container is not running."""
    container = pod["status"].get("containerStatuses", [{}])[0]
    if "running" in container.get("state", ()):
        return int(container["containerID"].removeprefix("process://"))
    return None


class Pool:
    def __init__(self, harness, name, namespace=None):
        self.harness, self.kube, self.name = harness, harness.kube, name
        self.namespace = namespace or harness.namespace
        self.ref = PoolRef(harness.installation, self.namespace, name)

    async def create(self, **spec):
        body = {"metadata": {"name": self.name}, "spec": {"template": template(), **spec}}
        await self.kube.create(WORKER_POOL, self.namespace, body)
        return self

    async def get(self):
        return await self.kube.get(WORKER_POOL, self.namespace, self.name)

    async def edit(self, **spec):
        patch = [{"op": "add", "path": f"/spec/{k}", "value": value} for k, value in spec.items()]
        await self.kube.patch(WORKER_POOL, self.namespace, self.name, patch)

    async def delete(self, propagation="Background"):
        found = await self.get()
        await self.kube.delete(
            WORKER_POOL, self.namespace, self.name, uid=uid(found), propagation=propagation
        )

    async def strip_finalizers(self):
        patch = {"metadata": {"finalizers": []}}
        await self.kube.patch(WORKER_POOL, self.namespace, self.name, patch)

    async def status(self):
        return (await self.get()).get("status", {})

    async def condition(self, type_, status="True", reason=None, saying=()):
        """Wait for a condition about the current spec, and return its message.

        A message grows as its causes are found, so this also waits for the phrases in `saying`.
        """

        async def check():
            pool = await self.get()
            conditions = pool.get("status", {}).get("conditions", ())
            found = next((c for c in conditions if c["type"] == type_), {})
            assert found.get("observedGeneration") == pool["metadata"]["generation"], conditions
            assert found["status"] == status and reason in (None, found["reason"]), conditions
            assert all(phrase in found["message"] for phrase in saying), found
            return found

        return (await eventually(check))["message"]

    async def ready(self):
        await self.condition("Ready")
        return self

    async def settled(self):
        await self.ready()
        await self.condition("Progressing", "False")
        await eventually(self._is_idle)
        return self

    async def deleted(self, timeout=45):
        async def check():
            assert (found := await self.get()) is None, found.get("status")
            return True

        await eventually(check, timeout)

    async def owned(self, kind):
        return await self.kube.items(kind, self.namespace, keys.selector(self.ref.labels()))

    async def count(self, kind, n):
        """Wait until the pool has `n` objects of a kind, and return them."""

        async def check():
            found = await self.owned(kind)
            assert len(found) == n, names(found)
            return [found]

        return (await eventually(check))[0]

    async def pods(self):
        """The pods that are not terminating, sorted by name."""
        alive = (p for p in await self.owned(POD) if "deletionTimestamp" not in p["metadata"])
        return sorted(alive, key=lambda pod: pod["metadata"]["name"])

    async def has_exactly(self, pods):
        async def check():
            assert names(await self.owned(POD)) == names(pods)
            return True

        await eventually(check)

    async def deployment(self):
        (only,) = await self.count(DEPLOYMENT, 1)
        return only

    async def worker(self, pod):
        return await self.kube.get(WORKER, self.namespace, uid(pod))

    async def in_state(self, pod, state):
        """Wait until the pod's worker is in a state, or with None until it has no record."""

        async def check():
            worker = await self.worker(pod)
            assert (worker and worker["spec"]["state"]) == state
            return worker or True

        return await eventually(check)

    async def draining(self, n):
        """Wait until `n` workers are Draining, and return their pods."""

        async def check():
            found = names(w for w in await self.owned(WORKER) if w["spec"]["state"] == "Draining")
            assert len(found) == n
            return found

        found = await eventually(check)
        return [pod for pod in await self.pods() if uid(pod) in found]

    async def claim(self, *pods, job="job"):
        patch = [{"op": "add", "path": "/spec/claims/-", "value": job}]
        for pod in pods:
            await self.kube.patch(WORKER, self.namespace, uid(pod), patch)

    async def finish(self, *pods):
        for pod in pods:
            await self.kube.patch(WORKER, self.namespace, uid(pod), {"spec": {"claims": []}})

    async def refuses_claims(self, pod):
        with pytest.raises(
            (KubeError, ClaimRefused), match=r"can be claimed|capacity|not found|^[A-Z_]*$"
        ):
            await self.claim(pod, job="refused")

    async def reported_lost(self, pod, job="job"):
        assert job in (await self.in_state(pod, "Lost"))["spec"]["claims"]

    async def annotate(self, pod, key, value):
        patch = {"metadata": {"annotations": {key: value}}}
        await self.kube.patch(POD, self.namespace, pod["metadata"]["name"], patch)

    async def make_unready(self, pod):
        await self.annotate(pod, READY, "false")
        await self.in_state(pod, "Unready")

    @property
    def workflow(self):
        return self.harness.temporal.get_workflow_handle(self.ref.workflow_id)

    async def history_length(self):
        described = await self.workflow.describe()
        return described.run_id, described.history_length

    async def _is_idle(self):
        try:
            state = await self.workflow.query("state")
        except RPCError:
            return False
        return not (state["running"] or state["planned"])
