import pytest

from poolkeeper.api.pool import PoolSpec
from support.model import Model

REDIS = "redis.shop.svc.cluster.local:6379"
CELERY = "celery -b redis://redis/0 worker"
ON_RABBIT = "celery -b amqp://rabbit/mail worker"
SIDEKIQ, RQ = "env REDIS_URL=redis://redis sidekiq", "rq worker -u redis://redis"


def trigger(type_, defaults):
    return lambda **metadata: {"type": type_, "metadata": defaults | metadata}


listed = trigger("redis", {"address": REDIS, "listName": "mail"})
stream = trigger("redis-streams", {"address": REDIS, "stream": "mail"})
rabbit = trigger("rabbitmq", {"host": "amqp://u:canary@rabbit.shop/mail", "queueName": "mail"})
temporal = trigger("temporal", {"endpoint": "temporal.test:7233", "taskQueue": "mail"})
WINDOW = {"start": "0 8 * * 1-5", "end": "0 18 * * 1-5"}
cron = trigger("cron", WINDOW | {"timezone": "Asia/Tokyo", "desiredReplicas": "3"})


def scaled(command, *triggers, env=(), **spec):
    metadata = {"name": "crew", "namespace": "shop"}
    container = {"name": "worker", "image": "worker", "command": command.split(), "env": [*env]}
    pod = {"template": {"spec": {"containers": [container]}}}
    spec = {"scaleTargetRef": {"name": "crew"}, "triggers": [*triggers], **spec}
    return (
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": pod},
        {
            "apiVersion": "keda.sh/v1alpha1",
            "kind": "ScaledObject",
            "metadata": metadata.copy(),
            "spec": spec,
        },
    )


def behavior(**directions):
    return {"advanced": {"horizontalPodAutoscalerConfig": {"behavior": directions}}}


@pytest.mark.parametrize(
    ("command", "triggers", "system", "queues", "each"),
    [
        (CELERY, [listed(listLength="10")], "celery", ["mail"], 10),
        (CELERY, [listed(), listed(listName="mail\x06\x163")], "celery", ["mail"], 5),
        (CELERY, [listed(address="", host="redis.shop", port="6379")], "celery", ["mail"], 5),
        (ON_RABBIT, [rabbit()], "celery", ["mail"], 20),
        (ON_RABBIT, [rabbit(mode="QueueLength", value="4")], "celery", ["mail"], 4),
        (ON_RABBIT, [rabbit(host="amqp://rabbit.shop", vhostName="mail")], "celery", ["mail"], 20),
        (SIDEKIQ, [listed(listName=f"queue:{q}") for q in "ab"], "sidekiq", ["a", "b"], 5),
        (RQ, [listed(listName="rq:queue:mail")], "rq", ["mail"], 5),
        ("work", [listed(listName="queue:mail")], "redis", ["queue:mail"], 5),
        ("work", [stream(consumerGroup="g", lagCount="7")], "redis", ["mail@g"], 7),
        ("work", [stream(streamLength="9")], "redis", ["mail"], 9),
        ("work", [temporal(queueTypes="workflow, activity")], "temporal", ["mail"], 5),
    ],
)
def test_queue_triggers_become_autoscale(run, command, triggers, system, queues, each):
    result = run(*scaled(command, *triggers))
    assert result.pool["autoscale"] == {
        "min": 0,
        "max": 100,
        "queues": queues,
        "jobsPerWorker": each,
        "scaleDownAfter": "5m",
    }
    (registry,) = result.all("WorkerRegistry")
    assert list(registry["spec"]) == [system] and "resources" not in result.pool
    assert result.pool["registryRef"]["name"] == registry["metadata"]["name"]
    assert result.says("warning", "can see running") and not result.says("to do", "check that")
    assert result.says("warning", "longest queue") == (len(queues) > 1)
    assert result.says("to do", "delete the original")


