"""Repeated list entries, which a pod may have and server-side apply refuses.

Each function gives a list that has no repeated key, and that has the same effect on the pod.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeGuard

from poolkeeper.api.kinds import Json

# `$$` is an escaped dollar sign.
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_MOST_FOR_ONE_PORT = 2


def without_repeats(spec: Json) -> Json:
    """A pod's spec. What is malformed is left for the API server to refuse."""
    spec = _changed(spec, hostAliases=_merge_aliases, imagePullSecrets=_distinct)
    for key in ("initContainers", "containers"):
        if containers := spec.get(key):
            spec[key] = [_changed(c, env=_merge_env, ports=_merge_ports) for c in containers]
    return spec


def unmergeable(container: Json) -> str | None:
    """Name a repeated entry of the container for which there is no equivalent, and the remedy."""
    env, ports = container.get("env"), container.get("ports")
    seen = set()
    for index, variable in enumerate(env if _is_objects(env) else ()):
        if (name := str(variable.get("name"))) in seen and _is_optional(variable):
            return f"env[{index}] is optional and repeats an earlier name; remove one of them"
        seen.add(name)
    if _is_objects(ports) and _repeats_a_port(_merge_ports(ports)):
        return "ports has one port under too many names or host ports; TCP may have two, others one"
    return None


def _changed(obj: Json, **merges: Callable[[list[Json]], list[Json]]) -> Json:
    return obj | {
        key: merge(obj[key]) for key, merge in merges.items() if _is_objects(obj.get(key))
    }


def _is_objects(value: Any) -> TypeGuard[list[Json]]:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _distinct(entries: list[Json]) -> list[Json]:
    return list({str(entry): entry for entry in entries}.values())


def _merge_aliases(aliases: list[Json]) -> list[Json]:
    by_address: dict[str, Json] = {}
    for alias in aliases:
        earlier = by_address.get(address := str(alias.get("ip")), {}).get("hostnames")
        later = alias.get("hostnames") or []
        if earlier and isinstance(earlier, list) and isinstance(later, list):
            alias = alias | {"hostnames": [*earlier, *later]}
        by_address[address] = alias
    return list(by_address.values())


def _merge_env(env: list[Json]) -> list[Json]:
    """The last value wins. An earlier one that a $(NAME) refers to stays, under another name."""
    last = {str(variable.get("name")): index for index, variable in enumerate(env)}
    if len(last) == len(env):
        return env
    renamed: dict[str, str] = {}
    referred: set[str] = set()

    def redirect(reference: re.Match[str]) -> str:
        if (name := renamed.get(reference[1])) is None:
            return reference[0]
        referred.add(name)
        return f"$({name})"

    merged = []
    for index, variable in enumerate(env):
        if isinstance(value := variable.get("value"), str):
            variable = variable | {"value": _REFERENCE.sub(redirect, value)}
        if last[name := str(variable.get("name"))] == index:
            renamed.pop(name, None)
        else:
            renamed[name] = f"POOLKEEPER_SHADOWED_{index}"
        merged.append((renamed.get(name), variable))
    return [
        variable | {"name": new_name} if new_name else variable
        for new_name, variable in merged
        if new_name is None or new_name in referred
    ]


def _is_optional(variable: Json) -> bool:
    """If its source is missing, the kubelet skips such a variable and keeps the earlier value."""
    sources = variable.get("valueFrom")
    return isinstance(sources, dict) and any(
        isinstance(source, dict) and source.get("optional") for source in sources.values()
    )


def _merge_ports(ports: list[Json]) -> list[Json]:
    """Entries for one port become one, unless a field such as the name differs."""
    if not _repeats_a_port(ports):
        return ports
    groups: dict[tuple[str, str], list[Json]] = defaultdict(list)
    for port in ports:
        group = groups[_port_key(port)]
        for index, other in enumerate(group[:_MOST_FOR_ONE_PORT]):
            if all(other.get(key, value) == value for key, value in port.items()):
                group[index] = other | port
                break
        else:
            group.append(port)
    for (_, protocol), group in groups.items():
        if protocol == "TCP" and len(group) == _MOST_FOR_ONE_PORT:
            # To server-side apply an empty protocol is another key. It then defaults to TCP.
            group[:] = group[0] | {"protocol": "TCP"}, group[1] | {"protocol": ""}
    return [port for group in groups.values() for port in group]


def _repeats_a_port(ports: list[Json]) -> bool:
    keys = {(str(port.get("containerPort")), str(port.get("protocol", "TCP"))) for port in ports}
    return len(keys) < len(ports)


def _port_key(port: Json) -> tuple[str, str]:
    return str(port.get("containerPort")), str(port.get("protocol") or "TCP")
