"""The sandbox as the end-to-end tests and the fault rig start it."""

from poolkeeper.api import manifests
from poolkeeper.sandbox.stack import Sandbox

_TEMPORAL_CONFIG = {
    # A Worker Deployment cannot be read for this long after each change. The sandbox checks
    # drainage so often that a few draining versions would leave no gap.
    "history.workflowIdReuseMinimalInterval": "0s",
    # Every test has task queues of its own, and each partition and metric series costs CPU.
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    "metrics.breakdownByTaskQueue": False,
    "metrics.breakdownByPartition": False,
    "metrics.breakdownByBuildID": False,
    "matching.maxDeployments": 10_000,
}


def start_sandbox(directory, temporal_config):
    return Sandbox.start(
        directory,
        temporal_config=_TEMPORAL_CONFIG | temporal_config,
        manifests=manifests.crds() + manifests.guard(),
    )
