"""What `remove-finalizers` must not take for idle."""

from poolkeeper.api import keys
from poolkeeper.api.names import PoolRef
from poolkeeper.cli.cleanup.consequences import work_at_risk
from poolkeeper.cli.cleanup.leftovers import Leftovers

POD = {
    "metadata": {
        **dict.fromkeys(("name", "generateName", "uid", "resourceVersion"), "here"),
        "namespace": "team",
        "creationTimestamp": "2030-01-01T00:00:00Z",
        "annotations": {keys.RENDERED_AS: "Pod/here"},
    },
    "spec": {"nodeName": "node", "containers": [{"name": "worker"}]},
    "status": {"phase": "Running"},
}


def risks(pods=(), workers=(), clusters=()):
    ref = PoolRef("test", "team", "crew")
    with_finalizer = [{"metadata": {"name": name}} for name in clusters]
    return work_at_risk(Leftovers(ref, None, None, [], pods, workers, [], clusters=with_finalizer))


def worker(name, cluster, *claims):
    spec = {"podName": name, "cluster": cluster, "claims": claims, "state": "Active"}
    return {"metadata": {"name": name}, "spec": spec}


def test_a_running_pod_is_idle_only_if_its_worker_says_so():
    assert risks([POD], [worker("here", "local")]) == {}
    assert "may be busy" in risks([POD])["here"]


def test_work_in_another_cluster_counts_too():
    workers = [worker("idle", "east"), worker("busy", "east", "job")]
    assert list(risks(workers=workers, clusters=["east", "west"])) == [
        "busy in cluster east",
        "any pod in cluster west",
    ]
