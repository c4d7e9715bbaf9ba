"""Finding the cluster and the credentials for it."""

import asyncio
import os
from pathlib import Path

from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.config.incluster_config import load_incluster_config
from kubernetes.aio.config.kube_config import list_kube_config_contexts, load_kube_config

from poolkeeper.activities.clusters.errors import KubeError

_PLUGIN_TIMEOUT = 30
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


async def load_configuration(kubeconfig: Path | None) -> Configuration:
    """Read `kubeconfig`, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    configuration = Configuration()
    named = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    in_cluster = not named and "KUBERNETES_SERVICE_HOST" in os.environ
    source = "the pod's service account" if in_cluster else named or "~/.kube/config"
    try:
        if in_cluster:
            load_incluster_config(configuration)
        else:
            async with asyncio.timeout(_PLUGIN_TIMEOUT):
                await load_kube_config(
                    source, client_configuration=configuration, persist_config=False
                )
    except Exception as error:
        # The loader raises whatever its parsers do, and their messages can quote a token.
        exists = any(Path(file).expanduser().exists() for file in source.split(os.pathsep))
        cause = (
            f"it is unusable ({type(error).__name__})" if exists or in_cluster else "no such file"
        )
        raise KubeError(0, f"cannot load credentials from {source}: {cause}") from None
    return configuration


def context_namespace() -> str:
    """The namespace that kubectl would use."""
    try:
        _, current = list_kube_config_contexts(os.environ.get("KUBECONFIG") or "~/.kube/config")
        return str(current["context"].get("namespace") or "default")
    except Exception:  # Connecting will say what is wrong with the file.
        return pod_namespace()


def pod_namespace() -> str:
    return _POD_NAMESPACE.read_text().strip() if _POD_NAMESPACE.exists() else "default"
