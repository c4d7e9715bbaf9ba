"""What ARC and its chart add to a runner's pod, written out, since Poolkeeper adds none of it."""

from collections.abc import Sequence

from poolkeeper.api.kinds import Json
from poolkeeper.api.systems.github import RUNNERS
from poolkeeper.cli.importers.fields import Field
from poolkeeper.cli.importers.manifests import manifest
from poolkeeper.cli.importers.pods import add, mount, named, set_env

IMAGE = "ghcr.io/actions/actions-runner:latest"
HOME = "/home/runner"
COMMAND = f"{HOME}/run.sh"
WORK = f"{HOME}/_work"

_SOCKET = "unix:///var/run/docker.sock"
_RBAC = "rbac.authorization.k8s.io"
_HOOK_RIGHTS = (
    ("", "pods", "get list create delete"),
    ("", "pods/exec", "get create"),
    ("", "pods/log", "get list watch"),
    ("", "secrets", "get list create delete"),
    ("batch", "jobs", "get list create delete"),
)


def runner_of(pod: Json) -> Json:
    """The container that gets the runner's configuration."""
    runner: Json = named(pod["containers"], "runner") or pod["containers"][0]
    return runner


def report_outdated_version(runner: Json) -> None:
    """Without this, a runner that GitHub rejects as too old exits with 0."""
    set_env(runner, **{RUNNERS.outdated_variable: "1"})


def add_docker(
    pod: Json, origin: Field, flags: Sequence[str] = (), own: Json | None = None
) -> None:
    """A Docker daemon as a native sidecar, which does not keep the pod alive after the job."""
    runner = runner_of(pod)
    daemon: Json = {
        "name": "dind",
        "image": "docker:dind",
        "args": ["dockerd", f"--host={_SOCKET}", "--group=$(DOCKER_GROUP_GID)", *flags],
        "securityContext": {"privileged": True},
        "startupProbe": {
            "exec": {"command": ["docker", "info"]},
            "periodSeconds": 5,
            "failureThreshold": 24,
        },
        **(own or {}),
        "restartPolicy": "Always",
    }
    set_env(daemon, DOCKER_GROUP_GID="123")
    set_env(runner, DOCKER_HOST=_SOCKET, RUNNER_WAIT_FOR_DOCKER_IN_SECONDS="120")
    for container in (runner, daemon):
        mount(container, "work", WORK)
        mount(container, "dind-sock", "/var/run")
    # Jobs in containers mount the runner's Node.js from the daemon's file system.
    mount(daemon, "dind-externals", f"{HOME}/externals")
    copier = {
        "name": "init-dind-externals",
        "image": runner["image"],
        "command": ["cp", "-r", f"{HOME}/externals/.", f"{HOME}/tmpDir/"],
    }
    mount(copier, "dind-externals", f"{HOME}/tmpDir")
    pod["initContainers"] = [
        *(new for new in (copier, daemon) if not named(pod.get("initContainers"), new["name"])),
        *pod.get("initContainers", ()),
    ]
    volumes = ("work", "dind-sock", "dind-externals")
    add(pod, "volumes", *({"name": name, "emptyDir": {}} for name in volumes))
    origin.warn("Docker runs in a privileged sidecar, which the template spells out")


def add_container_hooks(pod: Json, claim: Field | None) -> None:
    """Jobs run in pods of their own. They share a claimed work volume, or without one copy it."""
    runner = runner_of(pod)
    hooks = "k8s-novolume" if claim is None else "k8s"
    set_env(
        runner,
        ACTIONS_RUNNER_CONTAINER_HOOKS=f"{HOME}/{hooks}/index.js",
        ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER="true",
    )
    own_name = {"fieldRef": {"fieldPath": "metadata.name"}}
    add(runner, "env", {"name": RUNNERS.pod_name_variable, "valueFrom": own_name})
    if claim is None:
        set_env(runner, ACTIONS_RUNNER_IMAGE=runner["image"])
        return
    mount(runner, "work", WORK)
    if named(pod.get("volumes"), "work"):
        claim.drop("the template has a volume called work")
    elif claim:
        volume = {"volumeClaimTemplate": {"spec": claim.mapping()}}
        add(pod, "volumes", {"name": "work", "ephemeral": volume})
    else:
        claim.refuse("is missing, and the kubernetes container mode needs it")


def hooks_account(pod: Json, pool: str, namespace: str | None, origin: Field) -> list[Json]:
    """Run the pod as a new ServiceAccount that has the rights which the container hooks need."""
    name = pod["serviceAccountName"] = f"{pool}-runner"
    origin.warn(
        f"jobs run as the new ServiceAccount {name}, which may manage this namespace's pods and"
        " Secrets, as under ARC"
    )
    rules = [
        {"apiGroups": [group], "resources": [resource], "verbs": verbs.split()}
        for group, resource, verbs in _HOOK_RIGHTS
    ]
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name}],
    }
    return [
        manifest("v1", "ServiceAccount", name, namespace),
        manifest(f"{_RBAC}/v1", "Role", name, namespace, rules=rules),
        manifest(f"{_RBAC}/v1", "RoleBinding", name, namespace, **binding),
    ]
