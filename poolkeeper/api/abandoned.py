"""The record that `poolkeeper abandon` leaves, on the pool and on the cluster or registry."""

from pydantic import AwareDatetime, Field

from poolkeeper.api.model import Model


class Abandoned(Model):
    """Something that a pool was told to stop waiting for."""

    target: str
    """The cluster or registry."""

    request: str
    """The entry of the abandon annotation that asked for this."""

    at: AwareDatetime
    """When the pool stopped waiting."""

    left: list[str] = Field([])
    """What is known to have been left in the cluster or registry."""
