"""Calls to a scheduler's HTTP API, bounded in time and size, and what their errors mean."""

import re
from collections.abc import Mapping

import aiohttp

from poolkeeper.activities import tracing
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries import connecting
from poolkeeper.api.kinds import Json
from poolkeeper.api.systems.http import TOKEN

TIMEOUT = 5.0
MAX_REPLY = 4 * 2**20
_CONNECTIONS = 32


class HttpConnection:
    """Every failure is an `ExternalError`, which quotes nothing that the server sent."""

    def __init__(self, url: str, secret: Mapping[str, bytes]) -> None:
        self.url = url.rstrip("/")
        self._tls = connecting.tls_context(secret, encrypted=url.startswith("https:"))
        self._headers = {
            "Accept": "application/json",
            "Accept-Encoding": "identity",
            "User-Agent": "poolkeeper",
        }
        if token := secret.get(TOKEN, b"").strip():
            if not re.fullmatch(rb"[!-~]+", token):
                raise connecting.unusable(f"{TOKEN} has a space or is not printable ASCII")
            self._headers["Authorization"] = f"Bearer {token.decode()}"
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        await self._open().close()

    async def call(
        self, method: str, path: str, query: Mapping[str, str], body: Json | None = None
    ) -> tuple[int, bytes]:
        """Return the status, which is 200 or 409, and the body."""
        with tracing.http_span("scheduler", method, self.url + path):
            return await self._call(method, path, query, body)

    async def _call(
        self, method: str, path: str, query: Mapping[str, str], body: Json | None
    ) -> tuple[int, bytes]:
        session = self._open()
        if session.closed:
            raise ExternalError("RegistryUnreachable", f"the connection to {self.url} was replaced")
        try:
            async with session.request(
                method,
                self.url + path,
                params=query,
                json=body,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=TIMEOUT),
            ) as response:
                if response.status not in (200, 409):
                    raise self._error_for(response.status)
                if (reply := await connecting.read_at_most(response, MAX_REPLY)) is None:
                    raise self.failing(f"sent a reply of more than {MAX_REPLY // 2**20} MiB")
                return response.status, reply
        except (aiohttp.ClientResponseError, aiohttp.ClientPayloadError):
            raise self.failing("did not answer in well-formed HTTP") from None
        except aiohttp.InvalidURL:
            raise ExternalError("RegistryUnreachable", f"{self.url} is not a valid URL") from None
        except (aiohttp.ClientError, OSError) as error:
            message = f"no answer from {self.url}: {connecting.describe_failure(error)}"
            raise ExternalError("RegistryUnreachable", message) from None

    def failing(self, what: str) -> ExternalError:
        return ExternalError("RegistryFailing", f"{self.url} {what}")

    def _open(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=self._tls or True, limit=_CONNECTIONS),
                headers=self._headers,
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
            )
        return self._session

    def _error_for(self, status: int) -> ExternalError:
        answered = f"answered {status}"
        if status in (401, 403):
            return ExternalError("CredentialsRefused", f"{self.url} {answered}: check the {TOKEN}")
        if status == 429:
            return ExternalError("RateLimited", f"{self.url} {answered}: too many requests")
        if status in (400, 422):
            return ExternalError("Refused", f"{self.url} {answered}")
        if status in (404, 405):
            return self.failing(f"{answered}: check the url")
        if 300 <= status < 400:
            return self.failing(f"{answered}, and redirects are not followed")
        return self.failing(answered)
