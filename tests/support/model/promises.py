"""The promises, judged by what is true in the model and not by what the planner believes."""

from poolkeeper.api.kinds import CONFIG_MAP
from poolkeeper.api.model import parse_duration
from poolkeeper.api.names import LOCAL
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan import steps
from support.model.world import REF, Model


class WatchedModel(Model):
    """Checks each step before it is carried out."""

    def __init__(self, **options):
        super().__init__(**options)
        self.excused = set()
        """Pods whose jobs the operator may end, or cannot know of."""
        self.given_up = set()
        """The clusters and registries that were abandoned, or where pods were orphaned."""
        self.enrolled = set()

    def do(self, step):
        self._only_its_own(step)
        self._no_ghosts(step)
        self._no_killed_work(step)
        self._no_second_life(step)
        self._no_leaks(step)
        super().do(step)

    def check(self):
        assert not set(self.killed) - self.excused, "no killed work"

    @property
    def leaves_pods_running(self):
        anchor = self.objects[CONFIG_MAP].get(REF.parent)
        return bool(anchor and anchor.orphaned)

    def holds(self):
        return {f for named in self.extras.values() for o in named.values() for f in o.finalizers}

    def _only_its_own(self, step):
        if isinstance(step, steps.ClusterStep) and not isinstance(step, steps.RunnerStep):
            assert self.clusters[step.cluster].reachable, "it acts in a cluster that it cannot see"

    def _no_ghosts(self, step):
        if not isinstance(step, steps.Register):
            return
        record = self.records.get(step.worker)
        assert not (record and record.state.retired), "a retired worker stays so"
        if step.info.state is WorkerState.ACTIVE:
            pod = self.pod(step.worker)
            assert pod.alive and pod.ready and not pod.drain_started, "no ghosts"

    def _no_killed_work(self, step):
        if isinstance(step, steps.Release | steps.DeletePod) and step.forced:
            started = min(step.pod.drain_started, self.pool.deleted_at or self.now)
            assert started + parse_duration(self.pool.spec.drain.timeout) <= self.now, (
                "no killed work"
            )
            self.excused.add(step.pod.name)
        if isinstance(step, steps.Abandon):
            self.given_up.add(step.target)
            kind, _, name = step.target.partition("/")
            self.excused.update(self.clusters[name].pods if kind == "cluster" else self.alive())

    def _no_second_life(self, step):
        if isinstance(step, steps.RegisterRunner):
            assert step.pod.uid not in self.enrolled, "no second life"
            self.enrolled.add(step.pod.uid)
        # Nothing can record the use of a pod that is left running out of sight.
        name = step.record.name if isinstance(step, steps.Deregister) else None
        if name in self.alive() and (not self.home(name).reachable or "pods" in self.unknown):
            del self.registry.jobs_taken[name]

    def _no_leaks(self, step):
        if isinstance(step, steps.SetFinalizer) and self.leaves_pods_running and not step.held:
            self.given_up.add(f"cluster/{step.target.name}")
        if isinstance(step, steps.Apply | steps.CreatePod) and step.cluster != LOCAL:
            assert self.extras["worker_clusters"][step.cluster].finalizers, "recorded first"
        if isinstance(step, steps.Register | steps.RegisterRunner) and self.registry.name:
            assert self.extras["registries"][self.registry.name].finalizers, "recorded first"
        if not isinstance(step, steps.RemoveFinalizer):
            return
        stays_home = self.pool.spec.weights.keys() == {LOCAL}
        if "worker_clusters" in self.unknown and (stays_home or self.leaves_pods_running):
            return  # A hold that it cannot see outlives it, and is cleaned up afterwards.
        assert not self.holds(), "no leaks"
        abandoned = f"registry/{self.registry.name}" in self.given_up
        assert abandoned or not self.registry.registered, "no ghosts"
        for name, cluster in self.clusters.items():
            spared = self.leaves_pods_running or f"cluster/{name}" in self.given_up
            assert spared or not cluster.everything(), "no leaks"
