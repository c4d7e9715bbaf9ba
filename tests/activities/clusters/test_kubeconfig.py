import json

import pytest

from poolkeeper.activities.clusters.kubeconfig import parse_kubeconfig
from poolkeeper.activities.errors import ExternalError

PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1", "command": "aws"}


def parse(cluster=None, user=None):
    config = {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "https://far:6443", **(cluster or {})}}],
        "users": [{"name": "it", "user": {"token": "canary"} if user is None else user}],
    }
    return parse_kubeconfig(json.dumps(config).encode(), frozenset({"aws"}))


def test_inline_credentials_and_allowed_plugins_are_taken_and_never_shown():
    inline = parse({"insecure-skip-tls-verify": False})
    assert inline.credential.token == "canary" and "canary" not in repr(inline)
    plugin = parse(user={"exec": PLUGIN | {"args": ["eks"], "env": None}}).credential
    assert plugin.argv == ("aws", "eks")


@pytest.mark.parametrize(
    ("cluster", "user", "cause"),
    [
        ({"server": "http://far"}, None, "https"),
        ({"server": "https://me:canary@far"}, None, "without credentials"),
        ({"server": "https://far:port"}, None, "wrong form"),
        ({"tls-server-name": "far..away"}, None, "wrong form"),
        ({"insecure-skip-tls-verify": True}, None, "insecure-skip-tls-verify"),
        ({"certificate-authority": "/canary"}, None, "use certificate-authority-data"),
        ({"proxy-url": "http://canary"}, None, "proxy-url"),
        (None, {"tokenFile": "/canary"}, "use token"),
        (None, {"client-key": "/canary", "client-certificate": "/canary"}, "-data"),
        (None, {"auth-provider": {"name": "canary"}}, "auth-provider"),
        (None, {"token": "canary", "as": "admin"}, "it has as"),
        (None, {"token": "can\nary"}, "not printable ASCII"),
        (None, {"token": ["canary"]}, "wrong form"),
        (None, {}, "needs a token"),
        (None, {"exec": PLUGIN | {"command": "/tmp/aws"}}, "--allow-exec-plugin"),
        (
            None,
            {"exec": PLUGIN | {"env": [{"name": "LD_PRELOAD", "value": "canary"}]}},
            "LD_PRELOAD",
        ),
    ],
)
def test_what_could_reach_the_operators_files_or_run_code_is_refused(cluster, user, cause):
    with pytest.raises(ExternalError, match=cause) as caught:
        parse(cluster, user)
    assert "canary" not in str(caught.value)


@pytest.mark.parametrize("text", [b"", b"canary", b"[canary", b"\xff\xfe\x00", b"contexts: canary"])
def test_what_is_no_kubeconfig_is_named_without_being_quoted(text):
    with pytest.raises(ExternalError, match="unusable") as caught:
        parse_kubeconfig(text, frozenset())
    assert "canary" not in str(caught.value)
