"""Kinds of Kubernetes object, and where the API serves them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

Json = dict[str, Any]

GROUP = "poolkeeper.dev"
API_VERSION = f"{GROUP}/v1alpha1"


def qualified_kind(api_version: str, kind: str) -> str:
    """A kind whatever its version, as kubectl writes it: `Service`, `Deployment.apps`."""
    group = api_version.rpartition("/")[0]
    return f"{kind}.{group}" if group else kind


@dataclass(frozen=True, order=True)
class Kind:
    api_version: str
    name: str
    plural: str

    @cached_property
    def qualified(self) -> str:
        return qualified_kind(self.api_version, self.name)

    def reference(self, name: str, uid: str) -> Json:
        return {"apiVersion": self.api_version, "kind": self.name, "name": name, "uid": uid}

    def path(self, namespace: str | None, name: str = "", subresource: str = "") -> str:
        """The URL path. No namespace means all of them, or a kind that has none."""
        root = "/apis" if "/" in self.api_version else "/api"
        scope = ("namespaces", namespace) if namespace else ()
        parts = (*self.api_version.split("/"), *scope, self.plural, name, subresource)
        return "/".join([root, *(quote(part, safe="") for part in parts if part)])


WORKER_POOL = Kind(API_VERSION, "WorkerPool", "workerpools")
WORKER_REGISTRY = Kind(API_VERSION, "WorkerRegistry", "workerregistries")
WORKER_CLUSTER = Kind(API_VERSION, "WorkerCluster", "workerclusters")
WORKER = Kind(API_VERSION, "Worker", "workers")

CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
CONTROLLER_REVISION = Kind("apps/v1", "ControllerRevision", "controllerrevisions")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
DISRUPTION_BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
EVENT = Kind("v1", "Event", "events")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
NODE = Kind("v1", "Node", "nodes")
POD = Kind("v1", "Pod", "pods")
REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets")
SECRET = Kind("v1", "Secret", "secrets")

DEFAULT_ALLOWED_KINDS = (
    "ConfigMap",
    "HorizontalPodAutoscaler.autoscaling",
    "PodDisruptionBudget.policy",
    "PodMonitor.monitoring.coreos.com",
    "ScaledObject.keda.sh",
    "Service",
)
