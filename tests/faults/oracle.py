"""Judges one trial from outside: by what the servers hold, and what the operator asks of them."""

import json
from collections import Counter, defaultdict

from faults import promises
from faults.calls import FAR, LOCAL, REGISTRY, UID
from faults.rig import HELD, RENDERED
from poolkeeper.api import marks
from poolkeeper.api.kinds import CONFIG_MAP, DEPLOYMENT, POD, WORKER, WORKER_POOL
from support.pools import uid

BYSTANDER = "bystander"
RECORD = "Record"
_STATUS = "replicas", "readyReplicas", "currentVersion", "pendingDeletions", "failures"


class Oracle:
    def __init__(self, trial):
        self._trial = trial
        self.breaches = []
        self.counts = Counter()
        """Creations and deletions, by cluster, kind and name."""
        self.evicted = set()
        """The pods that the trial itself has deleted."""
        self._objects = defaultdict(dict)
        self._ending, self._pod_names, self._registered = set(), {}, set()
        self._bystanders, self._outside = {}, set()
        self._has_written_far = False

    def breach(self, promise, what):
        if (promise, what) not in self.breaches:
            self.breaches.append((promise, what))
            self._trial.wake()

    def all(self, kind, cluster=None):
        clusters = [cluster] if cluster else [LOCAL, FAR]
        return [obj for name in clusters for obj in self._objects[name, kind].values()]

    def see(self, cluster, kind, obj, gone):
        name, known = obj["metadata"]["name"], self._objects[cluster, kind]
        if name == BYSTANDER:
            self._see_bystander(kind, obj, gone)
            return
        if kind in (*RENDERED, POD) and marks.POOL not in obj["metadata"].get("labels", ()):
            return
        new = uid(obj) not in known
        known[uid(obj)] = obj
        what = f"{cluster} {kind.name} {_role(kind, obj)}".replace(self._trial.namespace, "NS")
        self.counts[f"created {what}"] += new
        if gone:
            del known[uid(obj)]
            self.counts[f"deleted {what}"] += 1
        if kind == POD:
            self._see_pod(obj, gone)
        if kind == WORKER and new:
            self._see_registration(name)
        self._trial.wake()

    def see_outside(self, workers):
        """All that an outside registry holds for the pool, just after a write to it."""
        for name in workers - self._outside:
            self.counts[f"created {REGISTRY} {RECORD}"] += 1
            self._see_registration(name)
        self.counts[f"deleted {REGISTRY} {RECORD}"] += len(self._outside - workers)
        self._outside = set(workers)

    def hear(self, call):
        if call.verb == "delete" and call.plural:
            if not (call.body.get("preconditions") or {}).get("uid"):
                self.breach(promises.ONLY_ITS_OWN, f"{call.label} names no UID")
            if not call.body.get("propagationPolicy"):
                self.breach(promises.NO_LEAKS, f"{call.label} names no propagation policy")
        if call.deregisters:
            self._trial.spawn(self._check_dead(call.deregisters))
        if call.label and call.channel == FAR and not self._has_written_far:
            self._has_written_far = True
            self._trial.spawn(self._check_recorded())

    def note_exit(self, replica):
        self.breach(promises.CONVERGES, f"the operator has exited; see {replica.log}")

    def check_log(self, replica):
        text = replica.log.read_text() if replica.log.exists() else ""
        if "Traceback" in text:
            self.breach(promises.CONVERGES, f"there is a traceback in {replica.log}")
        if "a new run replaces" in text:
            self.breach(promises.CONVERGES, f"a sound run was replaced; see {replica.log}")

    async def check_nothing_is_left(self):
        """Called as the pool goes: by then every deletion must have been confirmed."""
        trial = self._trial
        for kind in (DEPLOYMENT, CONFIG_MAP):
            for obj in await trial.live(kind):
                if not is_ending(obj):
                    self.breach(promises.NO_LEAKS, f"the pool went before its {kind.name}")
        if await trial.scheduler.live_workers():
            self.breach(promises.NO_GHOSTS, "the pool went before its workers")

    def state(self):
        """All that should be the same at the end of any two runs of a workload, as sorted lines."""
        lines = [
            f"{cluster} {kind.name} {_role(kind, obj)} {_json(_essence(kind, obj))}"
            for (cluster, kind), objects in self._objects.items()
            for obj in objects.values()
            if kind != WORKER
        ]
        fields = "state", "claims", "version", "cluster", "capacity"
        pods = set(map(uid, self.all(POD)))
        for name, record in self._trial.scheduler.workers.items():
            essence = {field: record.get(field) for field in fields} | {"hasPod": name in pods}
            lines.append(f"worker {_json(essence)}")
        return sorted(UID.sub("UID", line.replace(self._trial.namespace, "NS")) for line in lines)

    def _see_bystander(self, kind, obj, gone):
        metadata = obj["metadata"]
        now = metadata.get("labels"), metadata.get("annotations"), obj.get("data"), obj.get("spec")
        if gone or is_ending(obj) or self._bystanders.setdefault(uid(obj), now) != now:
            self.breach(promises.ONLY_ITS_OWN, f"another's {kind.name} was changed or deleted")

    def _see_registration(self, worker):
        if worker in self._registered and worker in self._trial.scheduler.used:
            self.breach(promises.NO_SECOND_LIFE, "a used identity was registered again")
        self._registered.add(worker)

    def _see_pod(self, pod, gone):
        scheduler = self._trial.scheduler
        first = self._pod_names.setdefault(pod["metadata"]["name"], uid(pod))
        if first != uid(pod) and first in scheduler.used:
            self.breach(promises.NO_SECOND_LIFE, "a used pod's name was given to another")
        if (gone or is_ending(pod)) and uid(pod) not in self._ending | self.evicted:
            self._ending.add(uid(pod))
            if uid(pod) in scheduler.jobs:
                self.breach(promises.NO_KILLED_WORK, "a pod was deleted during its job")
            self._trial.spawn(self._check_out_of_service(uid(pod)))

    # These read the servers, since a watch could be behind the operator's own.

    async def _check_out_of_service(self, worker):
        if (await self._trial.scheduler.live_workers()).get(worker, {}).get("state") == "Active":
            self.breach(promises.NO_KILLED_WORK, "a pod was deleted while its worker was Active")

    async def _check_dead(self, worker):
        if any(uid(pod) == worker and not is_ending(pod) for pod in await self._trial.live(POD)):
            self.breach(promises.ONLY_ITS_OWN, "a running pod's worker was deregistered")

    async def _check_recorded(self):
        pool = await self._trial.surely(self._trial.pool.get)
        placed = any(row.get("identity") for row in pool["status"].get("clusters", ()))
        if not (placed and marks.FINALIZER in pool["metadata"].get("finalizers", ())):
            self.breach(promises.NO_LEAKS, "it wrote to another cluster before recording that")


