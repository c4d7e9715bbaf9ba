"""The checks and connections at startup. Once started, the operator survives any outage."""

import asyncio
import logging
import secrets

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.credentials import pod_namespace
from poolkeeper.activities.clusters.errors import KubeError, ignoring
from poolkeeper.activities.temporal_proxy import route_to
from poolkeeper.api import kinds
from poolkeeper.api.manifests import guard
from poolkeeper.worker.payloads import DATA_CONVERTER
from poolkeeper.worker.settings import Settings, StartupError

log = logging.getLogger(__name__)

_INSTALLATION = "poolkeeper-installation"
_TEMPORAL_TIMEOUT = 10


async def require_crds(client: KubeClient) -> None:
    served = []
    with ignoring(404):
        served = (await client.request("GET", f"/apis/{kinds.API_VERSION}"))["resources"]
    needed = kinds.WORKER_POOL, kinds.WORKER, kinds.WORKER_REGISTRY, kinds.WORKER_CLUSTER
    if missing := {kind.name for kind in needed} - {resource["kind"] for resource in served}:
        raise StartupError(
            f"the cluster at {client.server} has no CRD for {' or '.join(sorted(missing))};"
            " install them with `poolkeeper crds --with-guard | kubectl apply -f -`"
        )


async def may_use_other_clusters(client: KubeClient) -> bool:
    with ignoring(403):
        await client.request("GET", kinds.WORKER_CLUSTER.path(None), query={"limit": 1})
        return True
    log.info("Without the right to list WorkerClusters, pools run in this cluster only")
    return False


async def warn_without_guard(client: KubeClient) -> None:
    binding = guard()[-1]
    kind = kinds.Kind(binding["apiVersion"], binding["kind"], "validatingadmissionpolicybindings")
    try:
        found = await client.get(kind, None, binding["metadata"]["name"])
    except KubeError as error:
        log.warning("Cannot tell whether the admission guard is installed: %s", error)
        return
    if found is None:
        log.warning(
            "The admission guard is not installed, so a ReplicaSet can still delete a busy pod;"
            " install it with `poolkeeper crds --with-guard | kubectl apply -f -`"
        )


async def installation_name(client: KubeClient, settings: Settings) -> str:
    """Return the configured name, or the one that the first replica generates and stores."""
    if settings.installation:
        return settings.installation
    namespace = settings.operator_namespace or pod_namespace()
    stored = await client.get(kinds.CONFIG_MAP, namespace, _INSTALLATION)
    if stored is None:
        body = {"metadata": {"name": _INSTALLATION}, "data": {"name": f"pk-{secrets.token_hex(4)}"}}
        try:
            stored = await client.create(kinds.CONFIG_MAP, namespace, body)
        except KubeError as error:
            if error.status != 409:
                raise StartupError(
                    f"cannot store an installation name in namespace {namespace}: {error};"
                    " give one with --installation"
                ) from None
            return await installation_name(client, settings)
    if not (name := (stored.get("data") or {}).get("name")):
        raise StartupError(f"ConfigMap {namespace}/{_INSTALLATION} has no `name`; restore it")
    return str(name)


async def connect_temporal() -> Client:
    try:
        config = ClientConfig.load_client_connect_config()
    except (OSError, RuntimeError, ValueError) as error:
        raise StartupError(f"the TEMPORAL_* settings are unusable: {error}") from None
    address = config.setdefault("target_host", "localhost:7233")
    namespace = config.setdefault("namespace", "default")
    route = await route_to(address)
    try:
        async with asyncio.timeout(_TEMPORAL_TIMEOUT):
            client = await Client.connect(
                **config, data_converter=DATA_CONVERTER, http_connect_proxy_config=route.proxy
            )
            request = DescribeNamespaceRequest(namespace=namespace)
            await client.workflow_service.describe_namespace(request)
    except RPCError as error:
        missing = error.status == RPCStatusCode.NOT_FOUND
        cause = f"has no namespace {namespace}; check TEMPORAL_NAMESPACE" if missing else error
        raise StartupError(f"Temporal at {address} {'' if missing else 'says: '}{cause}") from None
    except (RuntimeError, TimeoutError, ValueError) as error:
        cause = "connection refused" if "ConnectionRefused" in str(error) else str(error)
        raise StartupError(
            f"cannot reach Temporal at {address}: {cause or 'timed out'}{route.note};"
            " check TEMPORAL_ADDRESS"
        ) from None
    return client
