"""The pods that a runner's container hooks create."""

from dataclasses import replace

import pytest

from poolkeeper.api.names import LOCAL
from poolkeeper.plan.planner import plan
from poolkeeper.plan.steps import AdoptJobPods
from poolkeeper.plan.view import JobPod
from support.model import Model


@pytest.mark.parametrize("reachable", [True, False])
@pytest.mark.parametrize(
    ("has_hooks", "protects", "job", "expected"),
    [
        (True, True, "new", [True]),
        (True, True, "owned", [True]),
        (True, True, "owned protected", []),
        (True, False, "new", [False]),
        (True, False, "owned", []),
        (True, True, "foreign", []),
        (False, True, "new", []),
    ],
)
def test_only_the_job_pods_of_our_runners_are_adopted(
    has_hooks, protects, job, expected, reachable
):
    model = Model(registry="github", lifecycle="OneShot", drain={"protectBusy": protects}).settle()
    (name,) = model.alive()
    model.local.set_one_shot(name, creates_job_pods=has_hooks)
    model.registry.reachable = reachable
    found = JobPod(
        name="job",
        uid="job",
        runner_pod="another" if job == "foreign" else name,
        owners=frozenset([name] if "owned" in job else []),
        protected="protected" in job,
    )
    view = model.view()
    view = replace(view, clusters={LOCAL: replace(view.clusters[LOCAL], job_pods={"job": found})})
    assert [step.protect for step in plan(view, model.now).of(AdoptJobPods)] == expected
