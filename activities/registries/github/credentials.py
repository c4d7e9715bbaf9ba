"""Reads a token or a GitHub App's credentials from a registry's Secret."""

import re
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import SecretStr

from poolkeeper.activities.registries.connecting import add_authority, unusable
from poolkeeper.api.systems.base import CA_CERT
from poolkeeper.api.systems.github import GITHUB_APP, GITHUB_TOKEN

_APP_ID, _INSTALLATION_ID, _PRIVATE_KEY = GITHUB_APP


@dataclass(frozen=True)
class App:
    id: str
    installation: str
    key: RSAPrivateKey = field(repr=False)

    def assertion(self) -> str:
        """Return the App's JWT. Its times leave a minute for the clocks to differ."""
        now = int(time.time())
        return jwt.encode({"iss": self.id, "iat": now - 60, "exp": now + 540}, self.key, "RS256")


def identity(secret: Mapping[str, bytes]) -> SecretStr | App:
    given = {key: value.strip() for key, value in secret.items() if value.strip()}
    missing = [key for key in GITHUB_APP if key not in given]
    if GITHUB_TOKEN in given:
        if not missing:
            raise unusable(f"it has both {GITHUB_TOKEN} and a GitHub App; remove one")
        return SecretStr(_text(given, GITHUB_TOKEN, rb"[!-~]+", "a token"))
    if len(missing) == len(GITHUB_APP):
        raise unusable(f"it needs {GITHUB_TOKEN}, or all of {', '.join(GITHUB_APP)}")
    if missing:
        raise unusable(f"it lacks {' and '.join(missing)}")
    return App(
        _text(given, _APP_ID, rb"[\w.]+", "an App's ID or client ID"),
        _text(given, _INSTALLATION_ID, rb"\d+", "a number"),
        _private_key(given[_PRIVATE_KEY]),
    )


def trust(secret: Mapping[str, bytes]) -> ssl.SSLContext | bool:
    """Trust the system's certificate authorities, and also the Secret's."""
    authority = secret.get(CA_CERT, b"").strip()
    return add_authority(ssl.create_default_context(), authority) if authority else True


def _text(given: Mapping[str, bytes], key: str, pattern: bytes, expected: str) -> str:
    if not re.fullmatch(pattern, given[key]):
        raise unusable(f"it has a {key} that is not {expected}")
    return given[key].decode()


def _private_key(pem: bytes) -> RSAPrivateKey:
    try:
        key = load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise unusable(f"it has a {_PRIVATE_KEY} that is not an unencrypted RSA key in PEM")
    return key
