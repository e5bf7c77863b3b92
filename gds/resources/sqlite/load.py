"""Loads rows into SQLite, and deletes them by their keys."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from gds.resources.loading import sqlite_values
from gds.resources.relational import KEYS_ALIKE, LoadMode, RowRefused, TargetTable, ValueTaken
from gds.resources.sql.names import quote_name
from gds.resources.sqlite import statements
from gds.resources.sqlite.connection import translated
from gds.rows import DATED, Column, Kind, Rows, each_value, text_and_strays

_REFUSE = "gds_refuse_key"
_UTC = "+00:00"


def load(connection: sqlite3.Connection, target: TargetTable, rows: Rows, mode: LoadMode) -> None:
    if mode in (LoadMode.UPSERT, LoadMode.CHANGES):
        rows = _matching_short_offsets(connection, target, rows)
    _run(connection, rows, partial(_insert, _verb(connection, target), target, rows.columns, mode))


def delete(connection: sqlite3.Connection, target: TargetTable, keys: Rows) -> None:
    def sql(marks: list[str]) -> str:
        pairs = zip((quote_name(column.name) for column in keys.columns), marks, strict=True)
        same = " and ".join(f"{name} = {mark} and {name} = {mark} collate binary" for name, mark in pairs)
        return f"delete from {quote_name(target.table.name)} where {same}"

    _run(connection, _matching_short_offsets(connection, target, keys), sql)


def _matching_short_offsets(connection: sqlite3.Connection, target: TargetTable, rows: Rows) -> Rows:
    """A stored key that ends in `+00`, as version 0.1.0 wrote it, is first rewritten like the one that is given."""
    positions = [index for index, column in enumerate(rows.columns) if column.name in target.key]
    key = [rows.columns[index] for index in positions]

    def respell(batch: pa.RecordBatch) -> pa.RecordBatch:
        texts = [text_and_strays(batch.column(index))[0] for index in positions]
        if any(pc.any(pc.ends_with(text, _UTC)).as_py() for text in texts):
            given = zip(*(_parameters(rows.columns[index], batch[index])[-1] for index in positions), strict=True)
            names = [f"{quote_name(column.name)} = ?" for column in key]
            connection.executemany(
                f"update or abort {quote_name(target.table.name)} set {', '.join(names)} where {' and '.join(names)}",
                ((*row, *short) for row in given if (short := tuple(map(_with_short_offset, row))) != row),
            )
        return batch

    return replace(rows, batches=map(respell, rows.batches)) if any(column.kind in DATED for column in key) else rows


def _with_short_offset(value: sqlite_values.Stored) -> sqlite_values.Stored:
    return value.removesuffix(":00") if isinstance(value, str) and value.endswith(_UTC) else value


def _run(connection: sqlite3.Connection, rows: Rows, sql: Callable[[list[str]], str]) -> None:
    """Run a statement for each row. `sql` makes it from what stands for each column's value."""
    done, keys_are_alike = 0, False

    def refuse() -> None:
        # Outside a trigger, SQL has no way to fail. SQLite keeps nothing of the exception.
        nonlocal keys_are_alike
        keys_are_alike = True
        raise ValueError

    connection.create_function(_REFUSE, 0, refuse)
    for batch in rows.batches:
        values, at = list(map(_parameters, rows.columns, batch.columns)), count(1)
        marks = [
            f"?{next(at)}" if len(parts) == 1 else f"coalesce(cast(?{next(at)} as text), ?{next(at)})"
            for parts in values
        ]
        waiting = zip(*(part for parts in values for part in parts), strict=True)
        try:
            connection.executemany(sql(marks), waiting)
        except sqlite3.Error as error:
            if not (keys_are_alike or isinstance(error, sqlite3.IntegrityError)):
                raise
            index = done + batch.num_rows - 1 - sum(1 for _ in waiting)
            refusal = ValueTaken if error.sqlite_errorcode == sqlite3.SQLITE_CONSTRAINT_UNIQUE else RowRefused
            if keys_are_alike:
                raise refusal(index, None, KEYS_ALIKE) from None
            raise refusal.for_error(index, None, translated(error)) from None
        done += batch.num_rows


def _parameters(column: Column, values: pa.Array) -> list[list[sqlite_values.Stored]]:
    """The values to bind. Text that is not UTF-8 can only be bound as bytes and cast, so it has a list of its own."""
    text, strays = text_and_strays(values)
    if strays is None and column.kind in (Kind.TEXT, Kind.BIGINT):
        return [(text if column.kind is Kind.TEXT else text.cast(pa.int64())).to_pylist()]
    each = list(each_value(column, values))
    bound = [sqlite_values.as_python(*value) for value in each]
    if strays is None or Kind.UNDECODABLE not in strays.to_pylist():
        return [bound]
    return [[value if kind is Kind.UNDECODABLE else None for value, (_, kind) in zip(bound, each, strict=True)], bound]


def _verb(connection: sqlite3.Connection, target: TargetTable) -> str:
    """A table's own ON CONFLICT could drop rows in silence. OR ABORT overrules it, but also its triggers' OR IGNORE."""
    ((definition,),) = connection.execute(
        "select sql from sqlite_master where name = ? and type <> 'trigger'", [target.table.name]
    )
    words = [token.lower() for token, is_blank in statements.SYNTAX.tokens(definition) if not is_blank]
    return "insert or abort" if words[1] == "view" or ("on", "conflict") in pairwise(words) else "insert"


def _insert(verb: str, target: TargetTable, columns: Sequence[Column], mode: LoadMode, marks: list[str]) -> str:
    names, key = [quote_name(column.name) for column in columns], list(map(quote_name, target.key))
    sql = f"{verb} into {quote_name(target.table.name)} ({', '.join(names)}) values ({', '.join(marks)})"
    if mode in (LoadMode.UPSERT, LoadMode.CHANGES):
        changes = ", ".join(f"{name} = excluded.{name}" for name in names)
        sql += f" on conflict ({', '.join(key)}) do update set {changes}"
    if mode is LoadMode.CHANGES:
        same = " and ".join(f"{name} = excluded.{name} collate binary" for name in key)
        sql += f" where case when {same} then 1 else {_REFUSE}() end"
    return sql
