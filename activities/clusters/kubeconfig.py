"""Parses a WorkerCluster's kubeconfig, which is less trusted than a local file.

A kubeconfig can name the operator's files and run programs. So only the listed fields are accepted,
and no message quotes a value.
"""

import base64
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import yaml

from poolkeeper.activities.errors import ExternalError
from poolkeeper.api.kinds import Json

_HARMLESS = {"extensions", "disable-compression"}
_CLUSTER_FIELDS = {"server", "certificate-authority-data", "tls-server-name", *_HARMLESS}
_USER_FIELDS = {"token", "client-certificate-data", "client-key-data", "exec", *_HARMLESS}
_FIXES = {
    "certificate-authority": "use certificate-authority-data",
    "client-certificate": "use client-certificate-data",
    "client-key": "use client-key-data",
    "tokenFile": "use token",
    "insecure-skip-tls-verify": "give certificate-authority-data",
}
# A variable with one of these prefixes could make an allowed command run any code.
_CODE_VARIABLES = re.compile("PATH|LD_|DYLD_|PYTHON|BASH_|ENV(?!IRONMENT)|NODE_|PERL|RUBY|GCONV_")


@dataclass(frozen=True)
class Plugin:
    api_version: str
    argv: tuple[str, ...]
    env: dict[str, str] = field(repr=False)
    cluster_info: Json | None


@dataclass(frozen=True)
class Credential:
    token: str = field(default="", repr=False)
    certificate: str = field(default="", repr=False)
    key: str = field(default="", repr=False)


@dataclass(frozen=True)
class Kubeconfig:
    server: str
    authority: str | None
    server_name: str | None
    credential: Credential | Plugin


def parse_kubeconfig(text: bytes, allowed_plugins: frozenset[str]) -> Kubeconfig:
    """Parse the kubeconfig's current context, or its only context."""
    try:
        return _parse(yaml.safe_load(text), allowed_plugins)
    except (yaml.YAMLError, RecursionError):
        raise _invalid("it is not YAML or JSON") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise _invalid("a field is missing, or has the wrong form") from None


def _parse(config: Json, allowed_plugins: frozenset[str]) -> Kubeconfig:
    contexts = config.get("contexts") or []
    chosen = config.get("current-context") or (contexts[0]["name"] if len(contexts) == 1 else None)
    context = _entry(config, "context", chosen)
    cluster = _only(_entry(config, "cluster", context.get("cluster")), _CLUSTER_FIELDS)
    user = _only(_entry(config, "user", context.get("user")), _USER_FIELDS)

    url = urlsplit(_text(cluster["server"]))
    if url.scheme != "https" or not url.hostname or url.username or url.query or url.port == 0:
        raise _refused("its server must be an https URL, without credentials")
    credential: Credential | Plugin
    if "exec" in user:
        credential = _plugin(user["exec"], cluster, allowed_plugins)
    else:
        pair = _decoded(user, "client-certificate-data"), _decoded(user, "client-key-data")
        credential = checked(Credential(_text(user.get("token", "")).strip(), *pair))
    authority = _decoded(cluster, "certificate-authority-data") or None
    server_name = _text(cluster.get("tls-server-name", "")) or None
    for name in filter(None, (url.hostname, server_name)):
        name.encode("idna")  # Raises for an invalid host name.
    return Kubeconfig(url.geturl().rstrip("/"), authority, server_name, credential)


def checked(credential: Credential) -> Credential:
    token = credential.token
    if bool(credential.certificate) != bool(credential.key) or not (token or credential.key):
        raise _invalid("its user needs a token, or a client certificate with its key")
    if not (token.isascii() and token.isprintable()):
        raise _invalid("its token has characters that are not printable ASCII")
    return credential


def _plugin(settings: Json, cluster: Json, allowed: frozenset[str]) -> Plugin:
    command = _text(settings["command"])
    if command not in allowed:
        raise _refused(f"it runs {command[:80]!r}, which --allow-exec-plugin does not name")
    env = {_text(item["name"]): _text(item["value"]) for item in settings.get("env") or ()}
    for name in env:
        if _CODE_VARIABLES.match(name.upper()):
            raise _refused(f"its exec plugin may not set {name[:80]!r}")
    argv = (command, *map(_text, settings.get("args") or ()))
    info = {key: _text(cluster[key]) for key in cluster.keys() - _HARMLESS}
    provided = info if settings.get("provideClusterInfo") else None
    return Plugin(_text(settings["apiVersion"]), argv, env, provided)


def _entry(config: Json, kind: str, name: object) -> Json:
    for entry in config.get(f"{kind}s") or ():
        if isinstance(name, str) and entry["name"] == name:
            return dict(entry[kind])
    raise _invalid(f"it lacks the {kind} to use")


def _only(entry: Json, accepted: set[str]) -> Json:
    given = {key: value for key, value in entry.items() if value not in (None, False, "")}
    for key in sorted(given.keys() - accepted):
        fix = _FIXES.get(key, "only inline credentials and allowed exec plugins are taken")
        raise _refused(f"it has {key[:40]}; {fix}")
    return given


def _decoded(entry: Json, key: str) -> str:
    return base64.b64decode(_text(entry.get(key, ""))).decode("ascii")


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _invalid(cause: str) -> ExternalError:
    return ExternalError("KubeconfigInvalid", f"the kubeconfig is unusable: {cause}")


def _refused(cause: str) -> ExternalError:
    return ExternalError("KubeconfigRefused", f"the kubeconfig is refused: {cause}")
