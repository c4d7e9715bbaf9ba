"""The rights that the operator needs. A test holds the chart to exactly these."""

from collections.abc import Iterable
from dataclasses import dataclass

from poolkeeper.api import kinds
from poolkeeper.api.kinds import Kind

_KEEP = "get list watch create patch delete"
_HOLD = "get list watch patch"


@dataclass(frozen=True, order=True)
class Right:
    namespace: str
    """Empty for all of them, or for a kind that has none."""
    group: str
    resource: str
    subresource: str
    name: str
    verb: str

    @property
    def target(self) -> str:
        what = ".".join(filter(None, (self.resource, self.group)))
        what += f"/{self.subresource}" if self.subresource else ""
        return " ".join(filter(None, (what, self.name, self.namespace and f"in {self.namespace}")))


def for_pools(namespace: str, allowed: Iterable[Kind]) -> set[Right]:
    kept = {kinds.WORKER, kinds.POD, kinds.DEPLOYMENT, kinds.CONTROLLER_REVISION}
    kept |= {kinds.CONFIG_MAP, kinds.DISRUPTION_BUDGET, *allowed}
    rights = {right for kind in kept for right in _to(_KEEP, kind, namespace)}
    for kind in (kinds.WORKER_POOL, kinds.WORKER_REGISTRY):
        rights |= _to(_HOLD, kind, namespace) | _to("patch", kind, namespace, "status")
    rights |= _to("list watch", kinds.REPLICA_SET, namespace)
    return rights | _to("create", kinds.EVENT, namespace)


def for_secret(namespace: str, name: str) -> set[Right]:
    return _to(_HOLD, kinds.SECRET, namespace, name=name)


def for_runners(namespace: str) -> set[Right]:
    return _to("create", kinds.SECRET, namespace)


def for_cordons() -> set[Right]:
    return _to("list watch", kinds.NODE)


def for_clusters(operator_namespace: str) -> set[Right]:
    return (
        _to(_HOLD, kinds.WORKER_CLUSTER)
        | _to("patch", kinds.WORKER_CLUSTER, subresource="status")
        | _to("get", kinds.NAMESPACE, name="kube-system")
        | for_secret(operator_namespace, "")
    )


def _to(
    verbs: str, kind: Kind, namespace: str = "", subresource: str = "", name: str = ""
) -> set[Right]:
    group = kind.api_version.rpartition("/")[0]
    return {Right(namespace, group, kind.plural, subresource, name, v) for v in verbs.split()}
