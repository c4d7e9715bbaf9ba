"""Each worker system's profile, and that the planner's code names no system."""

import re
from pathlib import Path

import pytest

import poolkeeper.plan
from poolkeeper.api.systems import BUILT_IN, SYSTEMS
from support.model import Model


@pytest.mark.parametrize(
    ("registry", "lifecycle", "expected"),
    [
        ("", "Service", "DEPLOYMENT REPLICAS RECORDS CLAIMS"),
        ("redis", "OneShot", "BARE_PODS REPLICAS RECORDS CLAIMS"),
        ("github", "OneShot", "BARE_PODS REPLICAS RUNNERS RUNNER_DELETION"),
        ("temporal", "Service", "ROUTED_DEPLOYMENT TRAFFIC POLLING REPORTS"),
    ],
)
def test_a_profile_follows_from_the_spec_and_the_registry(registry, lifecycle, expected):
    profile = Model(registry=registry, lifecycle=lifecycle).settle().pool.profile
    traits = profile.workload, profile.rollout_by, profile.registration, profile.busy_detection
    assert " ".join(trait.name for trait in traits) == expected


def test_the_planner_neither_imports_a_system_nor_compares_with_its_name():
    names = "|".join(SYSTEMS.keys() - {BUILT_IN})
    pattern = re.compile(rf'systems\.({names})\b|(==|!=|in \()\s*"({names})"')
    files = Path(poolkeeper.plan.__file__).parent.rglob("*.py")
    assert [path.name for path in files if pattern.search(path.read_text())] == []
