import re
import shlex

import pytest

from poolkeeper.api.systems import SYSTEMS

URL = "redis://cache.example.test:6379/0"
OTHER = "redis://other.example.test:6379/0"
CELERY = "celery -A app worker"
FROM_SECRET = {"secretKeyRef": {"name": "app", "key": "url"}}


def container(command, env=None, **fields):
    variables = [
        {"name": name, "valueFrom" if isinstance(value, dict) else "value": value}
        for name, value in (
            {"REDIS_URL": URL, "CELERY_BROKER_URL": URL} if env is None else env
        ).items()
    ]
    words = shlex.split(command) if isinstance(command, str) else command
    return {"name": "w", "image": "app:1", "command": words[:1], "args": words[1:]} | {
        "env": variables,
        **fields,
    }


def deployment(command, env=None, *, name="jobs", namespace="shop", pod=None, **fields):
    spec = {"containers": [container(command, env, **fields)], **(pod or {})}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"template": {"spec": spec}},
    }


def on_broker(url, **options):
    return deployment(CELERY, {"CELERY_BROKER_URL": url}, **options)


def test_a_celery_deployment_gets_a_registry(run, samples):
    result = run(samples / "celery.yaml")
    name = result.pool["registryRef"]["name"]
    assert result.all("WorkerRegistry")[0]["metadata"] == {"name": name, "namespace": "shop"}
    assert result.registry == {
        "url": "redis://redis-master.shop.svc:6379/1",
        "secretRef": {"name": name},
    }
    assert result.says("to do", f"Secret {name}", "key password")
    assert not result.says("warning")


RECOGNISED = {
    "celery": [
        CELERY,
        "celery worker --app=app -l info",
        "/opt/venv/bin/celery --app app --workdir /srv -q worker -B",
        "python3.12 -u -m celery -A app worker",
        "airflow celery worker",
        "/usr/bin/dumb-init -- /entrypoint airflow celery worker",
        ["bash", "-c", "exec \\\nairflow celery worker"],
        "bash -lc 'cd /app && celery -A app worker 2>&1'",
        "bash -euo pipefail -c 'if true; then exec celery -A app worker; fi'",
        ["sh", "-c", "# it's late\necho 'a # b' # c\ncelery -A app worker -c $(nproc)"],
        "sh -c 'exec \"$@\"' -- celery -A app worker",
        "poetry run celery -A app worker",
        "uv run --no-sync --project /app celery -A app worker",
        "tini -g -- ddtrace-run celery -A app worker",
        "env C_FORCE_ROOT=1 gosu app celery -A app worker",
        "./wait-for-it.sh db:5432 -t 30 -- celery -A app worker",
        "bash docker-entrypoint.sh celery -A app worker",
    ],
    "sidekiq": [
        "sidekiq",
        "bundle exec sidekiq -C config/sidekiq.yml",
        "bin/bundle exec sidekiqswarm",
        "/rails/bin/docker-entrypoint ./bin/sidekiq",
        "sh -c 'RAILS_ENV=production bundle exec sidekiq'",
    ],
    "rq": [
        "rq worker high low",
        "rq worker-pool -n 4",
        "/usr/local/bin/rqworker",
        "python manage.py rqworker default",
        "python -m rq.cli worker",
    ],
}


@pytest.mark.parametrize(
    ("system", "command"), [(s, c) for s, commands in RECOGNISED.items() for c in commands], ids=str
)
def test_a_worker_is_recognised_by_its_command(run, system, command):
    result = run(deployment(command))
    (registry,) = result.all("WorkerRegistry")
    assert registry["spec"] == {system: {"url": URL}}
    assert result.pool["registryRef"] == {"name": registry["metadata"]["name"]}


@pytest.mark.parametrize(
    "command",
    [
        "celery -A app beat",
        "celery -A worker flower",
        "celery -A app inspect ping -d worker",
        "airflow celery flower",
        "rq info worker",
        "rqscheduler",
        "python manage.py rqscheduler",
        "python app.py celery worker",
        "python -c 'celery worker'",
        "bundle info sidekiq",
        "bundle exec sidekiqmon",
        "exporter --process sidekiq",
        "sh -c 'echo celery worker; echo \"a; sidekiq\" > sidekiq # rq worker'",
        ["sh", "-c", "cat <<EOF > run\nsidekiq\nEOF\nserve"],
        ["sh", "-c", "echo 'unclosed; sidekiq"],
        "sh -c",
        "uv",
        "",
    ],
    ids=str,
)
def test_another_command_is_left_as_it_was(run, command):
    result = run(deployment(command))
    assert "registryRef" not in result.pool and not result.all("WorkerRegistry")
    assert result.says("warning", "they count as idle") and not result.says("to do")


