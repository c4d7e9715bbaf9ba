"""A toy worker system, whose scheduler claims workers in an SQLite file."""

from poolkeeper.api.systems.base import Reference, Registration, Settings, System


class ToyRegistry(Settings):
    """An SQLite file, in which a scheduler claims workers."""

    path: str
    """The file's path on the operator's machine."""

    secret_ref: Reference | None = None
    """Unused, because the file needs no credentials."""


ROW = System("Toy", "toy_system", ToyRegistry, Registration.RECORDS, lifecycle="Service")
