"""What the importer tells its user."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum


class Level(StrEnum):
    ERROR = "error"
    """The object was not converted."""
    TODO = "to do"
    """The pool needs this done before it works as the original did."""
    WARNING = "warning"
    DROPPED = "dropped"
    """A field that is not carried over."""
    SKIPPED = "skipped"
    """An object that the importer does not convert."""


@dataclass(frozen=True)
class Note:
    """Names objects and fields, and quotes no value that could be a credential."""

    level: Level
    position: str
    subject: str
    text: str

    def softened(self, level: Level, outcome: str) -> "Note":
        """An error that stops only a part of the conversion."""
        return replace(self, level=level, text=f"{self.text}; {outcome}")


def report(notes: list[Note]) -> Iterator[str]:
    """A line for each note, with the most severe last, where they stay on the screen."""
    for level in reversed(Level):
        for note in dict.fromkeys(notes):
            if note.level is level:
                yield f"{level}: {note.position}: {note.subject}: {note.text}"
