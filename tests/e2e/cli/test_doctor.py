"""`poolkeeper doctor` and `remove-finalizers`, with no more than the chart's administrator role."""

import asyncio
import json
from functools import partial

import pytest

from poolkeeper.api import keys
from poolkeeper.api.kinds import (
    CONFIG_MAP,
    CONTROLLER_REVISION,
    CRD,
    DEPLOYMENT,
    POD,
    SECRET,
    WORKER,
    WORKER_CLUSTER,
    WORKER_POOL,
    WORKER_REGISTRY,
)
from poolkeeper.sandbox.node.names import SERVICE_ACCOUNT
from support.e2e.versioned import registry, versioned_pool
from support.external.pools import REGISTRY
from support.github import FakeGitHub
from support.pools import Pool, entry, names, uid
from support.proxy.kubernetes import KubernetesProxy
from support.waiting import eventually


@pytest.fixture
async def admin(harness):
    """Runs a command on the test's namespace."""
    await harness.create(SERVICE_ACCOUNT, "admin")
    bind = "--clusterrole=poolkeeper-admin", f"--serviceaccount={harness.namespace}:admin"
    await harness.kubectl("create", "clusterrolebinding", harness.namespace, *bind)
    user = {"token": (await harness.kubectl("create", "token", "admin")).strip()}
    kubeconfig = {"KUBECONFIG": str(harness.proxy.kubeconfig(harness.folder / "admin", user))}

    def run(*arguments, code=0, **env):
        return harness.poolkeeper(
            *arguments, "-n", harness.namespace, code=code, env=kubeconfig | env
        )

    run.user = user
    return run


@pytest.fixture
async def cluster(harness):
    spec = {"kubeconfigSecretRef": {"name": "absent"}, "allowedNamespaces": [harness.namespace]}
    body = {"metadata": {"name": harness.namespace}, "spec": spec}
    created = await harness.kube.create(WORKER_CLUSTER, None, body)
    yield created
    await harness.kube.patch(
        WORKER_CLUSTER, None, harness.namespace, {"metadata": {"finalizers": []}}
    )
    await harness.kube.delete(WORKER_CLUSTER, None, harness.namespace, uid=uid(created))


def failures(output):
    report = json.loads(output)
    failed = [row for row in report["findings"] if row["result"] == "failed"]
    assert not report["healthy"] and all(row["mend"] for row in failed)
    return {row["subject"]: row["message"] for row in failed}


@pytest.mark.parametrize("registry_type", ["redis"])
async def test_doctor_passes_a_healthy_installation_and_writes_nothing(harness, admin):
    await harness.settled_pool()
    await registry(harness)
    # The operator may still be writing through the harness's proxy.
    async with FakeGitHub() as github, KubernetesProxy(harness.cluster) as proxy:
        await harness.create(SECRET, "github", stringData=github.secret)
        spec = {"url": f"{github.origin}/{github.scope}", "secretRef": {"name": "github"}}
        await harness.create(WORKER_REGISTRY, "github", spec={"github": spec})
        env = {"KUBECONFIG": str(proxy.kubeconfig(harness.folder / "doctor", admin.user))}
        account = "--service-account=poolkeeper-system/poolkeeper"
        said = await admin("doctor", f"--installation={harness.installation}", account, **env)

    for line in (
        "CRDs: installed and up to date",
        "Admission guard: installed and up to date",
        "poolkeeper-system/poolkeeper: it has all that it needs",
        f"poolkeeper/{harness.installation}: the operator polls it",
        *(f"{type_} answers" for type_ in ("redis", "temporal", "github")),
        "1 pool not stuck",
    ):
        assert line in said
    assert proxy.calls and all(call.plural.endswith("reviews") for call in proxy.writes())


async def test_doctor_names_each_problem_and_no_credential(harness, admin, cluster, dead_port):
    here, dead = harness.namespace, f"127.0.0.1:{dead_port}"
    await harness.create(SECRET, "wrong", stringData={"password": "canary", "token": "canary"})
    wrong = {"secretRef": {"name": "wrong"}}
    for name, spec in {
        "refusing": {"redis": {"url": harness.stack.valkey_url, **wrong}},
        "dead": {"http": {"url": f"http://{dead}", **wrong}},
        "bare": {"redis": {"url": harness.stack.valkey_url, "secretRef": {"name": "absent"}}},
        "lost": {"temporal": {"address": harness.stack.temporal_address, "namespace": "absent"}},
    }.items():
        await harness.create(WORKER_REGISTRY, name, spec=spec)
    broken = await harness.pool(
        "broken", resources=[entry(body={"apiVersion": "v1", "kind": "Pod"})]
    )
    await broken.condition("Degraded", reason="KindNotAllowed")

    async def is_described():
        return "status" in await harness.kube.get(WORKER_CLUSTER, None, here)

    await eventually(is_described)
    await harness.operator.stop()
    await Pool(harness, "unseen").create()
    harness.proxy.fail(
        "get", CRD.plural, 404, when=lambda call: call.name == "workers.poolkeeper.dev"
    )
    harness.proxy.fail("get", "validatingadmissionpolicybindings", 404)
    doctor = partial(admin, "doctor", "--output=json", "--stuck-after=0s", code=1)

    crd, column = "workerclusters.poolkeeper.dev", "/spec/versions/0/additionalPrinterColumns/0"
    older = [
        {"op": "add", "path": column, "value": {"name": "A", "type": "date", "jsonPath": ".a"}}
    ]
    await harness.kube.patch(CRD, None, crd, older)
    try:
        flags = f"--service-account={here}/default", f"--installation={harness.installation}"
        first = await doctor(*flags, TEMPORAL_ADDRESS=dead, TEMPORAL_API_KEY="canary")
    finally:
        await harness.kube.patch(CRD, None, crd, [{"op": "remove", "path": column}])
    expected = {
        "CRD workers.poolkeeper.dev": "not installed",
        f"CRD {crd}": "differs",
        "Admission guard": "Binding is missing",
        f"Rights of {here}/default": f"cannot get/list/patch/watch secrets absent in {here}",
        "Temporal": "cannot reach Temporal",
        f"Registry {here}/refusing": "wants another password",
        f"Registry {here}/dead": "refused",
        f"Registry {here}/bare": "no Secret absent",
        f"Registry {here}/lost": "no namespace absent",
        f"Cluster {here}": "SecretNotFound",
        f"Pool {here}/broken": "KindNotAllowed",
        f"Pool {here}/unseen": "no operator has acted",
    }
    found = failures(first)
    assert found.keys() == expected.keys() and "canary" not in first
    assert {k: found[k] for k, cause in expected.items() if cause not in found[k]} == {}

    second = failures(await doctor("--installation=idle", "--no-connect"))
    assert "nothing polls it" in second["Task queue poolkeeper/idle"]
    assert [name for name in second if name.startswith("Registry")] == [f"Registry {here}/bare"]
    assert "no such file" in failures(await doctor(KUBECONFIG="absent"))["Kubernetes"]


