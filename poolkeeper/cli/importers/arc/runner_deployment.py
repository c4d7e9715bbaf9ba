"""The RunnerDeployment of Actions Runner Controller's legacy mode, whose template is no pod."""

import re

from poolkeeper.api.kinds import Json
from poolkeeper.cli.importers.arc import runner_autoscaler, runner_pod
from poolkeeper.cli.importers.arc.runners import Runners, group_of
from poolkeeper.cli.importers.fields import Field, is_variable
from poolkeeper.cli.importers.inputs import Inputs, Source
from poolkeeper.cli.importers.manifests import non_empty, pool_name
from poolkeeper.cli.importers.pods import add, container, mount, named, pod_metadata

KIND = "RunnerDeployment.actions.summerwind.dev"

_CONTROLLERS_SECRET = "controller-manager"
_LEGACY_IMAGE = re.compile(r"(summerwind|actions-runner-controller)/actions-runner\b")
_DAEMONS_FOLDERS = ("/var/lib/docker", "/etc/docker")
_POD_FIELDS = (
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "priorityClassName"),
    *("runtimeClassName", "serviceAccountName", "automountServiceAccountToken", "securityContext"),
    *("imagePullSecrets", "terminationGracePeriodSeconds", "hostAliases", "dnsPolicy", "dnsConfig"),
    "enableServiceLinks",
)
# Only the legacy images' entrypoint reads these.
_LEGACY_VARIABLES = {
    *("RUNNER_GRACEFUL_STOP_TIMEOUT", "RUNNER_FEATURE_FLAG_EPHEMERAL", "DISABLE_RUNNER_UPDATE"),
    *("STARTUP_DELAY_IN_SECONDS", "DISABLE_WAIT_FOR_DOCKER", "WAIT_FOR_DOCKER_SECONDS"),
}


def convert(source: Source, inputs: Inputs) -> list[Json]:
    outer = source.use()
    spec = outer["template"]["spec"]
    name = pool_name(source.name, source.root["metadata"]["name"])
    pod, repository = _pod(spec), spec["repository"].text()
    runners = Runners(
        name,
        source.namespace,
        source.metadata(),
        url=_url(spec),
        secret=_secret(spec["githubAPICredentialsFrom"]),
        labels=_labels(spec),
        group=group_of(spec["group"], repository),
        template=non_empty(metadata=pod_metadata(outer["template"]["metadata"]), spec=pod),
        replicas=outer["replicas"].number(),
    )
    if spec["containerMode"].value == "kubernetes":
        spec["containerMode"].take()
        runner_pod.add_container_hooks(pod, spec["workVolumeClaimTemplate"])
        if "serviceAccountName" not in pod:
            mode = spec["containerMode"]
            runners.extra_manifests = runner_pod.hooks_account(pod, name, source.namespace, mode)
    else:
        _work_volume(spec, pod)
        _docker(spec, pod)
    if not spec["ephemeral"].flag(default=True):
        spec["ephemeral"].note_dropped("each runner takes one job; keep caches in a volume")
    spec["workDir"].drop(f"the work folder is {runner_pod.WORK}")
    outer["selector"].drop("a pool selects its pods by labels of its own")
    outer["effectiveTime"].drop("the controller's own record")
    runner_autoscaler.apply(runners, source, inputs, repository)
    return runners.manifests()


def _url(spec: Field) -> str:
    scopes = [key for key in ("repository", "organization", "enterprise") if spec[key]]
    if len(scopes) != 1:
        spec.refuse("needs exactly one of repository, organization and enterprise")
    field = spec[scopes[0]]
    path = field.required()
    is_repository = scopes == ["repository"]
    if not (is_variable(path) or re.fullmatch(r"[\w.-]+" + r"/[\w.-]+" * is_repository, path)):
        field.refuse("must be OWNER/NAME" if is_repository else "must be a name, and not a URL")
    field.warn("is taken to be on github.com; otherwise edit the registry's url")
    return f"https://github.com/{'enterprises/' if scopes == ['enterprise'] else ''}{path}"


def _secret(credentials: Field) -> str:
    if name := credentials["secretRef"]["name"].text():
        return name
    credentials.todo(
        f"is not set, so the registry names the controller's Secret, {_CONTROLLERS_SECRET}; put a"
        " copy that outlives ARC in the pool's namespace"
    )
    return _CONTROLLERS_SECRET


