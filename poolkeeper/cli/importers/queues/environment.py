"""A container's variables, as far as the input gives their values.

A value that is not known stays in the text as `$(NAME)`, so the rest of the text can be read.
"""

import re
from collections.abc import Callable

from poolkeeper.cli.importers.fields import Field
from poolkeeper.cli.importers.inputs import Source

POD_NAME, HOSTNAME = "$(metadata.name)", "$(HOSTNAME)"
REFERENCE = re.compile(r"\$\$|\$\(([\w.-]+)\)")

# Variables that refer to each other can double in length with each line.
_MOST_EXPANDED = 200_000


class Environment:
    def __init__(
        self, container: Field, namespace: str | None, config_map: Callable[[str], Source | None]
    ) -> None:
        self.values: dict[str, str] = {}
        self.origins: dict[str, str] = {}
        """Where each variable of unknown value comes from."""
        self.unread: list[str] = []
        """The sources of envFrom whose variables are not known."""
        self._config_map = config_map
        self._fields = {"metadata.name": POD_NAME, "metadata.namespace": namespace}
        self._room = _MOST_EXPANDED
        sources = container["envFrom"].value
        for source in sources if isinstance(sources, list) else ():
            self._add_all(source)
        for variable in container["env"]:
            self._add(_text(variable.value, "name"), variable.value)

    def expand(self, text: str) -> str:
        """The text with each `$(NAME)` replaced, as the kubelet does it."""
        return REFERENCE.sub(lambda match: self.value_of(match[1]) if match[1] else "$", text)

    def value_of(self, name: str) -> str:
        value = self.values.get(name)
        if value is None or len(value) > self._room:
            return f"$({name})"
        self._room -= len(value)
        return value

    def _add_all(self, source: object) -> None:
        if name := _text(source, "secretRef", "name"):
            self.unread.append(f"the Secret {name}")
        elif name := _text(source, "configMapRef", "name"):
            if self._config_map(name) is None:
                self.unread.append(f"the ConfigMap {name}")
            prefix, data = _text(source, "prefix"), self._data(name)
            self.values |= {f"{prefix}{key}": _text(data, key) for key in data}

    def _add(self, name: str, variable: object) -> None:
        source = _at(variable, "valueFrom")
        if not source:
            self.values[name] = self.expand(_text(variable, "value"))
            return
        value = self._fields.get(_text(source, "fieldRef", "fieldPath"))
        if secret := _text(source, "secretKeyRef", "name"):
            key = _text(source, "secretKeyRef", "key")
            self.origins[name] = f"the key {key} of the Secret {secret}"
        elif config_map := _text(source, "configMapKeyRef", "name"):
            key = _text(source, "configMapKeyRef", "key")
            self.origins[name] = f"the key {key} of the ConfigMap {config_map}"
            value = _text(self._data(config_map), key)
        self.values[name] = value or f"$({name})"

    def _data(self, config_map: str) -> dict[str, object]:
        found = self._config_map(config_map)
        data = found.peek("data") if found else None
        return data if isinstance(data, dict) else {}


def _at(value: object, *keys: str) -> object:
    """The API server checks these fields' shapes, so a wrong shape only counts as absent here."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(value: object, *keys: str) -> str:
    found = _at(value, *keys)
    return str(found) if isinstance(found, str | int) else ""
