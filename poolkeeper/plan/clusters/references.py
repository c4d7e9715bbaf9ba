"""Finding out why pods in another cluster do not start. Nothing copies their Secrets there."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from poolkeeper.api.kinds import CONFIG_MAP, SECRET, Json, Kind
from poolkeeper.api.names import LOCAL
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import CheckReferences
from poolkeeper.plan.view import Stage
from poolkeeper.plan.workloads.base import DesiredVersion

# A kubelet that cannot mount a volume says so only in Events, and the pod looks merely slow.
_SLOW = timedelta(seconds=5)
_REFERENCES = {
    SECRET: ("secret", "secretRef", "secretKeyRef"),
    CONFIG_MAP: ("configMap", "configMapRef", "configMapKeyRef"),
}


def check_needs(plan: Plan, order: DesiredVersion, pod_spec: Json) -> None:
    waiting = [m.pod for m in order.group.serving if m.pod.stage is Stage.PENDING]
    if order.cluster == LOCAL or not waiting or not (needs := sorted(set(_needs(pod_spec)))):
        return
    told = any(pod.waiting_reason == "CreateContainerConfigError" for pod in waiting)
    if told or plan.has_passed(min(pod.created_at for pod in waiting) + _SLOW, "pods to start"):
        plan.add(*(CheckReferences(order.cluster, kind, name) for kind, name in needs))


def _needs(value: Any) -> Iterator[tuple[Kind, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _needs(item)
    elif isinstance(value, dict):
        for key, child in value.items():
            kind = next((kind for kind, keys in _REFERENCES.items() if key in keys), None)
            if kind and isinstance(child, dict) and not child.get("optional"):
                if name := child.get("secretName") or child.get("name"):
                    yield kind, str(name)
            elif key == "imagePullSecrets":
                yield from _needs([{"secret": item} for item in child or ()])
            else:
                yield from _needs(child)