def _labels(spec: Field) -> list[str]:
    """The labels, plus those that a legacy runner adds by itself and a pool's runner does not."""
    labels = [part.strip() for item in spec["labels"] for part in item.required().split(",")]
    clues = f"{labels} {spec['nodeSelector'].value}".lower()
    implied = [
        "windows" if "windows" in clues else "linux",
        "arm64" if re.search(r"arm64|aarch64", clues) else "x64",
    ]
    if added := [label for label in implied if label not in map(str.lower, labels)]:
        spec["labels"].warn(f"added {' and '.join(added)}, which the old runners gave themselves")
    return [*filter(None, labels), *added]


def _pod(spec: Field) -> Json:
    containers = [
        container(item) for key in ("containers", "sidecarContainers") for item in spec[key]
    ]
    runner = named(containers, "runner") or {"name": "runner"}
    for key in ("image", "imagePullPolicy", "resources"):
        if spec[key] and not runner.get(key):
            runner[key] = spec[key].take()
    for key in ("env", "envFrom", "volumeMounts"):
        if merged := [*(runner.get(key) or ()), *spec[key].mappings()]:
            runner[key] = merged
    _use_official_runner(runner, spec)
    runner_pod.report_outdated_version(runner)
    return non_empty(
        initContainers=[container(item) for item in spec["initContainers"]],
        containers=[runner, *(other for other in containers if other is not runner)],
        volumes=spec["volumes"].mappings(),
        **{key: spec[key].take() for key in _POD_FIELDS},
    )


def _use_official_runner(runner: Json, spec: Field) -> None:
    """Legacy images register with a token, but a pool's runners get a JIT configuration."""
    if not runner.get("image") or _LEGACY_IMAGE.search(str(runner["image"])):
        runner["image"] = runner_pod.IMAGE
        spec["image"].warn(
            f"the legacy image is replaced by {runner_pod.IMAGE}, which has fewer tools and runs"
            " as user 1001"
        )
    else:
        spec["image"].todo(
            f"it is started with {runner_pod.COMMAND}; if it is built on a legacy image, rebuild"
            f" it on {runner_pod.IMAGE}"
        )
    if [own for key in ("command", "args") if (own := runner.pop(key, None))]:
        spec["containers"].note_dropped("the runner's command and args, for the old image")
    runner["command"] = [runner_pod.COMMAND]
    for variable in [v for v in runner.get("env", ()) if str(v.get("name")) in _LEGACY_VARIABLES]:
        runner["env"].remove(variable)
        spec["env"].note_dropped(f"{variable['name']}: only the legacy images read it")
    _move_work_folder(runner, spec)


def _move_work_folder(container: Json, spec: Field) -> None:
    old = spec["workDir"].value or "/runner/_work"
    for item in container.get("volumeMounts", ()):
        if item.get("mountPath") == old:
            item["mountPath"] = runner_pod.WORK


def _work_volume(spec: Field, pod: Json) -> None:
    if named(pod.get("volumes"), "work"):
        return
    size, medium = spec["volumeSizeLimit"].take(), spec["volumeStorageMedium"].text()
    if limits := non_empty(sizeLimit=size or None, medium=medium):
        add(pod, "volumes", {"name": "work", "emptyDir": limits})
        mount(runner_pod.runner_of(pod), "work", runner_pod.WORK)


def _docker(spec: Field, pod: Json) -> None:
    within = spec["dockerdWithinRunnerContainer"].flag(default=False)
    enabled = spec["dockerEnabled"].flag(default=True)
    if not (within or enabled):
        return
    own = named(pod["containers"], "docker") or {}
    if own:
        pod["containers"].remove(own)
    for key, source_key in (("env", "dockerEnv"), ("volumeMounts", "dockerVolumeMounts")):
        own[key] = [*own.get(key, ()), *spec[source_key].mappings()]
    if spec["dockerdContainerResources"] and not own.get("resources"):
        own["resources"] = spec["dockerdContainerResources"].mapping()
    _move_work_folder(own, spec)
    settings = {"mtu": spec["dockerMTU"], "registry-mirror": spec["dockerRegistryMirror"]}
    flags = [f"--{flag}={field.text()}" for flag, field in settings.items() if field]
    flags += [word for word in own.pop("args", ()) if word != "dockerd"]
    if limit := spec["dockerVarRunVolumeSizeLimit"].take():
        add(pod, "volumes", {"name": "dind-sock", "emptyDir": {"sizeLimit": limit}})
    if within:
        runner = runner_pod.runner_of(pod)
        for item in list(runner.get("volumeMounts", ())):
            if str(item.get("mountPath")).startswith(_DAEMONS_FOLDERS):
                runner["volumeMounts"].remove(item)
                own["volumeMounts"].append(item)
        spec["dockerdWithinRunnerContainer"].warn(
            "the official image has no daemon; give the sidecar its resources"
        )
    runner_pod.add_docker(pod, spec["dockerEnabled"], flags, non_empty(**own))