@pytest.mark.parametrize(
    ("command", "triggers", "spec", "cause"),
    [
        ("work", [listed(), {"type": "cpu"}], {}, "triggers[1].type: autoscale reads only"),
        ("work", [rabbit()], {}, "only for Celery"),
        ("work", [listed(address="localhost:6379")], {}, "no address"),
        ("work", [listed(address="", addressFromEnv="ABSENT")], {}, "no address"),
        ("work", [listed(unsafeSsl="true")], {}, "certificate"),
        ("work", [listed(listName="a@b")], {}, "as a group"),
        ("work", [listed(), listed(listLength="9")], {}, "one jobsPerWorker"),
        ("work", [listed(), listed(databaseIndex="1")], {}, "another server"),
        ("work", [listed(), temporal()], {}, "no such queues"),
        ("work", [listed(listName=str(n)) for n in range(33)], {}, "at most 32"),
        ("work", [listed(activationListLength="3")], {}, "the first job"),
        ("work", [listed(listLength="${N}")], {}, "variable"),
        ("work", [listed(listLength="0")], {}, "range"),
        ("work", [listed(novelty="x")], {}, "metadata.novelty: autoscale has nothing like it"),
        ("work", [listed() | {"metricType": "Value"}], {}, "metricType"),
        ("work", [stream(consumerGroup="g")], {}, "without lagCount"),
        ("work", [temporal(queueTypes="activity")], {}, "every type"),
        ("work", [temporal(buildId="1")], {}, "rule-based"),
        ("work", [temporal(workerDeploymentName="a")], {}, "no Worker Versioning"),
        ("work", [cron(timezone="Mars/Base")], {}, "IANA"),
        ("work", [cron(start="@daily")], {}, "five fields"),
        ("work", [cron(end="0 18 * * *")], {}, "take turns"),
        ("work", [cron(start="0 8 */2 * 1")], {}, "or the weekday"),
        ("work", [listed()], {"idleReplicaCount": 0, "minReplicaCount": 2}, "one minimum"),
        ("work", [listed()], {"fallback": {"failureThreshold": 3, "replicas": 6}}, "holds"),
        ("work", [listed()], {"advanced": {"scalingModifiers": {"formula": "a"}}}, "Modifiers"),
        ("work", [listed()], behavior(scaleDown={"selectPolicy": "Disabled"}), "selectPolicy"),
        ("work", [listed()], behavior(scaleUp={"stabilizationWindowSeconds": 9}), "at once"),
        (CELERY, [listed(address="other.shop:6379")], {}, "another server"),
        (CELERY, [listed(databaseIndex="1")], {}, "another server"),
        (CELERY, [rabbit(host="", hostFromEnv="ABSENT")], {}, "another server"),
        (CELERY, [stream()], {}, "no such queues"),
        ("celery -b sqs:// worker", [listed()], {}, "no registry"),
        (ON_RABBIT, [rabbit(vhostName="other")], {}, "another server"),
        (ON_RABBIT, [rabbit(mode="MessageRate", value="9")], {}, "rate"),
        (ON_RABBIT, [rabbit(useRegex="true")], {}, "pattern"),
        (SIDEKIQ, [listed(listName="retry")], {}, "starts with queue:"),
    ],
)
def test_a_scaler_that_means_something_else_is_kept(run, command, triggers, spec, cause):
    result = run(*scaled(command, *triggers, **spec))
    (entry,) = result.pool["resources"]
    assert entry["template"]["spec"].keys() == {"scaleTargetRef", "triggers", *spec}
    assert "autoscale" not in result.pool and result.says("warning", cause, "keeps this scaler")
    assert command != "work" or not (result.all("WorkerRegistry") or "registryRef" in result.pool)
    assert not result.says("warning", "can see running")


def test_a_paused_scaler_is_kept(run):
    deployment, scaler = scaled("work", listed())
    scaler["metadata"]["annotations"] = {"autoscaling.keda.sh/paused-replicas": "0"}
    assert run(deployment, scaler).says("warning", "paused", "keeps this scaler")


