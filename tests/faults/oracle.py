"""Observes one experiment from outside the operator, and reports to its promise checker."""

import json
from collections import Counter, defaultdict

from faults.calls import LOCAL, REGISTRY, REMOTE, UID
from faults.rig import REFERENCED, RENDERED
from poolkeeper.api import keys
from poolkeeper.api.kinds import CONFIG_MAP, DEPLOYMENT, POD, WORKER, WORKER_POOL
from support.pools import uid

FOREIGN = "foreign"
"""The name of the objects that have the pool's labels, but that the operator did not create."""
RECORD = "Record"
_STATUS = "replicas", "readyReplicas", "currentVersion", "pendingDeletions", "failures"


class Oracle:
    def __init__(self, experiment):
        self._experiment = experiment
        self._checker = experiment.checker
        self.counts = Counter()
        """Creations and deletions, by cluster, kind and name."""
        self._objects = defaultdict(dict)
        self._deleted_pods, self._external = set(), set()
        self._has_written_remote = False

    def all(self, kind, cluster=None):
        clusters = [cluster] if cluster else [LOCAL, REMOTE]
        return [obj for name in clusters for obj in self._objects[name, kind].values()]

    def see(self, cluster, kind, obj, removed):
        name, known = obj["metadata"]["name"], self._objects[cluster, kind]
        if name == FOREIGN:
            self._see_foreign(cluster, kind, obj, removed)
            return
        if kind in (*RENDERED, POD) and keys.POOL not in obj["metadata"].get("labels", ()):
            return
        new = uid(obj) not in known
        known[uid(obj)] = obj
        what = f"{cluster} {kind.name} {_stable_name(kind, obj)}".replace(
            self._experiment.namespace, "NS"
        )
        self.counts[f"created {what}"] += new
        if removed:
            del known[uid(obj)]
            self.counts[f"deleted {what}"] += 1
        if kind == POD:
            self._see_pod(obj, removed)
        if kind == WORKER and new:
            self._checker.worker_registered(name)
        self._experiment.wake()

    def see_external(self, workers):
        """Note all of the pool's workers in an external registry, just after a write."""
        for name in workers - self._external:
            self.counts[f"created {REGISTRY} {RECORD}"] += 1
            self._checker.worker_registered(name)
        self.counts[f"deleted {REGISTRY} {RECORD}"] += len(self._external - workers)
        self._external = set(workers)

    def see_call(self, call):
        if call.verb == "delete" and call.plural:
            self._checker.delete_requested(call.label, call.request.body)
        if call.deregisters:
            self._experiment.spawn(self._check_dead(call.deregisters))
        if call.label and call.server == REMOTE and not self._has_written_remote:
            self._has_written_remote = True
            self._experiment.spawn(self._check_recorded())

    async def check_nothing_is_left(self):
        """Call this when the pool is removed: every deletion must be confirmed by then."""
        experiment, kinds_left = self._experiment, []
        for kind in (DEPLOYMENT, CONFIG_MAP):
            kinds_left += [kind.name for obj in await experiment.live(kind) if not is_ending(obj)]
        workers_left = await experiment.scheduler.live_workers()
        self._checker.pool_removed(kinds_left=kinds_left, workers_left=workers_left)

    def state(self):
        """Sorted lines that must be equal at the end of any two runs of one workload."""
        lines = [
            f"{cluster} {kind.name} {_stable_name(kind, obj)} {_json(_summary(kind, obj))}"
            for (cluster, kind), objects in self._objects.items()
            for obj in objects.values()
            if kind != WORKER
        ]
        fields = "state", "claims", "version", "cluster", "capacity"
        pods = set(map(uid, self.all(POD)))
        for name, record in self._experiment.scheduler.workers.items():
            summary = {field: record.get(field) for field in fields} | {"hasPod": name in pods}
            lines.append(f"worker {_json(summary)}")
        return sorted(
            UID.sub("UID", line.replace(self._experiment.namespace, "NS")) for line in lines
        )

    def _see_foreign(self, cluster, kind, obj, removed):
        metadata = obj["metadata"]
        content = (
            metadata.get("labels"),
            metadata.get("annotations"),
            obj.get("data"),
            obj.get("spec"),
        )
        key, deleted = f"{cluster} {kind.name}", removed or is_ending(obj)
        self._checker.foreign_object_seen(key, content, deleted=deleted)

    def _see_pod(self, pod, removed):
        self._checker.pod_created(uid(pod), pod["metadata"]["name"])
        if (removed or is_ending(pod)) and uid(pod) not in self._deleted_pods:
            self._deleted_pods.add(uid(pod))
            self._checker.pod_deleted(uid(pod))
            self._experiment.spawn(self._check_out_of_service(uid(pod)))

    # The next three read the servers, because the rig's watches could lag behind the operator's.

    async def _check_out_of_service(self, worker):
        workers = await self._experiment.scheduler.live_workers()
        self._checker.deleted_pod_has_worker(worker, workers.get(worker, {}).get("state"))

    async def _check_dead(self, worker):
        running = [uid(pod) for pod in await self._experiment.live(POD) if not is_ending(pod)]
        self._checker.worker_deregistered(pod_is_running=worker in running)

    async def _check_recorded(self):
        pool = await self._experiment.retrying(self._experiment.pool.get)
        placed = any(row.get("identity") for row in pool["status"].get("clusters", ()))
        has_finalizer = keys.FINALIZER in pool["metadata"].get("finalizers", ())
        self._checker.remote_cluster_written(recorded=placed and has_finalizer)


def is_ending(obj):
    return "deletionTimestamp" in obj["metadata"]


def _stable_name(kind, obj):
    """An object's name, or its version where the name is random."""
    version = obj["metadata"].get("labels", {}).get(keys.VERSION)
    return version if version and kind not in RENDERED else obj["metadata"]["name"]


def _summary(kind, obj):
    metadata = obj["metadata"]
    summary = {"finalizers": metadata.get("finalizers"), "ending": is_ending(obj)}
    if kind in REFERENCED:
        return summary
    if kind == WORKER_POOL:
        status = obj.get("status", {})
        return summary | {
            **{field: status.get(field) or None for field in _STATUS},
            "conditions": {c["type"]: c["status"] for c in status.get("conditions", ())},
            "versions": {v["name"]: v["state"] for v in status.get("versions", ())},
            "clusters": [row["name"] for row in status.get("clusters", ())],
            "applied": sorted(status.get("applied", ())),
        }
    summary["owners"] = sorted(owner["kind"] for owner in metadata.get("ownerReferences", ()))
    summary["labels"] = {k: v for k, v in metadata["labels"].items() if k.startswith("poolkeeper")}
    if kind == POD:
        annotations = metadata.get("annotations", ())
        return summary | {
            "annotations": sorted(n for n in annotations if not n.startswith(FOREIGN))
        }
    spec = obj.get("spec", {})
    return summary | {"data": obj.get("data"), "size": [spec.get("replicas"), spec.get("paused")]}


def _json(value):
    return json.dumps(value, sort_keys=True)