@pytest.mark.parametrize(
    ("command", "env", "is_guess"),
    [
        (f"celery -b {URL} worker", {"CELERY_BROKER_URL": OTHER}, False),
        (f"celery --broker={URL} worker", {}, False),
        ("celery -b $(B) worker", {"H": "cache.example.test", "B": "redis://$(H)"}, False),
        ("sh -c 'celery -b \"${B}\" worker'", {"B": URL}, False),
        ("sh -c 'celery $OPTIONS worker'", {"OPTIONS": f"-A app -b {URL}"}, False),
        (f"sh -c 'export CELERY_BROKER_URL={URL}; {CELERY}'", {"CELERY_BROKER_URL": OTHER}, False),
        ("airflow celery worker", {"AIRFLOW__CELERY__BROKER_URL": URL, "REDIS_URL": OTHER}, False),
        (CELERY, {"REDIS_URL": URL}, True),
        ("sidekiq", {"REDIS_PROVIDER": "JOBS", "JOBS": URL, "REDIS_URL": OTHER}, False),
        (f"rq worker -u {URL}", {"RQ_REDIS_URL": OTHER}, False),
        ("rq worker", {"RQ_REDIS_URL": URL, "REDIS_URL": OTHER}, False),
        ("rq worker", {"REDIS_HOST": "cache.example.test", "REDIS_PORT": 6379}, False),
        ("rq worker -c settings", {"REDIS_URL": URL}, True),
        ("./manage.py rqworker", {"REDIS_URL": URL}, True),
        ("sidekiq", {"REDIS_URL": {"configMapKeyRef": {"name": "app", "key": "url"}}}, False),
    ],
)
def test_the_url_comes_from_where_the_worker_reads_it(run, command, env, is_guess):
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}}
    result = run(deployment(command, env), config | {"data": {"url": URL}})
    assert result.registry == {"url": URL}
    assert result.says("to do") == result.says("to do", "check that they agree") == is_guess


@pytest.mark.parametrize(
    ("given", "url", "note"),
    [
        ("redis://redis", "redis://redis.shop.svc:6379/0", None),
        ("redis://redis.data:7000/2/", "redis://redis.data:7000/2", None),
        ("redis://redis-0.redis/1", "redis://redis-0.redis.shop.svc:6379/1", None),
        ("redis://[fd00::1]?db=3", "redis://[fd00::1]:6379/3", None),
        ("redis://:canary@10.0.0.1", "redis://10.0.0.1:6379/0", "key password"),
        ("redis://a.test?password=canary", "redis://a.test:6379/0", "key password"),
        ("rediss://a.test/0?ssl_cert_reqs=none", "rediss://a.test:6379/0", "leaves out"),
        ("rediss://redis", "rediss://redis.shop.svc:6379/0", "certificate has that name"),
        ("pyamqp://u:can@canary@mq//", "amqp://mq.shop.svc:5672//", "keys username and password"),
        ("amqps://$(LOGIN)@a.test/v", "amqps://a.test:5671/v", "keys username and password"),
    ],
)
def test_a_registrys_url_passes_the_crds_rule(run, given, url, note):
    result = run(on_broker(given))
    assert result.registry["url"] == url
    rules = SYSTEMS["celery"].settings.model_fields["url"].json_schema_extra
    pattern = rules["x-kubernetes-validations"][0]["rule"].split("'")[1].replace("\\\\", "\\")
    assert re.search(pattern, url)
    assert result.says("to do", note) if note else not result.says("to do")
    assert ("secretRef" in result.registry) == ("password" in (note or ""))


def test_a_short_name_needs_a_namespace(run):
    given = on_broker("redis://redis", namespace=None)
    assert run(given).says("to do", "--namespace")
    assert run(given, "-n", "a").registry == {"url": "redis://redis.a.svc:6379/0"}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (on_broker(FROM_SECRET), "comes from the key url of the Secret app"),
        (on_broker({"configMapKeyRef": {"name": "a", "key": "b"}}), "key b of the ConfigMap a"),
        (on_broker("redis://$(HOST)/0"), "the value of HOST"),
        (on_broker("${BROKER}"), "the value of BROKER"),
        (on_broker("amqp://a;amqp://b"), "several brokers"),
        (on_broker("amqp://user:ab/canary@mq"), "not a URL"),
        (on_broker("amqp://user:12?canary@mq"), "not a URL"),
        (on_broker("redis://[oops"), "not a URL"),
        (on_broker("redis:6379"), "not a URL"),
        (deployment(CELERY, {}), "own configuration"),
        (deployment("sidekiq", {}, envFrom=[{"secretRef": {"name": "a"}}]), "Secret a (envFrom)"),
        (deployment("sidekiq", {"REDIS_PROVIDER": "JOBS", "REDIS_URL": URL}), "value of JOBS"),
        (deployment("sh -c 'celery -b $(cat /url) worker'"), "the value of a command"),
    ],
)
def test_an_unknown_url_is_asked_for(run, given, cause):
    result = run(given)
    assert not result.all("WorkerRegistry")
    assert result.says("to do", cause, f"WorkerRegistry {result.pool['registryRef']['name']}")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("sqs://key:canary@", "sqs://"),
        ("sentinel://a:26379;sentinel://b:26379", "sentinel://"),
        ("redis://localhost:6379", "localhost"),
        ("amqp://127.0.0.1", "localhost"),
        ("redis://[::1]", "localhost"),
    ],
)
def test_an_unusable_broker_gives_a_pool_without_a_registry(run, url, cause):
    result = run(on_broker(url))
    assert "registryRef" not in result.pool and not result.all("WorkerRegistry")
    assert result.says("warning", "not protected", cause)


