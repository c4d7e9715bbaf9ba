"""Annotations and paths that the node shares with the sandbox and the tests."""

from pathlib import Path

from poolkeeper.api.kinds import GROUP, Kind

# Pod annotations with which a test controls the node.
READY = f"sandbox.{GROUP}/ready"
IGNORE = f"sandbox.{GROUP}/ignore"

SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")


def ready_file(pid: int) -> str:
    """The file by which a node's process says that it is registered and watching."""
    return f".node-{pid}"


def pod_folder(cluster_folder: Path, namespace: str, pod: str) -> Path:
    return cluster_folder / "pods" / namespace / pod


def container_log(cluster_folder: Path, namespace: str, pod: str, container: str) -> Path:
    return pod_folder(cluster_folder, namespace, pod) / f"{container}.log"
