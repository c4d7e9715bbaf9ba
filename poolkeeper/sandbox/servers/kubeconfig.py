"""Kubeconfig files, in JSON so that a pod can read its own with no YAML parser."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Endpoint:
    """A cluster's address and certificate authority."""

    name: str
    server: str
    ca_file: Path

    def write_kubeconfig(self, path: Path, token: str, namespace: str = "default") -> Path:
        cluster = {"server": self.server, "certificate-authority": str(self.ca_file)}
        context = {"cluster": self.name, "user": self.name, "namespace": namespace}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self.name,
            "clusters": [{"name": self.name, "cluster": cluster}],
            "users": [{"name": self.name, "user": {"token": token}}],
            "contexts": [{"name": self.name, "context": context}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(kubeconfig, indent=2))
        return path
