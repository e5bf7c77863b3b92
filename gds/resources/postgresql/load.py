"""Loads rows into PostgreSQL by COPY: straight into the table where that will do, else by way of a temporary one."""

import re
from collections.abc import Iterator, Sequence

import psycopg2
import pyarrow as pa
import pyarrow.compute as pc
from psycopg2.errors import CardinalityViolation, ExclusionViolation, QueryCanceled, UniqueViolation
from psycopg2.extensions import cursor as Cursor

from gds.resources.postgresql import elements
from gds.resources.postgresql.pool import translated
from gds.resources.postgresql.tables import Described, qualified
from gds.resources.relational import KEYS_ALIKE, Mode, RowRefused, ValueTaken, quoted
from gds.rows import Kind, Rows, utf8
from gds.stacks import Stacks

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_NULLS = pc.JoinOptions("replace", "\\N")
_STAGED = "gds_staged"
# The classes of error that one row can cause: its data, a constraint, a view's check, a trigger's exception.
_OF_A_ROW = ("22", "23", "44", "P0")


def load(cursor: Cursor, table: Described, rows: Rows, mode: Mode) -> None:
    name, names = qualified(table.target.table), [column.name for column in rows.columns]
    rows = elements.checked(cursor, table, rows)
    if mode is Mode.REPLACE:
        # Without the lock, two at once would leave the rows of both. TRUNCATE would stop readers.
        cursor.execute(f"lock table {name} in share row exclusive mode; delete from {name}")
    by_key = mode in (Mode.UPSERT, Mode.CHANGES)
    if not by_key and not table.needs_insert and table.limited_types.keys().isdisjoint(names):
        _copy(cursor, name, table.target.table.name, names, rows)
        return
    places, count = _stage(cursor, table, rows)
    for place, it in zip(places, names, strict=True):
        if limited := table.limited_types.get(it):
            cursor.execute(
                f"select n, {place}::text from {_STAGED} where {place}::{limited} <> {place} order by n limit 1"
            )
            if found := cursor.fetchone():
                raise RowRefused(found[0] - 1, it, f"the value {found[1][:60]!r} would not be kept as {limited}")
    insert = f"insert into {name} ({', '.join(map(quoted, names))}) overriding system value"
    insert += f" select {', '.join(places)} from pg_temp.{_STAGED}"
    _insert(cursor, insert, _on_conflict(table.target.key, names) if by_key else "", count)
    if mode is Mode.CHANGES:
        _refuse_keys_alike(cursor, table, rows)
    cursor.execute(f"drop table pg_temp.{_STAGED}")


def delete(cursor: Cursor, table: Described, keys: Rows) -> None:
    _stage(cursor, table, elements.checked(cursor, table, keys))
    equal, spelled_alike = _matching(table, keys)
    cursor.execute(
        f"analyze pg_temp.{_STAGED}; delete from {qualified(table.target.table)} t using pg_temp.{_STAGED} s"
        f" where {equal} and {spelled_alike or 'true'}; drop table pg_temp.{_STAGED}"
    )


def _stage(cursor: Cursor, table: Described, rows: Rows) -> tuple[list[str], int]:
    """The names of the columns that hold them, and their count."""
    places = [f"c{index}" for index in range(len(rows.columns))]
    definitions = ", ".join(f"c{index} {table.bare_types[it.name]}" for index, it in enumerate(rows.columns))
    cursor.execute(f"create temp table {_STAGED} (n bigint generated always as identity, {definitions})")
    return places, _copy(cursor, f"pg_temp.{_STAGED}", _STAGED, places, rows)


def _matching(table: Described, rows: Rows) -> tuple[str, str]:
    """Conditions on the table `t` and the staged rows `s`: that their keys are equal, and that any text in them is."""
    key = [(quoted(it.name), at, it.kind) for at, it in enumerate(rows.columns) if it.name in table.target.key]
    return " and ".join(f"t.{name} = s.c{at}" for name, at, _ in key), " and ".join(
        f't.{name}::text collate "C" = s.c{at}::text' for name, at, kind in key if kind is Kind.TEXT
    )


