"""What the state database says of one queue: its head, its deliveries and each reader's place."""

import json
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import sqlalchemy

from gds.rows.files import RowsFileWriter
from gds.services.distribution.state_tables import deliveries, queue_heads, queue_places


@dataclass(frozen=True)
class QueueHead:
    # Every delivery's id begins with it.
    identity: str = field(default_factory=lambda: secrets.token_hex(12))
    number: int = 0
    # The last run that published, and the last of a publication's deliveries that was passed on.
    run: int = 0
    source: int = 0
    # Digests of the latest requestIds with which rows were handed in, each followed by a digest of its file.
    requests: Sequence[str] = ()
    # What the next read is compared with: a file of keys and digests, or one digest of all the rows.
    baseline: str = ""
    fingerprint: str = ""


@dataclass(frozen=True)
class QueueEntry:
    file: str
    size: int
    # The row at which each batch starts, and last the count of all rows.
    starts: Sequence[int]
    inserts: int
    updates: int = 0
    deletes: int = 0
    has_changes: bool = False
    is_whole: bool = True
    # It repeats what the other readers have had, for those who have had nothing.
    is_for_newcomers: bool = False
    key: Sequence[str] = ()
    name: str = ""
    published: float = 0
    number: int = 0

    @classmethod
    def finishing(cls, writer: RowsFileWriter) -> Self:
        """Finish the file durably, and give its entry, in which the rows are a full snapshot."""
        file = writer.finish(durable=True)
        return cls(file.path.name, file.path.stat().st_size, file.starts, file.row_count)


@dataclass(frozen=True)
class ReaderPosition:
    # When it joined, or came back.
    since: float
    # The last delivery that it has had.
    number: int = 0
    is_newcomer: bool = True
    # Neither of the last two holds the queue. One that rests is as good as gone, so deliveries wait for another.
    role: Literal["reading", "lapsed", "resting"] = "reading"
    # A digest of where its deliveries go, or of how they are shaped. Changes fit only the rows that went the same way.
    aim: str = ""

    def owed(self, entries: Iterable[QueueEntry]) -> list[QueueEntry]:
        owed: list[QueueEntry] = []
        for entry in entries if self.role == "reading" else ():
            is_new = self.is_newcomer and not owed
            if entry.number > self.number and (entry.is_whole if is_new else not entry.is_for_newcomers):
                owed.append(entry)
        return owed


@dataclass(frozen=True)
class QueueContents:
    head: QueueHead
    # In order.
    entries: Sequence[QueueEntry]
    # By the reader's path.
    places: dict[str, ReaderPosition]

    @classmethod
    def read(cls, state: sqlalchemy.Connection, path: str) -> Self:
        head = state.scalar(sqlalchemy.select(queue_heads.c.facts).where(queue_heads.c.path == path))
        entries = state.execute(deliveries.select().where(deliveries.c.path == path).order_by(deliveries.c.number))
        waiting = [QueueEntry(**json.loads(it.facts)) for it in entries]
        places = state.execute(queue_places.select().where(queue_places.c.queue == path))
        return cls(
            QueueHead(**json.loads(head or "{}")),
            waiting,
            {it.path: ReaderPosition(**json.loads(it.facts)) for it in places},
        )

    def trimmed(self) -> "QueueContents":
        """Without what every reader has passed. With no reader, all of it waits."""
        if all(it.role == "resting" for it in self.places.values()):
            return self
        owed = {entry.number for place in self.places.values() for entry in place.owed(self.entries)}
        return QueueContents(self.head, [it for it in self.entries if it.number in owed], self.places)

    def write(self, state: sqlalchemy.Connection, path: str, old: "QueueContents") -> None:
        if self.head != old.head:
            state.execute(queue_heads.delete().where(queue_heads.c.path == path))
            state.execute(queue_heads.insert().values(path=path, facts=_written(self.head)))
        if gone := {it.number for it in old.entries} - {it.number for it in self.entries}:
            state.execute(deliveries.delete().where(deliveries.c.path == path, deliveries.c.number.in_(gone)))
        for entry in self.entries:
            if entry.number > old.head.number:
                state.execute(deliveries.insert().values(path=path, number=entry.number, facts=_written(entry)))
        for reader in {*self.places, *old.places}:
            if (place := self.places.get(reader)) != old.places.get(reader):
                state.execute(queue_places.delete().where(queue_places.c.path == reader))
                if place:
                    state.execute(queue_places.insert().values(path=reader, queue=path, facts=_written(place)))


def _written(facts: QueueHead | QueueEntry | ReaderPosition) -> str:
    return json.dumps(vars(facts))
