"""What the systems' connections share: TLS, checks of the Secret, and bounded reads."""

import os
import ssl
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from aiohttp import ClientResponse

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.drivers import Access
from poolkeeper.api.systems.base import (
    CA_CERT,
    CLIENT_CERT,
    CLIENT_KEY,
    PASSWORD,
    SENTINEL_PASSWORD,
    TLS_KEYS,
    USERNAME,
)


def tls_context(secret: Mapping[str, bytes], *, encrypted: bool) -> ssl.SSLContext | None:
    """Return None unless the URL is `encrypted`. With a ca.crt, no other authority is trusted."""
    given = {key: value for key in TLS_KEYS if (value := secret.get(key, b"").strip())}
    if not encrypted:
        if given:
            raise unusable(f"it has {next(iter(given))}, but the url does not use TLS")
        return None
    if (CLIENT_CERT in given) != (CLIENT_KEY in given):
        raise unusable(f"it needs both {CLIENT_CERT} and {CLIENT_KEY}, or neither")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if CA_CERT in given:
        add_authority(context, given[CA_CERT])
    else:
        context.load_default_certs()
    if CLIENT_CERT in given:
        try:
            with as_file(given[CLIENT_CERT] + b"\n" + given[CLIENT_KEY]) as path:
                # Without a password, OpenSSL would ask the terminal for an encrypted key's.
                context.load_cert_chain(path, password=b"")
        except ssl.SSLError:
            pair = f"{CLIENT_CERT} and {CLIENT_KEY}"
            raise unusable(f"{pair} are not a PEM certificate and its unencrypted key") from None
    return context


def add_authority(context: ssl.SSLContext, pem: bytes) -> ssl.SSLContext:
    try:
        context.load_verify_locations(cadata=pem.decode("ascii", "ignore") or "?")
    except (ssl.SSLError, ValueError):
        raise unusable(f"{CA_CERT} is not a PEM certificate") from None
    return context


async def read_at_most(response: ClientResponse, limit: int) -> bytes | None:
    """Return the body, or None as soon as it exceeds `limit` bytes."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


def expect_one_of(secret: Mapping[str, bytes], *keys: str) -> None:
    """Reject a Secret with none of the keys, so that a misspelt key is not an anonymous login."""
    if not any(secret.get(key, b"").strip() for key in keys):
        raise unusable(f"it has none of {', '.join(keys)}")


def expect_login(access: Access) -> None:
    if access.spec.secret_name:
        expect_one_of(access.secret, PASSWORD, USERNAME, SENTINEL_PASSWORD, CA_CERT, CLIENT_CERT)


def login(
    secret: Mapping[str, bytes], keys: tuple[str, str] = (USERNAME, PASSWORD)
) -> tuple[bytes | None, bytes | None]:
    """The Secret's username and password, without the line break that `echo` adds."""
    username, password = (secret.get(key, b"").rstrip(b"\r\n") for key in keys)
    if username and not password:
        raise unusable(f"it has a {keys[0]} but no {keys[1]}")
    return username or None, password or None


def unusable(why: str) -> ExternalError:
    return ExternalError("SecretInvalid", f"the Secret is unusable: {why}")


def describe_failure(error: BaseException) -> str:
    """Say why a connection failed, without quoting anything that the server sent."""
    cause: BaseException | None = error
    found = "the connection was closed"
    while cause is not None:
        # aiohttp wraps this error in a subclass that lacks the message.
        if type(cause) is ssl.SSLCertVerificationError:
            return f"its certificate is not trusted ({cause.verify_message})"
        if isinstance(cause, ssl.SSLError):
            found = "the TLS handshake failed"
        elif isinstance(cause, TimeoutError):
            return "timed out"
        elif isinstance(cause, OSError) and cause.errno:
            found = os.strerror(cause.errno) if cause.errno > 0 else "its name does not resolve"
        cause = cause.__cause__ or cause.__context__
    return found


@contextmanager
def as_file(content: bytes) -> Iterator[str]:
    """The ssl module takes a key only by path. On Linux, that path is in memory."""
    if sys.platform == "linux":
        with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