def _refuse_keys_alike(cursor: Cursor, table: Described, rows: Rows) -> None:
    """No two rows spell their keys alike, but a type such as uuid may have respelled them."""
    key = ", ".join(f"c{at}" for at, it in enumerate(rows.columns) if it.name in table.target.key)
    cursor.execute(f"select max(n) from pg_temp.{_STAGED} group by {key} having count(*) > 1 limit 1")
    if found := cursor.fetchone():
        raise RowRefused(found[0] - 1, None, KEYS_ALIKE)
    equal, spelled_alike = _matching(table, rows)
    if spelled_alike:
        cursor.execute(
            f"analyze pg_temp.{_STAGED}; select min(s.n) from pg_temp.{_STAGED} s"
            f" join {qualified(table.target.table)} t on {equal} where not ({spelled_alike})"
        )
        if number := cursor.fetchall()[0][0]:
            raise RowRefused(number - 1, None, KEYS_ALIKE)


def _on_conflict(key: Sequence[str], names: Sequence[str]) -> str:
    changes = ", ".join(f"{quoted(name)} = excluded.{quoted(name)}" for name in names if name not in key)
    return f"on conflict ({', '.join(map(quoted, key))}) do {f'update set {changes}' if changes else 'nothing'}"


def _insert(cursor: Cursor, insert: str, on_conflict: str, count: int) -> None:
    """All at once. If that fails, by halves, which finds the row at fault, and lets a repeated key's last row stand."""
    waiting = [range(count)]
    while waiting:
        span = waiting.pop()
        try:
            cursor.execute(
                f"savepoint gds_load; {insert} where n > {span.start} and n <= {span.stop} order by n {on_conflict}"
            )
        except psycopg2.Error as error:
            if not (isinstance(error, CardinalityViolation) or (error.pgcode or "").startswith(_OF_A_ROW)) or not span:
                raise
            if len(span) == 1:
                refusal = ValueTaken if isinstance(error, UniqueViolation | ExclusionViolation) else RowRefused
                raise refusal(span.start, error.diag.column_name, translated(error).message) from None
            cursor.execute("rollback to gds_load")
            if len(span) == count:
                cursor.execute(f"create index on pg_temp.{_STAGED} (n); analyze pg_temp.{_STAGED}")
            waiting += [span[len(span) // 2 :], span[: len(span) // 2]]
        cursor.execute("release gds_load")


def _copy(cursor: Cursor, table: str, bare_name: str, names: Sequence[str], rows: Rows) -> int:
    source = _Source(_lines(rows))
    try:
        cursor.copy_expert(f"copy {table} ({', '.join(map(quoted, names))}) from stdin (encoding 'UTF8')", source)  # type: ignore[arg-type]
    except psycopg2.Error as error:
        # The server may have refused an earlier row than the one that stopped us.
        if source.failure and (isinstance(error, QueryCanceled) or not error.pgcode):
            raise source.failure from None
        # The words around the numbers are in the server's language.
        found = re.search(rf"(?m)^COPY {re.escape(bare_name)}\D+(\d+)(, .*)?", error.diag.context or "")
        if not found or isinstance(error, QueryCanceled):
            raise
        named = [index for index, name in enumerate(names) if re.match(rf", \S+ {re.escape(name)} ?:", found[2] or "")]
        column = rows.columns[named[0]].name if named else error.diag.column_name
        raise RowRefused(int(found[1]) - 1, column, translated(error).message) from None
    return cursor.rowcount


def _lines(rows: Rows) -> Iterator[bytes]:
    """COPY's text format. In its CSV, the line that an error names would not be the row."""
    may_need_escapes = [column.kind in (Kind.TEXT, Kind.BINARY) for column in rows.columns]
    # Stacking the others would only copy them.
    stacks = Stacks(may or -1 - index for index, may in enumerate(may_need_escapes))
    for batch in filter(len, rows.batches):
        *fields, last = stacks.map(
            lambda index, text: _escaped(text) if may_need_escapes[index] else text, batch.columns
        )
        last = pc.binary_join_element_wise(last, "", "\n", options=_NULLS)
        yield utf8(pc.binary_join_element_wise(*fields, last, "\t", options=_NULLS))


def _escaped(text: pa.Array) -> pa.Array:
    data = utf8(text)
    for character, escape in _ESCAPES.items():
        if character.encode() in data:
            text = pc.replace_substring(text, character, escape)
    return text


class _Source:
    """The driver turns an exception from `read` into one of its own, so ours is kept here."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self.failure: Exception | None = None

    def read(self, _: int) -> bytes:
        try:
            return next(self._chunks, b"")
        except Exception as error:
            self.failure = error
            raise
