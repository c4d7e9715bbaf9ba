"""What a client needs in order to use a sandbox."""

import os
import shlex
from dataclasses import dataclass, field

from poolkeeper.sandbox.loopback import HOST
from poolkeeper.sandbox.servers.temporal import NAMESPACE

_PROXY_SETTINGS = ("http_proxy", "https_proxy", "all_proxy", "grpc_proxy")


@dataclass(frozen=True)
class Access:
    kubeconfigs: dict[str, str]  # By cluster, starting with "local".
    kubectl_cache: str
    temporal_address: str
    temporal_ui: str
    valkey_url: str  # Empty if Valkey is not started.
    valkey_password: str = field(repr=False)
    bin: str

    def env(self) -> dict[str, str]:
        """The variables to add to this process's environment."""
        path = os.environ.get("PATH", os.defpath).split(os.pathsep)
        passwords = dict.fromkeys(("VALKEY_PASSWORD", "VALKEYCLI_AUTH"), self.valkey_password)
        return {
            "KUBECONFIG": next(iter(self.kubeconfigs.values())),
            "KUBECACHEDIR": self.kubectl_cache,
            "TEMPORAL_ADDRESS": self.temporal_address,
            "TEMPORAL_NAMESPACE": NAMESPACE,
            "POOLKEEPER_TEMPORAL_UI_URL": self.temporal_ui,
            **({"VALKEY_URL": self.valkey_url, **passwords} if self.valkey_url else {}),
            "PATH": os.pathsep.join(dict.fromkeys([self.bin, *path])),
            **_proxy_exemptions(),
        }

    def exports(self) -> str:
        """The variables of `env`, as shell commands."""
        return "\n".join(f"export {k}={shlex.quote(value)}" for k, value in self.env().items())


def _proxy_exemptions() -> dict[str, str]:
    if not any(value for name, value in os.environ.items() if name.lower() in _PROXY_SETTINGS):
        return {}
    # Programs differ on which spelling they read.
    names = ("NO_PROXY", "no_proxy")
    exempt = [host for name in names for host in os.environ.get(name, "").split(",") if host]
    hosts = "*" if "*" in exempt else ",".join(dict.fromkeys([*exempt, HOST, "localhost"]))
    return dict.fromkeys(names, hosts)
