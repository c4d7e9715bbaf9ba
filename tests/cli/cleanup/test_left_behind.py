"""What `remove-finalizers` says that it leaves behind."""

import pytest

from poolkeeper.api.names import PoolRef
from poolkeeper.cli.cleanup.consequences import left_behind
from poolkeeper.cli.cleanup.leftovers import Leftovers

REF = PoolRef("test", "team", "crew")
SECRET = {"secretRef": {"name": "key"}}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"temporal": {"address": "host:7233"}}, "Worker Deployment of the pool at host:7233,"),
        ({"temporal": {"address": "host:7233", **SECRET}}, "of the pool at host:7233,"),
        ({"redis": {"url": "redis://host"}}, "its workers' records at redis://host;"),
        ({"newer": SECRET}, "WorkerRegistry jobs, which this release cannot parse"),
    ],
)
def test_a_registry_is_described_without_the_pools_status(spec, expected):
    registry = {"metadata": {"name": "jobs", "uid": "1", "resourceVersion": "1"}, "spec": spec}
    leftovers = Leftovers(REF, None, None, [], [], [], [registry], clusters=[])
    (line,) = left_behind(leftovers, keep_pods=False)
    assert expected in line


def test_clusters_that_the_user_may_not_list_are_mentioned():
    leftovers = Leftovers(REF, None, None, [], [], [], [], clusters=None)
    (line,) = left_behind(leftovers, keep_pods=False)
    assert "WorkerClusters, which you may not list" in line
