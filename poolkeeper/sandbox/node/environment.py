"""A container's environment, worked out as a kubelet does it."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api.kinds import CONFIG_MAP, SECRET, Json, Kind
from poolkeeper.sandbox.loopback import HOST

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")


class ConfigError(Exception):
    """The container cannot be started until something that it refers to exists."""


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replace each `$(NAME)` that is defined, and `$$` by `$`."""
    return _REFERENCE.sub(
        lambda found: "$" if found[0] == "$$" else variables.get(found[1], found[0]), text
    )


def relocate(value: str, folders: Mapping[str, Path]) -> str:
    """Nothing can be mounted without root, so a path under a mount is pointed at its files."""
    for mount_path, folder in folders.items():
        if value == mount_path or value.startswith(f"{mount_path}/"):
            return str(folder) + value.removeprefix(mount_path)
    return value


@dataclass(frozen=True)
class Environment:
    client: KubeClient
    pod: Json
    ip: str

    async def of(self, container: Json) -> dict[str, str]:
        variables: dict[str, str] = {}
        for source in container.get("envFrom", ()):
            for field, kind in (("configMapRef", CONFIG_MAP), ("secretRef", SECRET)):
                if field in source:
                    data = await self._data(kind, source[field])
                    variables |= {source.get("prefix", "") + key: data[key] for key in data}
        for entry in container.get("env", ()):
            if "valueFrom" not in entry:
                variables[entry["name"]] = expand(entry.get("value", ""), variables)
            elif (value := await self._value_from(entry["valueFrom"])) is not None:
                variables[entry["name"]] = value
        return variables

    async def mount(self, container: Json, root: Path) -> dict[str, Path]:
        """Write Secret and ConfigMap volumes under `root`. Returns each mount's real folder."""
        volumes = {volume["name"]: volume for volume in self.pod["spec"].get("volumes", ())}
        folders = {}
        for mount in container.get("volumeMounts", ()):
            match volumes.get(mount["name"]):
                case {"secret": source}:
                    data = await self._data(SECRET, source | {"name": source["secretName"]})
                case {"configMap": source}:
                    data = await self._data(CONFIG_MAP, source)
                case _:
                    continue
            folder = folders[mount["mountPath"].rstrip("/")] = root / mount["name"]
            for item in source.get("items") or ({"key": key, "path": key} for key in data):
                if item["key"] not in data:
                    raise ConfigError(f"volume {mount['name']} has no key {item['key']}")
                (folder / item["path"]).parent.mkdir(parents=True, exist_ok=True)
                (folder / item["path"]).write_text(data[item["key"]], errors="surrogateescape")
        return folders

    async def _value_from(self, source: Json) -> str | None:
        match source:
            case {"fieldRef": reference}:
                return self._field(reference["fieldPath"])
            case {"secretKeyRef": reference}:
                return await self._key(SECRET, reference)
            case {"configMapKeyRef": reference}:
                return await self._key(CONFIG_MAP, reference)
        raise ConfigError(f"the sandbox does not support {', '.join(source)}")

    def _field(self, path: str) -> str:
        if subscript := _SUBSCRIPT.fullmatch(path):
            return str(self.pod["metadata"].get(subscript[1], {}).get(subscript[2], ""))
        section, _, name = path.partition(".")
        if section == "status":
            return self.ip if name.startswith("podIP") else HOST
        return str(self.pod[section].get(name, ""))

    async def _key(self, kind: Kind, reference: Json) -> str | None:
        value = (await self._data(kind, reference)).get(reference["key"])
        if value is None and not reference.get("optional"):
            holder = f"{kind.name} {self.pod['metadata']['namespace']}/{reference['name']}"
            raise ConfigError(f"couldn't find key {reference['key']} in {holder}")
        return value

    async def _data(self, kind: Kind, reference: Json) -> dict[str, str]:
        obj = await self.client.get(kind, self.pod["metadata"]["namespace"], reference["name"])
        if obj is None and not reference.get("optional"):
            raise ConfigError(f'{kind.name.lower()} "{reference["name"]}" not found')
        data: dict[str, str] = (obj or {}).get("data", {})
        if kind != SECRET:
            return data
        return {key: base64.b64decode(data[key]).decode(errors="surrogateescape") for key in data}
