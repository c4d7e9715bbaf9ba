"""Finding the missing Secret or ConfigMap that keeps a pod from starting."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from poolkeeper.api.kinds import CONFIG_MAP, SECRET, Json, Kind
from poolkeeper.api.names import LOCAL
from poolkeeper.plan.desired import DesiredVersion
from poolkeeper.plan.result import Decisions, Timer
from poolkeeper.plan.status.stuck_pods import PULL_FAILING
from poolkeeper.plan.steps import CheckReferences
from poolkeeper.plan.view import Readiness

# A kubelet that cannot mount a volume says so only in Events, and the pod looks merely slow.
# An object is far more often missing in another cluster, so it is looked for sooner there.
_SLOW_START, _SLOW_REMOTE_START = timedelta(minutes=1), timedelta(seconds=5)
_FIELDS = {
    SECRET: ("secret", "secretRef", "secretKeyRef"),
    CONFIG_MAP: ("configMap", "configMapRef", "configMapKeyRef"),
}


def has_pending_pods(desired: DesiredVersion) -> bool:
    return any(worker.pod.readiness is Readiness.PENDING for worker in desired.group.serving)


def check_references(desired: DesiredVersion, pod_spec: Json, now: datetime) -> Decisions:
    pending = [w.pod for w in desired.group.serving if w.pod.readiness is Readiness.PENDING]
    is_remote = desired.cluster != LOCAL
    has_failed = any(pod.waiting_reason == "CreateContainerConfigError" for pod in pending)
    slow_at = min(pod.created_at for pod in pending) + (
        _SLOW_REMOTE_START if is_remote else _SLOW_START
    )
    timer = Timer(now if has_failed and is_remote else slow_at, "pods to start")
    # A kubelet only warns of a missing pull Secret, which a public image does not need.
    pulls = is_remote or any(pod.fault and pod.fault.reason == PULL_FAILING for pod in pending)
    for kind, name in sorted(set(_references(pod_spec, pulls))):
        yield timer.then(CheckReferences(desired.cluster, kind, name), now)


def _references(value: Any, pulls: bool) -> Iterator[tuple[Kind, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item, pulls)
    elif isinstance(value, dict):
        for key, child in value.items():
            kind = next((kind for kind, fields in _FIELDS.items() if key in fields), None)
            if kind and isinstance(child, dict) and not child.get("optional"):
                if name := child.get("secretName") or child.get("name"):
                    yield kind, str(name)
            elif key == "imagePullSecrets":
                yield from _references([{"secret": item} for item in child or () if pulls], pulls)
            else:
                yield from _references(child, pulls)
