"""Reading an object so that nothing is lost in silence.

A converter gets values only through a `Field`, which records what was taken or explained. The rest
is reported afterwards, so a field that no converter has heard of is named too.
"""

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from poolkeeper.api.kinds import Json
from poolkeeper.cli.importers.notes import Level, Note
from poolkeeper.cli.manifests.documents import Document
from poolkeeper.cli.manifests.yaml_text import VARIABLE, Location

NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_DURATION = re.compile(r"0|([0-9]{1,6}(\.[0-9]{1,9})?(ns|us|ms|s|m|h))+")


class Unconvertible(Exception):
    def __init__(self, note: Note) -> None:
        super().__init__(note.text)
        self.note = note


def is_variable(value: Any) -> bool:
    """Whether it is yet to be expanded, and so cannot be judged."""
    return isinstance(value, str) and bool(VARIABLE.search(value) or re.match(r"\$[A-Z_]", value))


def spell(at: Location) -> str:
    parts = (
        f".{part}" if isinstance(part, str) and re.fullmatch(r"[\w-]+", part) else f"[{part}]"
        for part in at
    )
    return "".join(parts).removeprefix(".")


@dataclass
class Ledger:
    """What has become of one document's fields."""

    document: Document
    subject: str
    settled: set[Location] = field(default_factory=set)
    opened: set[Location] = field(default_factory=set)
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class Field:
    ledger: Ledger
    at: Location
    value: Any
    """To decide by. What goes into the output is taken."""

    def __bool__(self) -> bool:
        return self.value not in (None, "", [], {})

    def __getitem__(self, key: str) -> "Field":
        self._open(dict, "a mapping")
        return Field(self.ledger, (*self.at, key), self.value.get(key) if self else None)

    def __iter__(self) -> Iterator["Field"]:
        self._open(list, "a list")
        for index, item in enumerate(self.value or ()):
            yield Field(self.ledger, (*self.at, index), item)

    def members(self) -> dict[str, "Field"]:
        self._open(dict, "a mapping")
        return {key: self[key] for key in self.value or ()}

    def take(self) -> Any:
        self.ledger.settled.add(self.at)
        return copy.deepcopy(self.value)

    def text(self) -> str | None:
        if isinstance(self.value, dict | list | bool | float) and self:
            self.refuse("must be text")
        value = self.take()
        return (value if isinstance(value, str) else str(value)) if self else None

    def required(self) -> str:
        return self.text() or self.refuse("is missing")

    def name(self) -> str | None:
        text = self.text()
        if text and not (is_variable(text) or NAME.fullmatch(text)):
            self.refuse("must be a Kubernetes name, of lower-case letters, digits, - and .")
        return text

    def number(self) -> int | str | None:
        value = self.take()
        if not self or is_variable(value):
            return value or None
        if not re.fullmatch(r"[0-9]{1,9}", str(value)):
            self.refuse("must be a whole number, and not negative")
        return int(value)

    def flag(self, default: bool) -> bool:
        if self and str(self.value).lower() not in ("true", "false"):
            self.refuse("must be true or false, since the pool's layout depends on it")
        return str(self.take()).lower() == "true" if self else default

    def duration(self) -> str | None:
        text = self.text()
        if text and not (is_variable(text) or (_DURATION.fullmatch(text) and len(text) <= 32)):
            self.refuse("must be a duration such as 90s, 15m or 1h30m")
        return text

    def mapping(self) -> Json:
        self._open(dict, "a mapping")
        return self.take() or {}

    def mappings(self) -> list[Json]:
        return [item.mapping() for item in self]

    def drop(self, advice: str) -> None:
        if self and not self._is_settled():
            self.say(Level.DROPPED, advice)
        self.take()

    def say(self, level: Level, text: str) -> None:
        self.ledger.notes.append(self._note(level, text))

    def refuse(self, cause: str) -> NoReturn:
        raise Unconvertible(self._note(Level.ERROR, cause))

    def leftovers(self) -> Iterator["Field"]:
        """The outermost fields of which nothing was taken or explained."""
        if self.at in self.ledger.settled or self.value is None:
            return
        if self.at not in self.ledger.opened:
            yield self
        elif self:
            for child in self if isinstance(self.value, list) else self.members().values():
                yield from child.leftovers()

    def strings(self) -> Iterator["Field"]:
        """Every string at any depth. Looking settles nothing."""
        if isinstance(self.value, str):
            yield self
        elif isinstance(self.value, dict | list):
            pairs = self.value.items() if isinstance(self.value, dict) else enumerate(self.value)
            for key, item in pairs:
                yield from Field(self.ledger, (*self.at, key), item).strings()

    def _open(self, shape: type, name: str) -> None:
        if self and not isinstance(self.value, shape):
            self.refuse(f"must be {name}")
        self.ledger.opened.add(self.at)

    def _is_settled(self) -> bool:
        return any(self.at[:length] in self.ledger.settled for length in range(len(self.at) + 1))

    def _note(self, level: Level, text: str) -> Note:
        position = self.ledger.document.position(self.at)
        text = f"{spell(self.at)}: {text}" if self.at else text
        return Note(level, position, self.ledger.subject, text)


def either(*spellings: Field) -> Field:
    """The first that is given. If another is too, it is left over."""
    return next(filter(None, spellings), spellings[0])
