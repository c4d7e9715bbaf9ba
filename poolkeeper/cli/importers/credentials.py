"""Keeps credentials that were written into a manifest out of the output.

The importer never copies Secrets or inline Helm credentials. In the fields that it does copy, it
recognises a credential by its name, by its format, or because a Secret has the same value.
"""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from poolkeeper.api.kinds import Json
from poolkeeper.cli.importers.fields import field_path
from poolkeeper.cli.importers.pods import from_secret
from poolkeeper.cli.importers.redaction import REDACTED, WORDS, KnownValues, redact
from poolkeeper.cli.manifests.yaml_text import Location

_CREDENTIAL_NAME = re.compile(
    rf"(?:{WORDS}|(?:^|[-_.])(?:pass|pwd|pat|auth|dsn))(?:(?:base|base64|b64|data|value|\d+)?$|[-_.])",
    re.IGNORECASE,
)
# A name with one of these suffixes refers to a credential, but does not hold one.
_HARMLESS_SUFFIX = re.compile(
    r"[-_.](?:file|path|dir|name|ref|url|uri|endpoint|host|port|id|arn|type|mode|method|provider"
    r"|header|scopes?|audience|issuer|domain|region|namespace|version|ttl|timeout|seconds|expiry"
    r"|lifetime|interval|limit|count|length|size|enabled|required|policy|user|username)s?$",
    re.IGNORECASE,
)
_HARMLESS = re.compile(
    r"\s*|true|false|yes|no|none|[01]|(\w+ )?\$(\([\w.-]+\)|\{[\w.]+\}|(?-i:[A-Z_]+))"
    r"|/(etc|var|run|mnt|opt|home|tmp|app|vault|secrets?)(/[\w.-]+)+|(/[\w.-]+)+\.[a-z]{3,4}",
    re.IGNORECASE,
)
# Kubernetes' own fields, and annotations that name a Secret without holding one.
_REFERENCE = re.compile(r"automountServiceAccountToken|checksum/.*|[^/]*/.*secret", re.IGNORECASE)


def _is_named_as_credential(name: object, text: str) -> bool:
    # A bare KEY is a credential in STRIPE_KEY, but not in a selector's `key` or `topologyKey`.
    by_name = _CREDENTIAL_NAME.search(str(name)) and not _HARMLESS_SUFFIX.search(str(name))
    by_name = by_name or (str(name).endswith("_KEY") and len(text) >= 16)
    return bool(by_name) and not _HARMLESS.fullmatch(text)


def _declared(value: Any) -> Iterator[str]:
    """The credentials in Secrets and in Helm values."""
    if isinstance(value, list):
        for item in value:
            yield from _declared(item)
    elif isinstance(value, dict):
        holders = ("data", "stringData") if value.get("kind") == "Secret" else ()
        for holder, members in value.items():
            if holder not in (*holders, "githubConfigSecret") or not isinstance(members, dict):
                yield from _declared(members)
                continue
            for key, text in members.items():
                if isinstance(text, str) and not _HARMLESS_SUFFIX.search(f"_{key}"):
                    yield text.strip()
                    with suppress(ValueError):
                        yield base64.b64decode(text, validate=True).decode().strip()


class Redactor:
    """Removes credentials from manifests, in place, and yields advice about each."""

    def __init__(self, given: Iterable[Json]) -> None:
        self._known = KnownValues(_declared(list(given)))

    def move_to_secret(self, pod: Json, secret: str) -> Iterator[str]:
        """Make the pod's containers read their credentials from a Secret."""
        values: dict[str, dict[object, int]] = {}

        def reference(variable: str, value: object, where: str) -> tuple[Json, str]:
            key = re.sub(r"[^\w.-]|\.(?=\d+$)", "_", variable)
            seen = values.setdefault(key, {})
            # Containers may give one variable different values.
            key += f".{number + 1}" if (number := seen.setdefault(value, len(seen))) else ""
            return from_secret(variable, secret, key), (
                f"{where} looks like a credential, and is not printed; put its value in the Secret"
                f" {secret}, under the key {key}"
            )

        for container in (*pod.get("initContainers", ()), *pod["containers"]):
            owner = f"of container {container.get('name')}"
            for variable in container.get("env", ()):
                name, value = str(variable.get("name")), variable.get("value")
                if self._cleaned(name, value) != value:
                    replacement, advice = reference(name, value, f"env {name} {owner}")
                    del variable["value"]
                    variable |= replacement
                    yield advice
            for part in ("command", "args"):
                words = container.get(part) or []
                for index, (before, word) in enumerate(zip(["", *words], words[:], strict=False)):
                    follows_flag = re.fullmatch(r"--?[\w-]+", str(before)) and str(word)[:1] != "-"
                    if self._cleaned(before if follows_flag else "", word) != word:
                        name = f"{part.upper()}_{index}"
                        variable, advice = reference(name, word, f"{part}[{index}] {owner}")
                        container.setdefault("env", []).append(variable)
                        words[index] = f"$({name})"
                        yield advice

    def redact_in_place(self, value: Any, at: Location = ()) -> Iterator[str]:
        """Replace the credentials in fields that cannot refer to a Secret."""
        if not isinstance(value, dict | list):
            return
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            name = value.get("name") if isinstance(value, dict) and key == "value" else key
            is_label = bool(at) and at[-1] in ("labels", "matchLabels", "nodeSelector")
            cleaned = self._cleaned(
                "" if is_label or _REFERENCE.fullmatch(str(name)) else name, item
            )
            if cleaned is not item:
                value[key] = cleaned
                yield (
                    f"{field_path((*at, key))} in the output looks like a credential, and says"
                    f" {REDACTED}; put the value back, or read it from a Secret"
                )
            yield from self.redact_in_place(item, (*at, key))

    def _cleaned(self, name: object, value: object) -> object:
        """The value itself, unless it holds a credential."""
        if type(value) is bool or not isinstance(value, str | int):
            return value
        if _is_named_as_credential(name, text := str(value)):
            return REDACTED
        cleaned = redact(self._known.redact(text))
        return value if cleaned == text else cleaned
