"""The pods in which a runner's container hooks run its job.

The hooks give them no owner, and delete them only if the runner lives to the end of the job.
"""

from collections import defaultdict

from poolkeeper.plan.result import Decisions
from poolkeeper.plan.steps import AdoptJobPods
from poolkeeper.plan.view import JobPod, Pool, Unknown, View


def adopt_job_pods(view: View, pool: Pool) -> Decisions:
    """A job pod exists only during its job, so it is protected whatever the registry says."""
    protect = pool.profile.protects_busy
    for name, cluster in sorted(view.clusters.items()):
        if isinstance(cluster.job_pods, Unknown) or isinstance(cluster.pods, Unknown):
            continue
        by_runner: dict[str, list[JobPod]] = defaultdict(list)
        for job in cluster.job_pods.values():
            by_runner[job.runner_pod].append(job)
        for runner in sorted(by_runner.keys() & cluster.pods.keys()):
            pod, jobs = cluster.pods[runner], by_runner[runner]
            is_done = all(pod.uid in job.owners and (job.protected or not protect) for job in jobs)
            if pod.alive and pod.one_shot.creates_job_pods and not is_done:
                yield AdoptJobPods(name, pod, protect)
