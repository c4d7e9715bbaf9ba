"""Discovers which of the allowed kinds a cluster serves."""

from collections.abc import Iterable

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import DEFAULT_ALLOWED_KINDS, Kind
from poolkeeper.plan.view import Catalog

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


async def discover(client: KubeClient, allowed: Iterable[str]) -> Catalog:
    try:
        served = await _served(client)
    except (AttributeError, LookupError, TypeError):
        raise KubeError(0, f"{client.server} does not answer as Kubernetes does") from None
    names = qualify(allowed, served)
    return Catalog(names, {name: served[name] for name in names & served.keys()})


async def _served(client: KubeClient) -> dict[str, Kind]:
    served: dict[str, Kind] = {}
    for root in ("/api", "/apis"):
        for group in (await client.request("GET", root, accept=_AGGREGATED)).get("items", ()):
            for version in group.get("versions", ()):  # The preferred version comes first.
                group_name = group["metadata"].get("name", "")
                api_version = f"{group_name}/{version['version']}".lstrip("/")
                for resource in version.get("resources", ()):
                    if resource["scope"] == "Namespaced" and "watch" in resource["verbs"]:
                        name = resource["responseKind"]["kind"]
                        kind = Kind(api_version, name, resource["resource"])
                        served.setdefault(kind.qualified, kind)
    return served


def qualify(allowed: Iterable[str], served: Iterable[str] = ()) -> frozenset[str]:
    """Give each bare name its group: the well-known one, else the only one that has such a kind."""

    def qualified(name: str) -> str:
        for known in (DEFAULT_ALLOWED_KINDS, served):
            matches = [kind for kind in known if name in (kind, kind.partition(".")[0])]
            if matches:
                return matches[0] if len(matches) == 1 else name
        return name

    return frozenset(qualified(name) for name in allowed)
