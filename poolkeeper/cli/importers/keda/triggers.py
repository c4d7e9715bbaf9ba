"""Reads one trigger of a ScaledObject."""

from poolkeeper.cli.importers.fields import Field, is_variable
from poolkeeper.cli.importers.queues.environment import REFERENCE, Environment


class Trigger:
    def __init__(self, field: Field, environment: Environment | None) -> None:
        self.field, self.metadata, self.type = field, field["metadata"], field["type"].required()
        self._environment = environment
        for key in ("name", "useCachedMetrics"):
            field[key].take()
        if field["metricType"].text() not in (None, "AverageValue"):
            field["metricType"].refuse("autoscale divides the jobs among the workers")

    def has(self, key: str) -> bool:
        """Whether a setting is given, as a value or as the name of a variable of the pod."""
        return any([self.metadata[key].text(), self.metadata[f"{key}FromEnv"].text()])

    def setting(self, key: str, default: str | None = None) -> str | None:
        """None if the setting is given, but the input does not have its value."""
        if not self.has(key):
            return default
        value = self.metadata[key].text()
        if not value and self._environment:
            value = self._environment.values.get(self.metadata[f"{key}FromEnv"].required())
        return None if not value or is_variable(value) or REFERENCE.search(value) else value


def count(field: Field, default: int) -> int:
    if isinstance(value := field.number(), str):
        field.refuse("is a variable, on whose value the conversion depends")
    return default if value is None else value
