"""The limits in docs/reference/limits.md that the API server keeps."""

import pytest

from poolkeeper.activities.clusters.errors import KubeError
from support.pools import Pool, entry, template


def sizes(over):
    clusters = [{"name": f"c{n}", "weight": 1000} for n in range(20 + over)]
    steps = [{"percent": 1}] * (20 + over)
    return {
        "spec.replicas": {"replicas": 100_000 + over},
        "spec.autoscale.max": {"autoscale": {"max": 100_000 + over}},
        "spec.capacity": {"capacity": 256 + over},
        "spec.resources": {"resources": [entry(f"r{n}") for n in range(64 + over)]},
        "spec.placement.clusters": {"placement": {"clusters": clusters}},
        "spec.rollout.steps": {"rollout": {"strategy": "Progressive", "steps": steps}},
    }


async def test_the_largest_spec_is_accepted_and_one_more_of_anything_is_refused(harness):
    largest = {key: value for part in sizes(0).values() for key, value in part.items()}
    await Pool(harness, "largest").create(**largest)
    for field, spec in sizes(1).items():
        with pytest.raises(KubeError, match=field):
            await Pool(harness, "larger").create(**spec)
    with pytest.raises(KubeError, match="too large"):
        await Pool(harness, "larger").create(template=template(args=["x" * 1536 * 1024]))