def is_ending(obj):
    return "deletionTimestamp" in obj["metadata"]


def _role(kind, obj):
    """Its name, or where that is random, its version."""
    version = obj["metadata"].get("labels", {}).get(marks.VERSION)
    return version if version and kind not in RENDERED else obj["metadata"]["name"]


def _essence(kind, obj):
    metadata = obj["metadata"]
    essence = {"finalizers": metadata.get("finalizers"), "ending": is_ending(obj)}
    if kind in HELD:
        return essence
    if kind == WORKER_POOL:
        status = obj.get("status", {})
        return essence | {
            **{field: status.get(field) or None for field in _STATUS},
            "conditions": {c["type"]: c["status"] for c in status.get("conditions", ())},
            "versions": {v["name"]: v["state"] for v in status.get("versions", ())},
            "clusters": [row["name"] for row in status.get("clusters", ())],
            "applied": sorted(status.get("applied", ())),
        }
    essence["owners"] = sorted(owner["kind"] for owner in metadata.get("ownerReferences", ()))
    essence["labels"] = {k: v for k, v in metadata["labels"].items() if k.startswith("poolkeeper")}
    if kind == POD:
        notes = metadata.get("annotations", ())
        return essence | {"notes": sorted(n for n in notes if not n.startswith(BYSTANDER))}
    spec = obj.get("spec", {})
    return essence | {"data": obj.get("data"), "size": [spec.get("replicas"), spec.get("paused")]}


def _json(value):
    return json.dumps(value, sort_keys=True)
