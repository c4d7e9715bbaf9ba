"""The fake GitHub's app authentication and rate limits."""

import math
import secrets
import time
from datetime import UTC, datetime
from functools import cache

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa


@cache
def _app_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


class App:
    id, installation = "1234", "5678"

    def __init__(self):
        self.token_seconds = 3600
        self.tokens = {}
        """The expiry of each token. Clearing this revokes the tokens."""

    @property
    def secret(self):
        key = _app_key().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        return {
            "github_app_id": self.id,
            "github_app_installation_id": self.installation,
            "github_app_private_key": key.decode(),
        }

    def signed(self, bearer):
        options = {"require": ["iat", "exp"]}
        try:
            claims = jwt.decode(bearer, _app_key().public_key(), ["RS256"], options, issuer=self.id)
        except jwt.InvalidTokenError:
            return False
        return claims["exp"] <= time.time() + 600

    def issue(self, installation):
        if installation != self.installation:
            return None
        token, expiry = f"ghs_{secrets.token_hex(20)}", time.time() + self.token_seconds
        self.tokens[token] = expiry
        return {"token": token, "expires_at": f"{datetime.fromtimestamp(expiry, UTC):%FT%TZ}"}

    def issued(self, bearer):
        return self.tokens.get(bearer, 0) > time.time()


class Limits:
    def __init__(self):
        self.limit = self.remaining = 5000
        self.reset = int(time.time()) + 3600
        self._status = 403
        self._throttled_until = 0
        self._says_when = True

    def exhaust(self, seconds, *, remaining=0, status=403):
        """Leave `remaining` calls of the primary limit, which resets in `seconds`."""
        self.remaining, self._status = remaining, status
        self.reset = math.ceil(time.time() + seconds)

    def throttle(self, seconds, *, status=403, retry_after=True):
        """Impose a secondary limit."""
        self._throttled_until = time.time() + seconds
        self._status, self._says_when = status, retry_after

    def rejection(self):
        """A status, a body and headers, if a call is over a limit now."""
        now = time.time()
        if now >= self.reset:
            self.remaining, self.reset = self.limit, int(now) + 3600
        if now < self._throttled_until:
            wait = {"retry-after": str(math.ceil(self._throttled_until - now))}
            body = {"message": "You have exceeded a secondary rate limit."}
            return self._status, body, wait if self._says_when else {}
        if not self.remaining:
            return self._status, {"message": "API rate limit exceeded"}, {}
        return None

    def headers(self):
        values = {"limit": self.limit, "remaining": self.remaining, "reset": self.reset}
        values |= {"used": self.limit - self.remaining, "resource": "core"}
        return {f"x-ratelimit-{name}": str(value) for name, value in values.items()}
