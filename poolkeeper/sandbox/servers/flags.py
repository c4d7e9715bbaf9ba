"""The flags of each control plane program. Paths are relative to the cluster's folder."""

from pathlib import Path

from poolkeeper.sandbox.loopback import HOST

# The API server creates the certificate and its key as it starts.
CERTIFICATE = "certs/apiserver.crt"
_KEY = "certs/apiserver.key"
TOKENS = "tokens.csv"

# etcd has no credentials, so it listens on sockets in the private folder. etcd requires socket
# names that look like host:port.
ETCD_SOCKET = "etcd.sock:0"
_ETCD_CLIENTS = f"unix://{ETCD_SOCKET}"
_ETCD_PEERS = "unix://etcd-peers.sock:0"

# Without node-lifecycle the node needs no heartbeat, so no pause or restart can evict its pods.
# Nor is there anything here for the controllers of volumes, endpoints or certificates to do.
_CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "garbage-collector",
    "horizontal-pod-autoscaler",
    "job",
    "namespace",
    "pod-garbage-collector",
    "replicaset",
    "resourcequota",
    "root-ca-certificate-publisher",
    "serviceaccount",
    "statefulset",
    "ttl-after-finished",
    "validatingadmissionpolicy-status",
)

ETCD = [
    "--data-dir=etcd",
    f"--listen-client-urls={_ETCD_CLIENTS}",
    f"--advertise-client-urls={_ETCD_CLIENTS}",
    f"--listen-peer-urls={_ETCD_PEERS}",
    f"--initial-advertise-peer-urls={_ETCD_PEERS}",
    f"--initial-cluster=default={_ETCD_PEERS}",
    "--enable-grpc-gateway=false",
    "--unsafe-no-fsync",
    "--logger=zap",
    "--log-level=warn",
]


def api_server(port: int) -> list[str]:
    return [
        f"--etcd-servers={_ETCD_CLIENTS}",
        f"--bind-address={HOST}",
        f"--advertise-address={HOST}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--cert-dir=certs",
        f"--token-auth-file={TOKENS}",
        "--authorization-mode=RBAC",
        "--allow-privileged=true",  # As most clusters do. The node ignores it.
        "--service-account-issuer=https://kubernetes.default.svc",
        # The serving key also signs tokens, so the sandbox generates no key of its own.
        f"--service-account-key-file={_KEY}",
        f"--service-account-signing-key-file={_KEY}",
        # This plugin taints a new node, and only node-lifecycle would remove the taint.
        "--disable-admission-plugins=TaintNodesByCondition",
        # As on OpenShift, so that the operator's rights are tested against it.
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        # This etcd cannot report a watch's progress.
        "--feature-gates=WatchList=false",
        # Otherwise open watches delay a shutdown for a minute.
        "--shutdown-watch-termination-grace-period=1s",
        "--shutdown-send-retry-after",
    ]


def controller_manager(kubeconfig: Path) -> list[str]:
    return [
        *component(kubeconfig),
        f"--controllers={','.join(f'{name}-controller' for name in _CONTROLLERS)}",
        "--use-service-account-credentials",
        f"--root-ca-file={CERTIFICATE}",
        "--horizontal-pod-autoscaler-sync-period=2s",
        "--feature-gates=WatchListClient=false",
    ]


def component(kubeconfig: Path) -> list[str]:
    """The flags that the scheduler and the controller manager share."""
    return [
        f"--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=1000",
        "--kube-api-burst=2000",
    ]
