"""The importer's work grows with the size of its input, and no faster."""

import sys
import time

import pytest

from poolkeeper.cli.importers.convert import convert
from poolkeeper.cli.importers.inputs import Options
from poolkeeper.cli.manifests.documents import Document

POD = {"containers": [{"name": "w", "image": "w", "env": [{"name": "A", "value": "plain text"}]}]}


def obj(api_version, kind, name, namespace, **body):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def deployment(*where):
    yield obj("apps/v1", "Deployment", *where, spec={"template": {"spec": POD}})
    target = {"scaleTargetRef": {"name": where[0]}}
    yield obj("autoscaling/v2", "HorizontalPodAutoscaler", *where, spec=target)
    yield obj("v1", "Secret", *where, stringData={"key": f"the password of {where}"})
    yield obj("v1", "ConfigMap", *where, data={"a": "b"})


def worker_deployment(*where):
    options = {"connectionRef": {"name": where[0]}, "temporalNamespace": "default"}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    for kind, spec in {
        "Connection": {"hostPort": "temporal:7233"},
        "WorkerDeployment": {"workerOptions": options, "template": {"spec": POD}},
        "WorkerResourceTemplate": {"workerDeploymentRef": {"name": where[0]}, "template": budget},
    }.items():
        yield obj("temporal.io/v1alpha1", kind, *where, spec=spec)


def runner_deployment(*where):
    for kind, spec in {
        "RunnerDeployment": {"template": {"spec": {"repository": "a/b"}}},
        "HorizontalRunnerAutoscaler": {"scaleTargetRef": {"name": where[0]}},
    }.items():
        yield obj("actions.summerwind.dev/v1alpha1", kind, *where, spec=spec)


def lines_run(objects):
    """Unlike a time, this does not depend on what else the machine is doing."""
    documents, lines, before = [Document(body, "file", {}) for body in objects], 0, sys.gettrace()

    def count(frame, event, _):
        nonlocal lines
        # Other code is not counted, because the garbage collector may run some at any time.
        is_ours = "importers" in frame.f_code.co_filename
        lines += is_ours
        return count if is_ours else None

    sys.settrace(count)
    try:
        manifests, _ = convert(documents, Options())
    finally:
        sys.settrace(before)
    assert manifests
    return lines


@pytest.mark.parametrize("group", [deployment, worker_deployment, runner_deployment])
@pytest.mark.parametrize("where", [lambda n: (f"a{n:03}", "b"), lambda n: ("a", f"b{n:03}")])
def test_each_further_object_costs_the_same(group, where):
    # The first run fills the caches.
    _, one, two, three = (
        lines_run(body for n in range(size) for body in group(*where(n))) for size in (1, 3, 6, 9)
    )
    assert three - two == pytest.approx(two - one, abs=5)


@pytest.mark.parametrize("unit", ["0123abcd", "://a:", "a:", "/", "a@", "-", "a."])
def test_a_long_value_is_read_at_once(run, unit):
    text = unit * (50_000 // len(unit))
    pod = {"containers": [{"name": "w", "env": [{"name": "A", "value": text}]}]}
    given = obj("apps/v1", "Deployment", "a", "b", spec={"template": {"spec": pod}})
    given["metadata"]["annotations"] = {text: "a"}
    started = time.process_time()
    assert run(given).pod == pod
    assert time.process_time() - started < 2
