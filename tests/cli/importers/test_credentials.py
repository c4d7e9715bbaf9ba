"""`run` fails if a canary is printed."""

import base64

import pytest

TOKEN = "ghp_" + "canary" * 6
KEY = "-----BEGIN {0}-----\ncanary\n-----END {0}-----\n".format("RSA PRIVATE KEY")


def deployment(**container):
    pod = {"containers": [{"name": "worker", "image": "worker", **container}]}
    head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "crew"}}
    return head | {"spec": {"template": {"spec": pod}}}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASSWORD", "canary"),
        ("PGPASSWORD", "${PASSWORD:-canary}"),
        ("TEMPORAL_API_KEY", "canary"),
        ("AWS_SECRET_ACCESS_KEY", "/canary/ab"),
        ("STRIPE_KEY", "canary-0123456789"),
        ("ANYTHING", TOKEN),
        ("ANYTHING", KEY),
        ("DATABASE", "postgres://app:canary@db/app"),
        ("CACHE", "redis://:canary@cache"),
        ("HEADERS", "Authorization=Bearer canary0123"),
        ("OPTIONS", "-Xmx1g -Ddb.password=canary"),
        ("SETTINGS", '{"token": "canary"}'),
        ("SETTINGS", "user: me\npassword: canary"),
        ("SETTINGS", "password = canary"),
        ("HEADERS", "x-api-key: canary"),
        ("DB_PASSWORD_PROD", "canary"),
        ("OPTIONS", "--db-pass=canary"),
        ("OPTIONS", "--auth=canary"),
        ("DATABASE", "Server=db;Uid=u;Pwd=canary;"),
        ("DATABASE", "u:canary@tcp(db:3306)/x"),
        ("DATABASE", "postgres://u:ca/canary@db/x"),
        ("CACHE", "redis://user:12/canary@host"),
        ("CACHE", "https://user:12/canary@host"),
        ("MAIL", "smtp://me@example.test:canary@host"),
        ("REPOSITORY", "https://canary@git.example/x"),
    ],
)
def test_a_literal_credential_in_the_environment_is_read_from_a_secret(run, name, value):
    result = run(deployment(env=[{"name": name, "value": value}]))
    source = {"secretKeyRef": {"name": "crew-env", "key": name}}
    assert result.pod["containers"][0]["env"] == [{"name": name, "valueFrom": source}]
    assert result.says("to do", f"env {name}", "Secret crew-env")


def test_a_value_that_only_refers_to_a_credential_is_kept(run):
    values = {
        "TOKEN_FILE": "/run/token",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/google/key.json",
        "MAX_TOKENS": "4096",
        "SECRET_NAME": "orders",
        "USE_AUTH": "true",
        "API_TOKEN": "${API_TOKEN}",
        "DATABASE": "postgres://app:$(PASSWORD)@db/app",
        "PARTITION_KEY": "region",
        "CHART": "oci://registry:5000/app@sha256:0a1b",
        "PACKAGE": "https://registry:4873/@shop/app",
        "SEARCH": "https://host:8080/find?mail=me@example.test",
        "REMOTE": "ssh://git@host:22/app",
    }
    given = deployment(
        env=[{"name": name, "value": value} for name, value in values.items()],
        args=["--token-file", "/run/token", "--password=$(PASSWORD)", "--no-auth", "--verbose"],
    )
    given["spec"]["template"]["metadata"] = {
        "labels": {"needs-auth": "oidc"},
        "annotations": {"checksum/secret": "0a1b2c", "template": "db://{{.user}}:{{.word}}@db"},
    }
    assert run(given).pool["template"] == given["spec"]["template"]


def test_a_repeated_variable_keeps_its_last_value(run):
    result = run(deployment(env=[{"name": "LOG", "value": level} for level in ("info", "debug")]))
    assert result.pod["containers"][0]["env"] == [{"name": "LOG", "value": "debug"}]
    assert result.says("dropped", "env", "repeated")


def test_an_argument_is_read_from_a_secret_and_other_places_are_redacted(run):
    header = {"name": "Authorization", "value": "canary"}
    given = deployment(
        args=["--token=canary"], readinessProbe={"httpGet": {"httpHeaders": [header]}}
    )
    given["metadata"]["annotations"] = {"note": f"use {TOKEN} here"}
    given["metadata"]["annotations"]["script"] = "PASSWORD='my canary' run password=a&canary"
    given["spec"][TOKEN] = 1
    result = run(given)
    (container,) = result.pod["containers"]
    assert (container["args"], container["env"][0]["name"]) == (["$(ARGS_0)"], "ARGS_0")
    assert "use REDACTED here" in result.out
    assert result.says("to do", "httpHeaders[0].value", "REDACTED")


def test_a_copy_of_what_a_secret_holds_is_known_under_any_name(run):
    data = {"stripe": base64.b64encode(b"canary-0123456789").decode()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": data}
    result = run(secret, deployment(env=[{"name": "X", "value": "canary-0123456789"}]))
    assert "valueFrom" in result.pod["containers"][0]["env"][0]
    assert data["stripe"] not in result.out + result.err


@pytest.mark.parametrize("secret", [{"github_app_id": 1, "github_app_private_key": KEY}, TOKEN])
def test_inline_github_credentials_become_the_name_of_a_secret(run, secret):
    url = "https://me:canary@github.com/example-org"
    result = run({"githubConfigUrl": url, "githubConfigSecret": secret}, "--release", "ci")
    assert result.registry == {
        "url": "https://github.com/example-org",
        "secretRef": {"name": "ci-github"},
    }


def test_a_secret_for_each_version_is_left_out(run, sample):
    *others, template = sample("worker-deployment-later.yaml")
    template["spec"]["template"] = {"apiVersion": "v1", "kind": "Secret", "data": {"a": "canary"}}
    assert run(*others, template).says("dropped", "spec.template", "Secret")


@pytest.mark.parametrize("line", ["a: *canary", "a: !canary x", 'a: "canary', "a: canary: b"])
def test_an_error_quotes_nothing(run, line):
    assert run(stdin=f"kind: Secret\n{line}", code=1).says("error", "<stdin>:2")


def test_a_password_is_redacted_whole_wherever_it_is(run):
    secret = {"kind": "Secret", "stringData": {"a": "1" + "0" * 300 + "canary", "b": "0" * 12}}
    given = deployment()
    given["metadata"]["annotations"] = {
        "a": "redis://u:a@canary@host",
        "b": "x1" + "0" * 300 + "canary!",
    }
    given["spec"] |= {"password: canary": 1, "token=canary": 1}
    (pool,) = run(secret, given).all("WorkerPool")
    assert pool["metadata"]["annotations"] == {"a": "redis://REDACTED@host", "b": "xREDACTED!"}


@pytest.mark.parametrize("name", ["queue-auth", "refresh-token", "mailer-secret", "db-password"])
def test_a_name_that_ends_like_a_credentials_leaves_the_notes_whole(run, tmp_path, name):
    given = deployment() | {"metadata": {"name": name}}
    given["spec"] |= {"minReadySeconds": 10, name: 1}
    result = run(given, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
    assert "REDACTED" not in result.err
    assert result.says("skipped", f"Secret {name}: not a kind that becomes a pool")
    assert run(tmp_path / name, code=1).says("error", f"{name}: No such file")
