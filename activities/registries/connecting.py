"""Connecting to a registry with what its Secret holds."""

import os
import ssl
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from poolkeeper.activities.errors import ExternalError
from poolkeeper.api.systems.base import CA_CERT, CLIENT_CERT, CLIENT_KEY


def tls_context(secret: Mapping[str, bytes], *, encrypted: bool) -> ssl.SSLContext | None:
    """None for a URL that is not `encrypted`. With a ca.crt, no other authority is trusted."""
    given = {
        key: value
        for key in (CA_CERT, CLIENT_CERT, CLIENT_KEY)
        if (value := secret.get(key, b"").strip())
    }
    if not encrypted:
        if given:
            raise unusable(f"it has {next(iter(given))}, but the url does not use TLS")
        return None
    if (CLIENT_CERT in given) != (CLIENT_KEY in given):
        raise unusable(f"it needs both {CLIENT_CERT} and {CLIENT_KEY}, or neither")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if CA_CERT in given:
            context.load_verify_locations(cadata=given[CA_CERT].decode("ascii", "ignore") or "?")
        else:
            context.load_default_certs()
    except ssl.SSLError:
        raise unusable(f"{CA_CERT} is not a PEM certificate") from None
    if CLIENT_CERT in given:
        try:
            with _as_file(given[CLIENT_CERT] + b"\n" + given[CLIENT_KEY]) as path:
                # Without a password, OpenSSL would ask the terminal for an encrypted key's.
                context.load_cert_chain(path, password=b"")
        except ssl.SSLError:
            pair = f"{CLIENT_CERT} and {CLIENT_KEY}"
            raise unusable(f"{pair} are not a PEM certificate and its unencrypted key") from None
    return context


def expect_one_of(secret: Mapping[str, bytes], *keys: str) -> None:
    """A misspelt key must not pass for a wish to connect without credentials."""
    if not any(secret.get(key, b"").strip() for key in keys):
        raise unusable(f"it has none of {', '.join(keys)}")


def unusable(why: str) -> ExternalError:
    return ExternalError("SecretInvalid", f"the Secret is unusable: {why}")


def connection_fault(error: BaseException) -> str:
    """Why a connection failed, in words that are ours or the system's, and never the server's."""
    cause: BaseException | None = error
    found = "the connection was closed"
    while cause is not None:
        # aiohttp wraps it in a subclass that lacks the message.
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
def _as_file(content: bytes) -> Iterator[str]:
    """The ssl module takes a key only by path. On Linux, that path is in memory."""
    if sys.platform == "linux":
        with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
