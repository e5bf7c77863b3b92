"""The modes replace and new-copy for tables: every row travels."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext

import pyarrow as pa

from gds.distribution.changes import Fingerprint, fingerprint
from gds.replication.database import Database, name_of
from gds.replication.memory import Mode
from gds.replication.pairs import Pair
from gds.replication.refresh import Refresh, Serial, settle, transaction
from gds.replication.run import Run
from gds.rows import Rows, schema_of
from gds.shelf import Shelf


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
    # In one SQLite file, a large write and a read would wait for each other.
    reads_first = source.service.address == target.service.address and source.dbms == "SQLite"
    with ExitStack() as stack:
        read = {it.name: _put_by(run, it, source, stack) for it in pairs if reads_first}
        begun = stack.enter_context(transaction(target.service, target.cancellation))
        refresh = Refresh(run, begun)
        refresh.make_way([(it, serial) for it in pairs if run.mode is Mode.REPLACE])
        for pair in pairs:
            with nullcontext(read[pair.name]) if read else source.rows(pair.source, begun.alive) as rows:
                version = Fingerprint(rows.columns)
                load = refresh.replace if run.mode is Mode.REPLACE else refresh.create
                load(pair, Rows(rows.columns, map(version.add, rows.batches)) if run.on_change else rows, serial)
            versions[pair.name] = str(version) if run.on_change else ""
        refresh.commit(as_of)
    return versions


def _put_by(run: Run, pair: Pair, source: Database, files: ExitStack) -> Rows:
    with source.rows(pair.source, source.cancellation) as rows:
        shelf = Shelf(schema := schema_of(rows.columns), files.enter_context(run.attempt.means.spool.file()))
        for batch in rows.batches:
            shelf.put(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
    return Rows(rows.columns, iter(shelf))


def _is_current(run: Run, pair: Pair, source: Database, target: Database) -> bool:
    item = run.memory.items[pair.name]
    if not (item.version and (table := target.find(item.target)) and run.is_last_in(target, table)):
        return False
    with source.rows(pair.source, source.cancellation) as rows:
        return fingerprint(rows, source.cancellation) == item.version
