"""A second real cluster, reached through a proxy and with only the shipped permissions."""

from contextlib import AsyncExitStack, suppress
from pathlib import Path

import yaml

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import keys, manifests
from poolkeeper.api.kinds import (
    CONFIG_MAP,
    DEPLOYMENT,
    NAMESPACE,
    POD,
    SECRET,
    WORKER_CLUSTER,
    Kind,
)
from poolkeeper.sandbox.node.names import SERVICE_ACCOUNT
from poolkeeper.sandbox.observer import observe
from support.pools import names, uid
from support.proxy.kubernetes import KubernetesProxy, kubeconfig_for
from support.waiting import eventually

RBAC = Path(__file__).parents[3] / "deploy/remote-rbac.yaml"
ROLE_BINDING = Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
HOME = "poolkeeper-remote"


def second_cluster(stack):
    if len(stack.clusters) == 1:
        stack.add_cluster([*yaml.safe_load_all(RBAC.read_text()), *manifests.guard()])
    return stack.clusters[1]


class RemoteCluster:
    def __init__(self, harness, cluster):
        self.harness, self.cluster, self.namespace = harness, cluster, harness.namespace
        self.name = f"remote-{harness.namespace}"

    async def __aenter__(self):
        exit_stack = self._exit_stack = AsyncExitStack()
        client = await KubeClient.connect(self.cluster.kubeconfig, agent="test")
        self.kube = await exit_stack.enter_async_context(client)
        self.proxy = await exit_stack.enter_async_context(KubernetesProxy(self.cluster, tls=True))
        await self.make_namespace()
        self.pod_history = await exit_stack.enter_async_context(
            observe(client, POD, self.namespace)
        )
        path = SERVICE_ACCOUNT.path(HOME, "poolkeeper", "token")
        self.token = (await client.request("POST", path, {"spec": {}}))["status"]["token"]
        self.kubeconfig = kubeconfig_for(self.proxy.url, self.cluster, {"token": self.token})
        await self.harness.create(SECRET, "remote", stringData={"kubeconfig": self.kubeconfig})
        spec = {"kubeconfigSecretRef": {"name": "remote"}, "allowedNamespaces": [self.namespace]}
        body = {"metadata": {"name": self.name}, "spec": spec}
        created = await self.harness.kube.create(WORKER_CLUSTER, None, body)
        exit_stack.push_async_callback(self._remove, created)
        return self

    async def __aexit__(self, *_):
        await self._exit_stack.aclose()

    async def _remove(self, created):
        await self.kube.request("DELETE", DEPLOYMENT.path(self.namespace))
        with suppress(KubeError):
            await self.harness.kube.delete(WORKER_CLUSTER, None, self.name, uid=uid(created))
            await self.edit({"metadata": {"finalizers": []}})

    async def make_namespace(self, name=None):
        name = name or self.namespace
        await self.kube.create(NAMESPACE, None, {"metadata": {"name": name}})
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole"}
        binding = {
            "metadata": {"name": "poolkeeper"},
            "roleRef": role | {"name": "poolkeeper-remote-workers"},
            "subjects": [{"kind": "ServiceAccount", "name": "poolkeeper", "namespace": HOME}],
        }
        await self.kube.create(ROLE_BINDING, name, binding)
        await eventually(lambda: self.kube.get(SERVICE_ACCOUNT, name, "default"))

    def placement(self, *, local=None, remote=1, **settings):
        weights = {"local": local, self.name: remote}
        clusters = [{"name": name, "weight": w} for name, w in weights.items() if w is not None]
        return {"clusters": clusters, **settings}

    async def get(self):
        return await self.harness.kube.get(WORKER_CLUSTER, None, self.name)

    async def edit(self, patch):
        await self.harness.kube.patch(WORKER_CLUSTER, None, self.name, patch)

    async def use(self, kubeconfig):
        patch = {"stringData": {"kubeconfig": kubeconfig}}
        await self.harness.kube.patch(SECRET, self.namespace, "remote", patch)

    async def has_reason(self, reason):
        async def check():
            conditions = (await self.get()).get("status", {}).get("conditions", [])
            ready = next((c for c in conditions if c["type"] == "Ready"), {})
            assert ready.get("reason") == reason, conditions
            return ready

        return (await eventually(check))["message"]

    async def owned(self, pool, kind):
        return await self.kube.items(kind, self.namespace, keys.selector(pool.ref.labels()))

    async def count(self, pool, kind, n):
        async def check():
            found = await self.owned(pool, kind)
            assert len(found) == n, (names(found), await pool.get())
            return [found]

        return (await eventually(check))[0]

    async def has_nothing_of(self, pool):
        left = [await self.owned(pool, kind) for kind in (POD, DEPLOYMENT, CONFIG_MAP)]
        found = await self.get()
        return left == [[], [], []] and not (found and found["metadata"].get("finalizers"))

    async def row(self, pool, check=bool):
        """Wait until the pool's entry for this cluster passes `check`, and return it."""

        async def find():
            status = await pool.status()
            row = next((r for r in status.get("clusters", ()) if r["name"] == self.name), {})
            assert check(row), status
            return [row]

        return (await eventually(find))[0]
