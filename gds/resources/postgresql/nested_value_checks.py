"""Checks the values inside arrays, ranges and records, which PostgreSQL rounds and cuts as silently as any other."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

import pyarrow as pa
from psycopg2.extensions import cursor as Cursor

from gds.resources.loading.coercion import NUMBER
from gds.resources.loading.validation import validate_column
from gds.resources.postgresql.tables import PostgreSqlTable, target_column_of
from gds.resources.relational import RowRefused, TargetColumn
from gds.rows import BATCH_VALUES, INTEGERS, Column, Kind, Rows

# Raises RowRefused, with an index into the values.
_Check = Callable[[Sequence[str | None]], None]
_Split = Callable[[str], Iterator[str | None]]

# Before version 14 there is no column rngmultitypid.
_TYPE = """
    select format_type(t.oid, -1), t.typtype, t.typcategory, t.typtypmod,
           coalesce(nullif(t.typbasetype, 0), (select rngsubtype from pg_range where rngtypid = t.oid),
                    (select rngtypid from pg_range r where to_jsonb(r) ->> 'rngmultitypid' = t.oid::text), t.typelem),
           array(select array[atttypid::int8, atttypmod] from pg_attribute
                 where attrelid = t.typrelid and attnum > 0 and not attisdropped order by attnum)
    from pg_type t where t.oid = %s
"""
_QUOTED = r'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)|\\.'
_ELEMENT = re.compile(rf'(?!\s)(?:{_QUOTED}|[^{{}},"\\\s]++|\s++(?![{{}},]))++', re.DOTALL | re.ASCII)
_FIELD = re.compile(rf'[(\[,]((?:{_QUOTED}|[^,"\\]++)*+)', re.DOTALL)
_RANGE = re.compile(rf'[(\[](?:{_QUOTED}|[^)\]"\\]++)*+.?', re.DOTALL)
_QUOTING = re.compile(r'\\(.)|"((?:[^"\\]++|\\.|"")*+)"?', re.DOTALL)
_ESCAPE = re.compile(r'\\(.)|"(")', re.DOTALL)
_JSON_STRING = r'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)'
_JSON_TOKEN = re.compile(rf'[^"{{}}]*+(?:(?P<brace>[{{}}])|(?P<key>{_JSON_STRING})\s*+:|{_JSON_STRING}|\Z)', re.DOTALL)
# The server's stack does not reach so far.
_DEEPEST_JSON = 100_000
_TEXT = Column("", Kind.TEXT, "")
_COORDINATE = TargetColumn(Column("", Kind.DOUBLE, "float8"))


def checked(cursor: Cursor, table: PostgreSqlTable, rows: Rows) -> Rows:
    checks = [_check(cursor, table, *table.types[column.name], is_inside=False) for column in rows.columns]

    def batches() -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in rows.batches:
            for check, column, values in zip(checks, rows.columns, batch.columns, strict=True):
                try:
                    if check:
                        check(values.to_pylist())
                except RowRefused as refused:
                    refused.index, refused.column = done + refused.index, column.name
                    raise
            yield batch
            done += batch.num_rows

    return replace(rows, batches=batches())


def _check(cursor: Cursor, table: PostgreSqlTable, oid: int, modifier: int, is_inside: bool = True) -> _Check | None:
    """None if there is nothing to check. A column's own value has been validated already."""
    cursor.execute(_TYPE, [oid])
    ((name, sort, category, base_modifier, inner, fields),) = cursor.fetchall()
    if sort == "d":
        return _check(cursor, table, inner, base_modifier, is_inside)
    if sort == "c":
        return _of_parts(_fields, [_check(cursor, table, *field) for field in fields])
    if category == "G" or name == "box[]":
        return _of_parts(partial(_matches, NUMBER), [partial(_fit, _COORDINATE)])
    if sort in ("r", "m") or category == "A":
        splits: dict[str, _Split] = {"r": _fields, "m": partial(_matches, _RANGE)}
        return _of_parts(splits.get(sort, _elements), [_check(cursor, table, inner, modifier)])
    if name == "jsonb":
        return _refuse_repeated_keys
    target_column = target_column_of("", oid, modifier, name, table.rules)
    kind = target_column.column.kind
    is_safe = kind in (*INTEGERS, Kind.BOOLEAN, Kind.BINARY) or (
        kind is Kind.TEXT and not target_column.column.precision and name not in table.rules
    )
    return partial(_fit, target_column) if is_inside and not is_safe else None


def _of_parts(split: _Split, checks: list[_Check | None]) -> _Check | None:
    """The parts of a value go to the checks in turn."""

    def check_parts(values: Sequence[str | None]) -> None:
        parts = (
            (index, position, part)
            for index, value in enumerate(values)
            if value
            for position, part in zip(cycle(range(len(checks))), split(value))
        )
        while True:
            # One value may have millions of parts.
            shares: list[list[tuple[int, str | None]]] = [[] for _ in checks]
            for index, position, part in islice(parts, BATCH_VALUES):
                shares[position].append((index, part))
            if not any(shares):
                return
            for check, share in zip(checks, shares, strict=True):
                try:
                    if check:
                        check([part for _, part in share])
                except RowRefused as refused:
                    refused.index = share[refused.index][0]
                    raise

    return check_parts if any(checks) else None


def _fit(target_column: TargetColumn, values: Sequence[str | None]) -> None:
    if target_column.column.kind is not Kind.TEXT:
        values = [value and value.strip() for value in values]
    validate_column(target_column, _TEXT, pa.array(values, pa.string()))


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    return (match[0] for match in pattern.finditer(text))


def _elements(array: str) -> Iterator[str]:
    matches = _ELEMENT.finditer(array, array.find("{") + 1)
    return (_unquoted(match[0]) for match in matches if match[0].upper() != "NULL")


def _fields(record: str) -> Iterator[str | None]:
    return (_unquoted(match[1]) if match[1] else None for match in _FIELD.finditer(record.strip()[:-1]))


def _unquoted(text: str) -> str:
    if '"' not in text and "\\" not in text:
        return text
    return _QUOTING.sub(lambda match: match[1] or _ESCAPE.sub(r"\1\2", match[2]), text)


def _refuse_repeated_keys(values: Sequence[str | None]) -> None:
    for index, value in enumerate(values):
        # The server judges what we cannot read.
        with suppress(ValueError, RecursionError, IndexError):
            if value and _repeats_a_key(value):
                raise RowRefused(index, None, "an object has a key twice, and jsonb would keep only the last")


def _repeats_a_key(text: str) -> bool:
    """A JSON parser would make an object of every value, and hold up all other threads meanwhile."""
    objects: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        if (key := token["key"]) is not None:
            if (key := json.loads(key) if "\\" in key else key[1:-1]) in objects[-1]:
                return True
            objects[-1].add(key)
        elif token["brace"] == "}":
            objects.pop()
        elif token["brace"]:
            objects.append(set())
            if len(objects) > _DEEPEST_JSON:
                break
    return False
