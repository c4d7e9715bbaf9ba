"""Redis and HTTP registries behind TLS, and Secrets that cannot be used."""

import ssl
from contextlib import ExitStack

import pytest

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.seams import Host
from poolkeeper.sandbox.loopback import reserve_port
from support.backends import CREW, client_of, connected, fails, listing, process_source
from support.certificates import Authority
from support.external.registries import ExternalHttp

AUTHORITY, STRANGER = Authority(), Authority("another CA")
CLIENT = AUTHORITY.issue("client")
TRUST = {"ca.crt": AUTHORITY.pem}


@pytest.fixture(params=["redis", "http"])
async def mutual(request, tmp_path, run_valkey, external_redis):
    """The spec of a registry that demands a client certificate, and its other credential."""
    for name, content in (AUTHORITY.issue() | TRUST).items():
        (tmp_path / name).write_text(content)
    ca, certificate, key = (tmp_path / name for name in ("ca.crt", "tls.crt", "tls.key"))
    if request.param == "redis":
        with ExitStack() as exit_stack:
            port = reserve_port(exit_stack)
            files = (
                "--tls-ca-cert-file",
                ca,
                "--tls-cert-file",
                certificate,
                "--tls-key-file",
                key,
            )
            exit_stack.enter_context(run_valkey("--tls-port", port, *files))
            yield {"redis": {"url": f"rediss://127.0.0.1:{port}"}}, external_redis.secret
    else:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca)
        context.load_cert_chain(certificate, key)
        context.verify_mode, context.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_DEFAULT
        async with ExternalHttp(context) as external:
            yield external.spec, external.secret


async def test_both_ends_of_a_connection_are_verified(mutual):
    spec, secret = mutual
    async with connected(spec, secret | TRUST | CLIENT) as store:
        record = await store.register(CREW, "w", listing(), None)
        assert await store.list_records() == {"crew": {"w": record}}

    ((kind, fields),) = spec.items()
    misnamed = {kind: {"url": fields["url"].replace("127.0.0.1", "localhost")}}
    for where, keys, saying in [
        (spec, CLIENT, "not trusted"),
        (spec, CLIENT | {"ca.crt": STRANGER.pem}, "not trusted"),
        (misnamed, CLIENT | TRUST, "mismatch"),
        (spec, TRUST, ""),
        (spec, TRUST | STRANGER.issue("client"), ""),
    ]:
        async with connected(where, secret | keys) as store:
            await fails(store.list_records(), "RegistryUnreachable", saying)


@pytest.mark.parametrize("mutual", ["redis"], indirect=True)
async def test_both_ends_of_a_celery_brokers_connection_are_verified(mutual):
    spec, secret = mutual
    url, hosts = spec["redis"]["url"], [Host("crew-a")]
    async with process_source({"celery": {"url": url}}, secret | TRUST | CLIENT) as source:
        assert await source.list_processes(hosts) == {"crew-a": []}
    for where, keys, saying in [
        (url, CLIENT | {"ca.crt": STRANGER.pem}, "not trusted"),
        (url.replace("127.0.0.1", "localhost"), CLIENT | TRUST, "mismatch"),
        (url, TRUST, ""),
    ]:
        async with process_source({"celery": {"url": where}}, secret | keys) as source:
            await fails(source.list_processes(hosts), "RegistryUnreachable", saying)


@pytest.mark.parametrize(
    ("url", "secret", "saying"),
    [
        ("rediss://127.0.0.1:1", {"ca.crt": "canary"}, "ca.crt is not a PEM"),
        ("https://127.0.0.1:1", {"tls.crt": CLIENT["tls.crt"]}, "needs both"),
        ("rediss://127.0.0.1:1", CLIENT | {"tls.key": "canary"}, "unencrypted key"),
        ("https://127.0.0.1:1", CLIENT | {"tls.key": STRANGER.issue()["tls.key"]}, "its unenc"),
        ("redis://127.0.0.1:1", TRUST, "does not use TLS"),
        ("redis://127.0.0.1:1", {"username": "canary"}, "no password"),
        ("redis://127.0.0.1:1", {"redis-password": "canary"}, "none of password"),
        ("http://127.0.0.1:1", {"token": "canary\r\nX-Header: 1"}, "not printable"),
        ("https://127.0.0.1:1", {"Token": "canary"}, "none of token"),
    ],
)
def test_an_unusable_secret_is_refused_with_the_cause(url, secret, saying):
    kind = "redis" if url.startswith("redis") else "http"
    with pytest.raises(ExternalError, match=saying) as caught:
        client_of({kind: {"url": url, "secretRef": {"name": "s"}}}, secret)
    assert caught.value.reason == "SecretInvalid" and "canary" not in str(caught.value)
