"""A sample of `make faults`, and of the planted bugs by which the rig itself is tested."""

import pytest

from faults.plans import Plan
from faults.rig import Rig
from faults.runner import PlanRunner

pytestmark = pytest.mark.extended

SAMPLE = [
    "drain/kill-after/patch-workers-draining.1",
    "drain/late/scale-deployments-crew-v1-to-1.1",
]
PLANTED = ["bug/ip-check-before-deletion-check", "bug/delete-without-its-uid"]


async def test_the_promises_hold_under_a_sample_of_faults_and_planted_bugs_are_caught(
    stack, tmp_path
):
    """The plans mostly wait, so one test runs them concurrently."""
    plans = [Plan.named(name) for name in (*SAMPLE, *PLANTED)]
    async with Rig(stack, tmp_path) as rig:
        runner = PlanRunner(rig, at_once=len(plans))
        assert await runner.run_references(["drain"], runs=1) == []
        outcomes = await runner.run(plans)

    for plan, outcome in zip(plans, outcomes, strict=True):
        assert plan.passed(outcome), outcome
