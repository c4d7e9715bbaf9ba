"""The promises of docs/reference/promises.md, each stated once over plain facts.

A caller observes a system, real or modelled, and reports each fact to a `PromiseChecker`. A worker
has the ID of its pod, and any ID will do as long as one caller uses one kind throughout.
"""

NO_GHOSTS = "No ghosts"
NO_KILLED_WORK = "No killed work"
NO_MISSING_PIECES = "No missing pieces"
NO_SECOND_LIFE = "No second life"
NO_LEAKS = "No leaks"
ONLY_ITS_OWN = "Only its own"
QUIET_AT_REST = "Quiet at rest"
# All seven depend on this: the operator stays up, and reaches the state that the spec asks for.
CONVERGES = "Converges"
# Scale-downs, rollouts, cordons and requested drains together stay within maxUnavailable.
AVAILABLE = "Available"


class PromiseChecker:
    def __init__(self, on_violation=lambda: None):
        self.violations = []
        """Pairs of a promise and a description."""
        self.excused = set()
        """The pods that may be deleted during a job: by the test, or after a drain timeout."""
        self.busy = set()
        self._on_violation = on_violation
        self._used, self._registered = set(), set()
        self._pods_by_name, self._foreign_objects = {}, {}

    def require(self, holds, promise, description):
        if not holds and (promise, description) not in self.violations:
            self.violations.append((promise, description))
            self._on_violation()

    def violate(self, promise, description):
        self.require(False, promise, description)

    def job_started(self, pod, *, one_shot=False):
        self.require(pod not in self._used, NO_SECOND_LIFE, "a one-shot worker took a second job")
        self.busy.add(pod)
        if one_shot:
            self._used.add(pod)

    def job_ended(self, pod):
        self.busy.discard(pod)

    def use_cannot_be_recorded(self, pod):
        self._used.discard(pod)

    def pod_created(self, pod, name):
        first = self._pods_by_name.setdefault(name, pod)
        is_reused = first != pod and first in self._used
        self.require(not is_reused, NO_SECOND_LIFE, "a used pod's name was given to another pod")

    def pod_deleted(self, pod):
        """Report the start of the deletion, and not its end."""
        is_killed = pod in self.busy and pod not in self.excused
        self.require(not is_killed, NO_KILLED_WORK, f"pod {pod} was deleted during its job")

    def deleted_pod_has_worker(self, pod, state):
        is_active = state == "Active" and pod not in self.excused
        self.require(not is_active, NO_KILLED_WORK, f"pod {pod} was deleted while Active")

    def worker_registered(self, pod):
        is_reused = pod in self._registered and pod in self._used
        self.require(not is_reused, NO_SECOND_LIFE, "a used identity was registered again")
        self._registered.add(pod)

    def worker_deregistered(self, *, pod_is_running):
        self.require(not pod_is_running, ONLY_ITS_OWN, "a running pod's worker was deregistered")

    def delete_requested(self, target, options):
        """`options` are the request's DeleteOptions."""
        uid = (options.get("preconditions") or {}).get("uid")
        self.require(uid, ONLY_ITS_OWN, f"the deletion of {target} names no UID")
        policy = options.get("propagationPolicy")
        self.require(policy, NO_LEAKS, f"the deletion of {target} names no propagation policy")

    def foreign_object_seen(self, key, content, *, deleted):
        """Report each state of an object that the operator did not create."""
        is_intact = not deleted and self._foreign_objects.setdefault(key, content) == content
        self.require(is_intact, ONLY_ITS_OWN, f"the foreign {key} was changed or deleted")

    def remote_cluster_written(self, *, recorded):
        self.require(recorded, NO_LEAKS, "a remote cluster was written to before that was recorded")

    def pool_removed(self, *, kinds_left, workers_left):
        """Report what remains when the pool's finalizer has been removed."""
        for kind in kinds_left:
            self.violate(NO_LEAKS, f"the pool was removed before its {kind}")
        self.require(not workers_left, NO_GHOSTS, "the pool was removed before its workers")

    def operator_logged(self, text, source):
        self.require("Traceback" not in text, CONVERGES, f"there is a traceback in {source}")
