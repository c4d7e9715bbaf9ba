"""The HorizontalRunnerAutoscaler of Actions Runner Controller's legacy mode."""

from poolkeeper.cli.importers.arc import scheduled_overrides
from poolkeeper.cli.importers.arc.runners import Runners, check_bounds
from poolkeeper.cli.importers.inputs import Inputs, Source
from poolkeeper.cli.importers.manifests import non_empty, seconds

KIND = "HorizontalRunnerAutoscaler.actions.summerwind.dev"

_WEBHOOK_SECRET = "github-webhook-server"
_SCALE_DOWN_DELAY = "10m"


def apply(runners: Runners, target: Source, inputs: Inputs, repository: str | None) -> None:
    """Give the pool the autoscaler that names it, if one does."""
    source = next((s for s in inputs.targeting(target, KIND) if _scales_runners(s)), None)
    if source is None:
        return
    spec = source.use()
    for key in ("kind", "name"):
        spec["scaleTargetRef"][key].take()
    check_bounds(spec["minReplicas"], spec["maxReplicas"])
    least, most = spec["minReplicas"].number(), spec["maxReplicas"].number()
    least = 1 if least is None else least
    lowest, schedules = scheduled_overrides.convert(spec["scheduledOverrides"], least, most)
    delay = seconds(spec["scaleDownDelaySecondsAfterScaleOut"].number()) or _SCALE_DOWN_DELAY
    runners.autoscale = non_empty(
        min=lowest, max=most, spare=0, scaleDownAfter=delay, schedules=schedules
    )
    if runners.replicas is None:
        runners.replicas = least

    for metric in spec["metrics"]:
        runners.polled += [name.required() for name in metric["repositoryNames"]]
        if metric["type"].text() == "PercentageRunnersBusy":
            runners.autoscale["spare"] = 1
            for field in metric.members().values():
                if str(field.at[-1]).startswith("scale"):
                    field.drop("the pool keeps autoscale.spare runners idle instead")
    for trigger in spec["scaleUpTriggers"]:
        runners.webhook_secret = _WEBHOOK_SECRET
        trigger["githubEvent"]["workflowJob"].take()
        for key in ("amount", "duration"):
            trigger[key].drop("each queued job counts as one runner, until it starts")
    spec["capacityReservations"].drop("the controller's own record")
    spec["githubAPICredentialsFrom"].drop("the registry's Secret is used for everything")
    for section in ("labels", "annotations"):
        source.root["metadata"][section].drop("it becomes a field of the pool, which has none")
    if not spec["maxReplicas"]:
        spec["maxReplicas"].warn("is not set, so the pool has no upper limit")
    runners.ensure_demand_source(spec, inputs.options, repository)


def _scales_runners(source: Source) -> bool:
    return source.peek("spec", "scaleTargetRef", "kind") in (None, "", "RunnerDeployment")