def test_pools_share_a_registry_only_if_they_share_a_broker(run):
    urls = ["redis://redis", "redis://redis.shop.svc:6379/0", FROM_SECRET, FROM_SECRET]
    urls += ["redis://redis/1", "redis://:canary@redis", "redis://redis.other"]
    given = [on_broker(url, name=f"p{index}") for index, url in enumerate(urls)]
    result = run(*given, deployment("sidekiq", {"REDIS_URL": urls[0]}))
    names = [pool["spec"]["registryRef"]["name"] for pool in result.all("WorkerPool")]
    assert [names.index(name) for name in names] == [0, 0, 2, 2, 4, 5, 6, 7]
    assert len(result.all("WorkerRegistry")) == 5
    assert run(given[4]).pool["registryRef"]["name"] == names[4]


@pytest.mark.parametrize(
    ("command", "pod", "note"),
    [
        (f"{CELERY} -n a@%h", {"hostNetwork": False}, None),
        (f"{CELERY} -n %h", {}, None),
        (f"{CELERY} -n a@", {}, None),
        (f"{CELERY} --hostname=a@b@%n", {}, None),
        (f"{CELERY} -n a@$(POD)", {"hostNetwork": True}, None),
        (f"sh -c '{CELERY} -n a@$(POD)'", {}, None),
        (f"sh -c '{CELERY} -n a@$(hostname)'", {}, None),
        (f"sh -c '{CELERY} -n a@$HOSTNAME'", {}, None),
        (f"{CELERY} -n worker1", {}, "node name"),
        (f"{CELERY} -nworker1.%h", {}, "node name"),
        (f"{CELERY} --hostname %h@mail", {}, "node name"),
        ("airflow celery worker -H fixed", {}, "node name"),
        (CELERY, {"hostNetwork": True}, "spec.hostNetwork"),
        ("sidekiq", {"hostname": "a"}, "spec.hostname"),
        ("rq worker", {"setHostnameAsFQDN": True}, "spec.setHostnameAsFQDN"),
        ("sh -c 'migrate && A=b exec rq worker >> log 2>&1'", {}, None),
        ("sh -c 'migrate && rq worker'", {}, "with exec"),
        ("sh -c 'exec rq worker | tee log'", {}, "with exec"),
        ("sh -c 'sh -c \"exec rq worker\"; true'", {}, "with exec"),
        ("rq worker --burst", {}, "--burst"),
        ("rq worker -b", {}, "--burst"),
    ],
)
def test_what_would_leave_jobs_unprotected_is_named(run, command, pod, note):
    env = {"REDIS_URL": URL, "CELERY_BROKER_URL": URL}
    env["POD"] = {"fieldRef": {"fieldPath": "metadata.name"}}
    result = run(deployment(command, env, pod=pod))
    assert result.registry == {"url": URL}
    assert result.says("to do", note) if note else not result.says("to do")


@pytest.mark.parametrize(
    ("second", "is_covered"),
    [(f"{CELERY} -n b@%h", True), (f"celery -b {OTHER} worker", False), ("sidekiq", False)],
)
def test_a_pods_other_worker_must_share_the_registry(run, second, is_covered):
    containers = [container("proxy", name="a"), container(CELERY), container(second, name="b")]
    result = run(deployment("", pod={"containers": containers}))
    assert result.registry == {"url": URL}
    assert result.says("warning", "containers[2]", "not protected") != is_covered


def test_variables_that_double_in_length_are_not_expanded_without_limit(run):
    env = {"V0": "ab"} | {f"V{n + 1}": f"$(V{n})$(V{n})" for n in range(60)}
    assert run(deployment("sidekiq", env | {"REDIS_URL": URL})).registry == {"url": URL}