@pytest.mark.parametrize(
    ("spec", "least", "delay"),
    [
        ({"cooldownPeriod": 900}, 0, "15m"),
        ({"cooldownPeriod": 30}, 0, "5m"),
        ({"cooldownPeriod": 30, "maxReplicaCount": 1}, 0, "30s"),
        ({"cooldownPeriod": 900, "minReplicaCount": 2}, 2, "5m"),
        ({"minReplicaCount": 1, **behavior(scaleDown={"stabilizationWindowSeconds": 0})}, 1, "0s"),
        ({"minReplicaCount": 1, "idleReplicaCount": 0, "pollingInterval": 5}, 0, "5m"),
        ({"fallback": {"failureThreshold": 3, "behavior": "currentReplicas"}}, 0, "5m"),
    ],
)
def test_the_minimum_and_the_delay(run, spec, least, delay):
    autoscale = run(*scaled("work", listed(), **spec)).pool["autoscale"]
    assert (autoscale["min"], autoscale["scaleDownAfter"]) == (least, delay)


def test_cron_alone_needs_no_registry_and_keeps_no_spare_worker(run):
    result = run(*scaled("work", cron(start="0 8 ? * 1-5"), maxReplicaCount=2))
    assert result.pool["autoscale"]["schedules"] == [WINDOW | {"timeZone": "Asia/Tokyo", "min": 2}]
    assert result.pool["autoscale"]["spare"] == 0 and "registryRef" not in result.pool
    assert Model(**result.pool).settle().condition("Degraded").status == "False"


def test_the_registry_has_the_triggers_address_and_names_a_secret(run):
    given = listed(address="", addressFromEnv="A", passwordFromEnv="P", enableTLS="true")
    result = run(*scaled("work", given, env=[{"name": "A", "value": "cache:6380"}]))
    name = result.pool["registryRef"]["name"]
    assert result.registry == {"url": "rediss://cache.shop.svc:6380/0", "secretRef": {"name": name}}
    assert result.says("to do", f"create the Secret {name}")

    result = run(*scaled("work", temporal(namespace="a.b", apiKeyFromEnv="K", tlsServerName="t")))
    assert result.registry == {
        "address": "temporal.test:7233",
        "namespace": "a.b",
        "tls": {"serverName": "t"},
        "secretRef": result.pool["registryRef"],
    }
    assert not PoolSpec.model_validate(result.pool).router.versioning


@pytest.mark.parametrize(
    ("command", "given"),
    [
        (ON_RABBIT, rabbit(host="") | {"authenticationRef": {"name": "a"}}),
        ("celery worker", listed()),
    ],
)
def test_an_address_that_is_in_no_file_is_left_to_check(run, command, given):
    result = run(*scaled(command, given))
    assert result.pool["autoscale"]["queues"] == ["mail"]
    assert result.says("to do", "the same server")


def test_a_scaler_of_each_version_becomes_autoscale(run, samples):
    pool = run(samples / "worker-deployment-keda.yaml").pool
    assert "resources" not in pool and pool["replicas"] == 1
    assert pool["autoscale"] == {
        "min": 0,
        "max": 12,
        "queues": ["exports"],
        "jobsPerWorker": 10,
        "drainingMin": 0,
        "scaleDownAfter": "5m",
    }


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"workerDeploymentBuildId": None}, "each version's own"),
        ({"workerDeploymentName": "other"}, "each version's own"),
        ({"namespace": None}, "another server"),
        ({"endpoint": "other.test:7233"}, "another server"),
    ],
)
def test_a_scaler_that_counts_other_tasks_than_its_versions_is_kept(run, sample, edit, cause):
    *others, template = sample("worker-deployment-keda.yaml")
    template["spec"]["template"]["spec"]["triggers"][0]["metadata"] |= edit
    result = run(*others, template)
    assert "autoscale" not in result.pool and result.pool["resources"][0]["scope"] == "Version"
    assert result.says("warning", cause, "keeps this scaler")
