"""The commands, on an API server whose CRDs admit objects that this release cannot parse."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api import keys, manifests
from poolkeeper.api.kinds import SECRET, WORKER_CLUSTER, WORKER_POOL, WORKER_REGISTRY
from poolkeeper.api.names import PoolRef
from poolkeeper.cli.main import app
from poolkeeper.sandbox.stack import Sandbox
from support.pools import template

pytestmark = pytest.mark.extended

CREW, DELETED = (PoolRef("test", "default", name) for name in ("crew", "deleted"))
NEWER = {"newer": {"secretRef": {"name": "jobs"}}}
POOL = {"registryRef": {"name": "jobs"}, "template": template()}
UNCHECKED = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def manifest(kind, name, *finalizers, **body):
    metadata = {"name": name, "finalizers": finalizers}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **body}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    crds = json.loads(json.dumps(manifests.crds()))
    for crd in crds:
        fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        if crd["spec"]["names"]["kind"] in (WORKER_REGISTRY.name, WORKER_CLUSTER.name):
            fields["spec"] = UNCHECKED
        elif crd["spec"]["names"]["kind"] == WORKER_POOL.name:
            fields["status"]["properties"]["registry"] = UNCHECKED
    with Sandbox.start(tmp_path_factory.mktemp("stack"), manifests=crds, valkey=False) as sandbox:
        yield sandbox


@pytest.fixture
def poolkeeper(stack):
    stack.clusters[0].apply(
        [
            manifest(SECRET, "jobs", DELETED.finalizer),
            manifest(WORKER_REGISTRY, "jobs", CREW.finalizer, DELETED.finalizer, spec=NEWER),
            manifest(WORKER_CLUSTER, "east", DELETED.cluster_finalizer, spec=NEWER),
            manifest(WORKER_POOL, "crew", keys.FINALIZER, spec=POOL),
        ]
    )

    def run(*arguments, code=0, stdin=None):
        result = CliRunner().invoke(app, arguments, stdin, stack.env(), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return run


def write_pool_status(stack, status):
    async def write():
        async with await KubeClient.connect(stack.clusters[0].kubeconfig) as kube:
            await kube.patch(WORKER_POOL, "default", "crew", {"status": status}, "status")

    asyncio.run(write())


def test_status_shows_a_pool_that_a_newer_operator_has_bound(stack, poolkeeper):
    write_pool_status(stack, {"registry": {"type": "newer"}})
    assert "crew" in poolkeeper("status", "-A")
    assert "default/crew" in poolkeeper("status", "crew")


def test_doctor_reports_each_object_and_runs_its_other_checks(poolkeeper):
    output = poolkeeper("doctor", "--service-account=default/default", code=1)
    assert "Registry default/jobs: this release cannot parse it" in output
    assert "Cluster east: this release cannot parse it" in output
    assert "Rights of default/default" in output


@pytest.mark.parametrize("in_file", [[], [manifest(WORKER_REGISTRY, "jobs", spec=NEWER)]])
def test_plan_reports_a_problem_only_for_the_pool_that_names_the_registry(poolkeeper, in_file):
    pools = [
        manifest(WORKER_POOL, "new", spec=POOL),
        manifest(WORKER_POOL, "other", spec={"template": template()}),
    ]
    output = poolkeeper("plan", "-f-", "-ojson", stdin=json.dumps(pools + in_file), code=1)
    problems = [pool["problems"] for pool in json.loads(output)["pools"]]
    assert problems == [["this release cannot parse WorkerRegistry jobs"], []]


@pytest.mark.parametrize(
    ("flag", "subject"),
    [("--registry=jobs", "WorkerRegistry jobs"), ("--cluster=east", "WorkerCluster east")],
)
def test_abandon_still_removes_a_deleted_pools_finalizer(poolkeeper, flag, subject):
    output = poolkeeper("abandon", flag, "--yes")
    assert f"cannot parse {subject}" in output and "Pool default/deleted will leave" in output
    assert "no pool can abandon" in poolkeeper("abandon", flag, "--yes", code=1)


def test_remove_finalizers_still_finds_every_finalizer(poolkeeper):
    output = poolkeeper("remove-finalizers", "deleted", "--kill-busy")
    for subject in ("Secret jobs", "WorkerRegistry jobs", "WorkerCluster east"):
        assert f"from {subject}" in output
    assert "WorkerRegistry jobs, which this release cannot parse" in output
    assert "nothing left of one" in poolkeeper("remove-finalizers", "deleted", code=1)
