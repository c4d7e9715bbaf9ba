"""Creates a client from a WorkerCluster's kubeconfig, running its exec plugin if it has one."""

import asyncio
import json
import math
import os
import tempfile
import time
from contextlib import suppress
from datetime import datetime

from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

from poolkeeper.activities.cache.readers import moment
from poolkeeper.activities.clusters.client import KubeClient, open_transport
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.clusters.kubeconfig import Credential, Kubeconfig, Plugin, checked
from poolkeeper.activities.errors import ExternalError

_PLUGIN_SECONDS = 30


class Login:
    """Keeps a plugin's credential until the server rejects it, so reconnecting runs no plugin."""

    def __init__(self, kubeconfig: Kubeconfig) -> None:
        self._kubeconfig = kubeconfig
        self._credential: Credential | None = None
        self._renew_at = math.inf

    @property
    def runs_a_plugin(self) -> bool:
        return isinstance(self._kubeconfig.credential, Plugin)

    @property
    def is_expiring(self) -> bool:
        return time.time() >= self._renew_at

    async def connect(self) -> KubeClient:
        return KubeClient(await self._transport(), self._renewed, "poolkeeper")

    async def _renewed(self) -> ApiClient:
        self._credential = None
        try:
            return await self._transport()
        except ExternalError as error:
            raise KubeError(401, str(error)) from None

    async def _run_plugin(self, plugin: Plugin) -> Credential:
        credential, expiry = await _run(plugin)
        # A plugin may return a cached credential until the moment that it expires.
        soonest = time.time() + _PLUGIN_SECONDS / 2
        self._renew_at = max(expiry.timestamp() - _PLUGIN_SECONDS, soonest) if expiry else math.inf
        return credential

    async def _transport(self) -> ApiClient:
        given = self._kubeconfig.credential
        if self._credential is None:
            self._credential = await self._run_plugin(given) if isinstance(given, Plugin) else given
        credential, configuration = self._credential, Configuration()
        configuration.host = self._kubeconfig.server
        configuration.ca_cert_data = self._kubeconfig.authority
        configuration.tls_server_name = self._kubeconfig.server_name
        if credential.token:
            configuration.api_key = {"BearerToken": f"Bearer {credential.token}"}
        # Python loads a key only from a file, so a temporary file holds the key briefly.
        with tempfile.NamedTemporaryFile("w") as file:
            if credential.key:
                print(credential.certificate, credential.key, sep="\n", file=file, flush=True)
                configuration.cert_file = file.name
            try:
                return open_transport(configuration)
            except KubeError:
                message = "the kubeconfig is unusable: a certificate or key cannot be read"
                raise ExternalError("KubeconfigInvalid", message) from None


async def _run(plugin: Plugin) -> tuple[Credential, datetime | None]:
    """Run an exec plugin. Its output can contain a credential, so no error quotes it."""
    cluster = {"cluster": plugin.cluster_info} if plugin.cluster_info else {}
    spec = {"interactive": False, **cluster}
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TEMPORAL_", "OTEL_"))}
    try:
        process = await asyncio.create_subprocess_exec(
            *plugin.argv,
            env=inherited | plugin.env | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", "bad arguments")
        raise _failure(plugin, f"cannot be run: {why}") from None
    try:
        async with asyncio.timeout(_PLUGIN_SECONDS):
            output, _ = await process.communicate()
    except TimeoutError:
        raise _failure(plugin, f"gave no answer in {_PLUGIN_SECONDS} s") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise _failure(plugin, f"exited with {process.returncode}")
    try:
        status = json.loads(output)["status"]
        keys = ("token", "clientCertificateData", "clientKeyData")
        credential = checked(Credential(*(status.get(key, "").strip() for key in keys)))
        return credential, moment(status.get("expirationTimestamp"))
    except (AttributeError, ExternalError, LookupError, TypeError, ValueError):
        raise _failure(plugin, "printed no credential") from None


def _failure(plugin: Plugin, what: str) -> ExternalError:
    return ExternalError("ExecPluginFailed", f"the exec plugin {plugin.argv[0]} {what}")
