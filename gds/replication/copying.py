"""The modes replace and new-copy for tables: every row travels."""

import hashlib
import io
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.csv

from gds.replication.database import Database, name_of
from gds.replication.memory import Mode
from gds.replication.pairs import Pair
from gds.replication.refresh import Refresh, Serial, settle, transaction
from gds.replication.run import Run
from gds.rows import Rows


def copy(run: Run, pairs: Sequence[Pair], source: Database, target: Database) -> None:
    if not (due := [it for it in pairs if run.memory.items[it.name].run != run.attempt.run]):
        return
    # If an earlier attempt committed, the target keeps those rows and skips these.
    is_sure, as_of = run.memory.in_doubt is None, run.memory.in_doubt or run.now()
    if not (run.on_change and is_sure and all(_is_current(run, it, source, target) for it in pairs)):
        versions = _send(run, pairs, source, target, as_of)
        for pair in pairs:
            item = run.memory.items[pair.name]
            item.target, item.version = name_of(pair.target), versions[pair.name] if is_sure else ""
    for pair in due:
        settle(run, pair, as_of)


def _send(run: Run, pairs: Sequence[Pair], source: Database, target: Database, as_of: float) -> dict[str, str]:
    serial, versions = Serial(run.attempt.path, run.attempt.run), {}
    with transaction(target.service, target.cancellation) as begun:
        refresh = Refresh(run, begun)
        refresh.make_way([(it, serial) for it in pairs if run.mode is Mode.REPLACE])
        for pair in pairs:
            with source.service.rows(source.query_of(pair.source), [], begun.alive) as rows:
                version = _Version(rows)
                load = refresh.replace if run.mode is Mode.REPLACE else refresh.create
                load(pair, Rows(rows.columns, version.batches()) if run.on_change else rows, serial)
            versions[pair.name] = version.digest.hexdigest() if run.on_change else ""
        refresh.commit(as_of)
    return versions


def _is_current(run: Run, pair: Pair, source: Database, target: Database) -> bool:
    item = run.memory.items[pair.name]
    if not (item.version and (table := target.find(item.target)) and run.is_last_in(target, table)):
        return False
    with source.service.rows(source.query_of(pair.source), [], source.cancellation) as rows:
        for _ in (version := _Version(rows)).batches():
            pass
    return version.digest.hexdigest() == item.version


class _Version:
    """A digest of the rows that have passed, however they were batched. Rows in another order only cost a copy."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.digest = hashlib.sha256(repr([it.name for it in rows.columns]).encode())

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self._rows.batches:
            flat = pa.Table.from_batches([batch]).flatten()
            pyarrow.csv.write_csv(flat, text := io.BytesIO(), pyarrow.csv.WriteOptions(include_header=False))
            self.digest.update(text.getbuffer())
            yield batch
