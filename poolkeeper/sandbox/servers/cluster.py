"""One cluster: a real control plane, and a simulated node."""

import json
import platform
import secrets
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from poolkeeper.api.kinds import CONFIG_MAP, CRD, Json
from poolkeeper.sandbox.errors import SandboxError
from poolkeeper.sandbox.loopback import HOST, https_status
from poolkeeper.sandbox.node.names import SERVICE_ACCOUNT, ready_file
from poolkeeper.sandbox.processes.launcher import Launcher, bare_environment, python_module
from poolkeeper.sandbox.processes.service import START_SECONDS, Service
from poolkeeper.sandbox.servers import flags
from poolkeeper.sandbox.servers.kubeconfig import Endpoint

# An object whose owner never existed. The garbage collector is the last controller to start, so the
# deletion of this object shows that all controllers are running.
_ORPHAN: Json = {
    "metadata": {
        "name": "sandbox-orphan",
        "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "0"}],
    }
}


class Cluster:
    def __init__(self, name: str, directory: Path, bin: Path, port: int, launcher: Launcher):
        self.name = name
        self.directory = directory
        self.server = f"https://{HOST}:{port}"
        self.ca_file = directory / flags.CERTIFICATE
        self._bin = bin
        self._port = port
        self._launcher = launcher

        directory.mkdir()
        self.token = self._add_user("admin", "system:masters")
        self.kubeconfig = self._write_kubeconfig("kubeconfig", self.token)
        self.etcd = self._etcd()
        self.api_server = self._program(
            "kube-apiserver", flags.api_server(port), lambda: self._status("/readyz") == 200
        )
        self.controller_manager = self._controller_manager()
        self.scheduler = self._program(
            "kube-scheduler", flags.component(self._component_kubeconfig("scheduler"))
        )
        self.node = self._node()

    def start(self, manifests: Sequence[Json]) -> None:
        self.etcd.start()
        self.api_server.start()
        self.scheduler.launch()
        self.node.launch()
        # The garbage collector looks for new kinds only every 30 seconds, so they come first.
        self.apply(manifests)
        self.controller_manager.start()
        self.node.wait_for(self.node.checks)

    def apply(self, manifests: Sequence[Json]) -> None:
        """Apply any CRDs, wait until they are established, and then apply the rest."""
        crds = [manifest for manifest in manifests if manifest.get("kind") == CRD.name]
        rest = [manifest for manifest in manifests if manifest.get("kind") != CRD.name]
        self._apply(crds)
        self.api_server.wait_for([partial(self._serves, crd) for crd in crds])
        self._apply(rest)

    def _etcd(self) -> Service:
        etcd = self._program("etcd", flags.ETCD, (self.directory / flags.ETCD_SOCKET).exists)
        if platform.machine() in ("arm64", "aarch64"):
            etcd.env = {**etcd.env, "ETCD_UNSUPPORTED_ARCH": "arm64"}
        return etcd

    def _controller_manager(self) -> Service:
        orphan = CONFIG_MAP.path("kube-system", _ORPHAN["metadata"]["name"])
        return self._program(
            "kube-controller-manager",
            flags.controller_manager(self._component_kubeconfig("controller-manager")),
            lambda: self._status(CONFIG_MAP.path("kube-system"), _ORPHAN) in (201, 409),
            lambda: self._status(orphan) == 404,
            lambda: self._status(SERVICE_ACCOUNT.path("default", "default")) == 200,
        )

    def _node(self) -> Service:
        return Service(
            f"the node of {self.name}",
            self._launcher,
            python_module("poolkeeper.sandbox.node", self.name, self.kubeconfig, self.ca_file),
            self.directory / "node.log",
            bare_environment("PYTHONPATH", "PYTHONUSERBASE", "HOME"),
            self.directory,
            [lambda: (self.directory / ready_file(self.node.pid)).exists()],
        )

    def _program(self, name: str, arguments: list[str], *checks: Callable[[], bool]) -> Service:
        argv = [str(self._bin / name), *arguments]
        log = self.directory / f"{name}.log"
        return Service(name, self._launcher, argv, log, cwd=self.directory, checks=checks)

    def _component_kubeconfig(self, component: str) -> Path:
        """A kubeconfig for the user to whom Kubernetes gives that component's rights."""
        token = self._add_user(f"system:kube-{component}")
        return self._write_kubeconfig(f"kube-{component}.kubeconfig", token)

    def _add_user(self, user: str, *groups: str) -> str:
        token = secrets.token_hex(24)
        with (self.directory / flags.TOKENS).open("a") as tokens:
            print(token, user, user, *groups, sep=",", file=tokens)
        return token

    def _write_kubeconfig(self, file: str, token: str) -> Path:
        endpoint = Endpoint(self.name, self.server, self.ca_file)
        return endpoint.write_kubeconfig(self.directory / file, token)

    def _status(self, path: str, body: Json | None = None) -> int:
        return https_status(self._port, path, self.ca_file, self.token, body)

    def _serves(self, crd: Json) -> bool:
        spec = crd["spec"]
        versions = [version["name"] for version in spec["versions"] if version["served"]]
        paths = (f"/apis/{spec['group']}/{name}/{spec['names']['plural']}" for name in versions)
        return all(self._status(path) == 200 for path in paths)

    def _apply(self, objects: list[Json]) -> None:
        if not objects:
            return
        timeout = f"--request-timeout={START_SECONDS}s"
        result = subprocess.run(
            [self._bin / "kubectl", "apply", "--server-side", "--filename=-", timeout],
            input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}),
            env={"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.directory)},
            capture_output=True,
            text=True,
        )
        if result.returncode != 0:
            cause = f"{self.name} refused a manifest: {result.stderr}"
            raise SandboxError(cause, self.api_server.log)
