"""The WorkerCluster resource."""

from typing import Annotated

from pydantic import Field

from poolkeeper.api.model import Model, keyed_by, with_rules
from poolkeeper.api.names import LOCAL
from poolkeeper.api.status import Abandoned, Condition
from poolkeeper.api.systems.base import Reference

EVERY_NAMESPACE = "*"


class SecretKey(Reference):
    """A key of a Secret in the operator's namespace."""

    key: str = Field("kubeconfig", max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")
    """The key within the Secret."""


class ClusterSpec(Model):
    """How to reach the cluster, and who may use it."""

    kubeconfig_secret_ref: SecretKey
    """A kubeconfig with inline credentials, in a Secret in the operator's namespace. The operator
    rereads it when it changes."""

    allowed_namespaces: list[
        Annotated[str, Field(max_length=63, pattern=r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$")]
    ] = Field(max_length=256, json_schema_extra={"x-kubernetes-list-type": "set"})
    """The namespaces whose pools may place workers in the cluster, or ["*"] for all."""

    def allows(self, namespace: str) -> bool:
        return bool({namespace, EVERY_NAMESPACE} & set(self.allowed_namespaces))


class ClusterStatus(Model):
    """What Poolkeeper last observed."""

    identity: str | None = None
    """The UID of the cluster's kube-system namespace, recorded when it was first reached.
    Poolkeeper refuses a kubeconfig that leads to another cluster."""

    conditions: list[Condition] = Field([], json_schema_extra=keyed_by("type"))
    """The Ready condition, which says whether the operator can use the cluster."""

    abandoned: dict[str, Abandoned] = Field({})
    """What each pool that abandoned the cluster is known to have left in it."""


class WorkerCluster(Model):
    """Another Kubernetes cluster, in which pools may place workers."""

    model_config = with_rules(
        (f"self.metadata.name != '{LOCAL}'", f"{LOCAL} is the operator's own cluster"),
        ("size(self.metadata.name) <= 63", "a cluster's name can have at most 63 characters"),
    )

    spec: ClusterSpec

    status: ClusterStatus | None = None
