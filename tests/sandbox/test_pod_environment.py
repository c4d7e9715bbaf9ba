import json
import os
import socket
import sys
from pathlib import Path

import pytest

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import CONFIG_MAP, SECRET
from poolkeeper.sandbox.node import hostnames
from poolkeeper.sandbox.node.environment import expand

from .helpers import process_of, python, ready, shell, waiting

pytestmark = pytest.mark.extended

SHOW = "import json, os, time; print(json.dumps(dict(os.environ))); time.sleep(600)"
SHOW_IDENTITY = """
import json, os, socket, time
print(json.dumps([socket.gethostname(), os.environ["HOSTNAME"], os.getpid(), os.getuid()]))
time.sleep(600)
"""


def value_from(variable, source, **reference):
    return {"name": variable, "valueFrom": {source: reference}}


@pytest.mark.parametrize(
    ("text", "expanded"),
    [("$(A)-$(A)", "a-a"), ("$(B)", "$(B)"), ("$$(A)", "$(A)"), ("$A $(A", "$A $(A")],
)
def test_references_expand_as_in_kubernetes(text, expanded):
    assert expand(text, {"A": "a"}) == expanded


async def test_variables_come_from_every_source(pods, kube, namespace):
    await kube.create(SECRET, namespace, {"metadata": {"name": "s"}, "stringData": {"K": "hush"}})
    await kube.create(CONFIG_MAP, namespace, {"metadata": {"name": "c"}, "data": {"K": "plain"}})
    env = [
        value_from("UID", "fieldRef", fieldPath="metadata.uid"),
        value_from("IP", "fieldRef", fieldPath="status.podIP"),
        value_from("TEAM", "fieldRef", fieldPath="metadata.labels['a.test/team']"),
        value_from("SECRET", "secretKeyRef", name="s", key="K"),
        value_from("CONFIG", "configMapKeyRef", name="c", key="K"),
        value_from("ABSENT", "secretKeyRef", name="none", key="K", optional=True),
        {"name": "JOINED", "value": "$(K)/$(S_K)/$(TEAM)"},
    ]
    sources = [{"configMapRef": {"name": "c"}}, {"secretRef": {"name": "s"}, "prefix": "S_"}]
    labels = {"a.test/team": "blue"}
    await pods.create(python(SHOW, env=env, envFrom=sources), metadata={"labels": labels})
    pod = await pods.until(ready)
    seen = json.loads(await pods.output())
    assert (seen["UID"], seen["IP"]) == (pod["metadata"]["uid"], pod["status"]["podIP"])
    assert (seen["SECRET"], seen["CONFIG"], seen["JOINED"]) == ("hush", "plain", "plain/hush/blue")
    assert "ABSENT" not in seen


async def test_a_container_waits_for_its_secret(pods, kube, namespace):
    env = [value_from("WORD", "secretKeyRef", name="late", key="word")]
    await pods.create(shell("echo $(WORD); sleep 600", env=env))
    await pods.until(waiting("CreateContainerConfigError"))
    await kube.create(
        SECRET, namespace, {"metadata": {"name": "late"}, "stringData": {"word": "hi"}}
    )
    assert await pods.output() == "hi\n"


async def test_python_is_the_interpreter_that_runs_poolkeeper(pods):
    await pods.create(python("import sys; print(sys.prefix)"), restartPolicy="Never")
    assert await pods.output() == f"{sys.prefix}\n"


async def test_a_pod_has_the_rights_of_its_service_account(pods, namespace):
    await pods.create(python(SHOW))
    kubeconfig = Path(json.loads(await pods.output())["KUBECONFIG"])
    assert json.loads(kubeconfig.read_text())["contexts"][0]["context"]["namespace"] == namespace
    async with await KubeClient.connect(kubeconfig) as client:
        with pytest.raises(KubeError, match=f"system:serviceaccount:{namespace}:default.* cannot"):
            await client.items(SECRET, namespace)


async def test_a_pod_inherits_nothing_and_can_decline_its_token(pods):
    await pods.create(python(SHOW), automountServiceAccountToken=False)
    names = {
        name for name in json.loads(await pods.output()) if not name.startswith(("LC_", "LANG"))
    }
    assert names == {"PATH", "HOME", "HOSTNAME", "POOLKEEPER_SANDBOX_LINEAGE"}


@pytest.mark.skipif(not hostnames.supported(), reason="this system forbids UTS namespaces")
@pytest.mark.parametrize(
    ("name", "spec", "hostname"),
    [
        ("worker-1", {}, "worker-1"),
        ("worker-1", {"hostname": "chosen"}, "chosen"),
        (f"{'a' * 62}-tail", {}, "a" * 62),
        ("worker-1", {"hostNetwork": True, "hostname": "chosen"}, socket.gethostname()),
    ],
    ids=["name", "spec.hostname", "long name", "hostNetwork"],
)
async def test_a_pod_has_the_hostname_that_a_kubelet_gives(pods, name, spec, hostname):
    machine = socket.gethostname()
    await pods.create(python(SHOW_IDENTITY), name=name, **spec)
    process = process_of(await pods.until(ready, name))
    seen = json.loads(await pods.output(name=name))
    assert seen == [hostname, hostname, process.pid, os.getuid()]
    assert socket.gethostname() == machine


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is tried")
def test_hostnames_are_unsupported_where_the_system_refuses(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(socket, "sethostname", refuse)
    assert not hostnames.supported.__wrapped__()
