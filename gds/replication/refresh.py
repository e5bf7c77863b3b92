"""One transaction at the target, in which all of a job's tables change together."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from gds import documents, markup
from gds.cancellation import Cancellation
from gds.errors import GdsError, SqlError
from gds.formats.arrow import encode
from gds.formats.base import Options
from gds.markup import GDS, element
from gds.reaching.data_service import DataService
from gds.replication.database import name_of
from gds.replication.pairs import Pair
from gds.replication.run import Run
from gds.rows import Rows


@dataclass(frozen=True)
class Transaction:
    """It keeps to one session. On another, a load would commit by itself."""

    service: DataService
    session: str
    alive: Cancellation

    def perform(self, document: bytes) -> None:
        self.service.link.call(self.session, element(GDS("perform"), markup.parse(document)), self.alive)

    def send(self, document: bytes, chunks: Iterator[bytes]) -> None:
        self.perform(document)
        self.service.link.put(self.session, documents.SOURCE, chunks, self.alive)


@contextmanager
def transaction(service: DataService, cancellation: Cancellation) -> Iterator[Transaction]:
    """It is refused to one who may not write. The block ends it, or fails and so rolls it back."""
    begin = partial(markup.parse, documents.control("beginTransaction"))
    with service.sessions.performing(begin, service.link, cancellation) as (session, alive):
        yield Transaction(service, session, alive)


@dataclass(frozen=True)
class Serial:
    """What a table's rows are committed once by. Each series has one entry in the target's ledger, however long."""

    series: str
    number: int

    def part(self, name: str) -> "Serial":
        return Serial(f"{self.series} {name}", self.number)


@dataclass
class Refresh:
    run: Run
    transaction: Transaction
    # The rows that it will load, if that is known.
    total: int | None = None
    # What has been sent, by the name of its pair.
    rows: Counter[str] = field(default_factory=Counter)
    sizes: Counter[str] = field(default_factory=Counter)
    _emptied: list[str] = field(default_factory=list)

    def make_way(self, replaced: Sequence[tuple[Pair, Serial]]) -> None:
        """Of the tables that are about to be replaced, empty those that refer to others."""
        children = [(pair, serial) for pair, serial in reversed(replaced) if pair.parents]
        self._emptied = [name_of(pair.target) for pair, _ in children]
        for pair, serial in children:
            document = self._load(pair, {"mode": "replace"}, "jsonl", serial.part("emptied"))
            self.transaction.send(document, iter(()))

    def replace(self, pair: Pair, rows: Rows, serial: Serial) -> None:
        self._send(pair, rows, {"mode": "replace", "create": True}, serial)

    def create(self, pair: Pair, rows: Rows, serial: Serial) -> None:
        self._send(pair, rows, {"create": True}, serial)

    def change(self, pair: Pair, rows: Rows, serial: Serial) -> None:
        """It makes no table, which would hold only the changed rows."""
        self._send(pair, rows, {"mode": "changes"}, serial)

    def commit(self, as_of: float) -> None:
        """Save the memory afterwards, with all that follows from the commit."""
        earlier = (memory := self.run.memory).in_doubt
        memory.in_doubt = earlier or as_of
        self.run.save()
        try:
            self.transaction.perform(documents.control("commitTransaction"))
        except SqlError:
            # The database has refused it.
            memory.in_doubt = earlier
            self.run.save()
            raise
        memory.in_doubt = None
        self.run.attempt.moved(size=self.sizes.total(), rows=self.rows.total())
        self.run.attempt.progress(self.rows.total(), self.rows.total(), "rows")
        for name, size in self.sizes.items():
            memory.items[name].count(self.run.attempt.run, self.rows[name], size)

    def _send(self, pair: Pair, rows: Rows, how: dict[str, object], serial: Serial) -> None:
        def batches() -> Iterator[pa.RecordBatch]:
            for batch in rows.batches:
                self.rows[pair.name] += batch.num_rows
                self.run.attempt.progress(self.rows.total(), self.total, "rows")
                yield batch

        def chunks() -> Iterator[bytes]:
            for chunk in encode(Rows(rows.columns, batches()), Options(lossless=True)):
                self.sizes[pair.name] += len(chunk)
                yield chunk

        self.transaction.send(self._load(pair, how, "arrow", serial), chunks())

    def _load(self, pair: Pair, how: dict[str, object], row_format: str, serial: Serial) -> bytes:
        table = pair.target
        into = {"tableName": table.name, "schema": None if table.in_default_schema else table.schema, **how}
        into["skipComputed"] = True
        # An emptying that ran again without its load would lose the rows, so their ids change together.
        emptied = self._emptied if how.get("mode") == "replace" else []
        request_id = hashlib.sha256(json.dumps([serial.series, into, pair.key, emptied]).encode()).hexdigest()
        return documents.load(into, pair.key, row_format, {}, request_id, serial.number, emptied)


def breaks_a_reference(error: GdsError) -> bool:
    """All three databases say it in these words."""
    return isinstance(error, SqlError) and "foreign key constraint" in error.message.lower()


def settle(run: Run, pair: Pair, as_of: float) -> None:
    """The pair's target has the rows that its source had then."""
    item = run.memory.items[pair.name]
    item.count(run.attempt.run, 0, 0)
    item.as_of, item.fragments = min(as_of, pair.source_as_of or as_of), list(pair.fragments)