async def test_remove_finalizers_spares_busy_work_until_it_is_done(harness, admin, dead_port):
    pool = await harness.settled_pool(replicas=2, resources=[entry()])
    busy, late = await pool.pods()
    await pool.claim(busy, job="job\x1b[2J")
    await harness.operator.stop()
    remove = partial(admin, "remove-finalizers", "crew", TEMPORAL_ADDRESS=f"127.0.0.1:{dead_port}")
    before = len(harness.proxy.writes())

    assert "is not being deleted" in await remove(code=1)
    await pool.delete()
    warning = f"{busy['metadata']['name']} is busy with job?[2J"
    assert warning in await remove(code=1)
    dry_run = await remove("--dry-run")
    assert warning in dry_run and f"Would delete ConfigMap {pool.ref.parent}" in dry_run
    assert harness.proxy.writes()[before:] == []

    # A claim that arrives after the command's first read still protects the pod.
    await pool.finish(busy)
    held = harness.proxy.hold("patch", WORKER.plural)
    removing = asyncio.create_task(remove(code=1))
    await eventually(lambda: held.fired)
    await pool.claim(late)
    held.lift()
    assert f"{late['metadata']['name']} is busy with job" in await removing

    assert "2 pods, 2 Draining Workers" in await remove("--keep-pods")
    await pool.deleted()
    assert names(await pool.pods()) == names([busy, late])
    assert (await harness.get(CONFIG_MAP, pool.ref.parent))["data"][keys.ORPHANED] == "true"

    await pool.finish(late)
    assert "Nothing is left behind" in await remove()
    for kind in (POD, WORKER, DEPLOYMENT, CONFIG_MAP, CONTROLLER_REVISION):
        await pool.count(kind, 0)
    assert "nothing left of one" in await remove(code=1)


@pytest.mark.parametrize("registry_type", ["redis"])
async def test_remove_finalizers_removes_the_pools_own_and_no_others(harness, admin, cluster):
    pool = await harness.settled_pool(lifecycle="OneShot")
    neighbour = await harness.settled_pool("neighbour")
    routed = await (await versioned_pool(harness, "routed")).ready()
    await harness.operator.stop()
    finalizers = [pool.ref.cluster_finalizer, neighbour.ref.cluster_finalizer]
    await harness.kube.patch(
        WORKER_CLUSTER, None, harness.namespace, {"metadata": {"finalizers": finalizers}}
    )
    theirs = [{"op": "add", "path": "/metadata/finalizers/-", "value": "example.com/theirs"}]
    await harness.patch(WORKER_POOL, await pool.get(), theirs)
    await pool.delete()
    await routed.delete("Orphan")

    assert "may be busy" in await admin("remove-finalizers", "crew", code=1)
    said = await admin("remove-finalizers", "crew", "--kill-busy")
    assert said.index("kills their work") < said.index("Delete ConfigMap")
    for left in ("records at redis://", "in cluster t-", "example.com/theirs"):
        assert left in said.partition("Left behind:")[2]
    await pool.count(POD, 0)
    assert (await pool.get())["metadata"]["finalizers"] == ["example.com/theirs"]
    for kind in (SECRET, WORKER_REGISTRY):
        assert (await harness.get(kind, REGISTRY))["metadata"]["finalizers"] == [
            neighbour.ref.finalizer
        ]
    kept = await harness.kube.get(WORKER_CLUSTER, None, harness.namespace)
    assert kept["metadata"]["finalizers"] == [neighbour.ref.cluster_finalizer]

    said = await admin("remove-finalizers", "routed")
    assert "so its pods stay" in said and f"Worker Deployment {routed.ref}" in said
    await routed.deleted()
    assert len(await routed.pods()) == len(await neighbour.pods()) == 1
