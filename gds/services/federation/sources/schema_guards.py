"""SQL that makes a statement fail at its source if a table is no longer as the statement was planned for.

Each guard asks the database's own catalog for the facts that translations rest on: the columns in their order, their
types, and which are NOT NULL. It compares them with those of the `Table`.
"""

import hashlib
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from gds.resources.sql.names import quote_name
from gds.services.federation.derived import DerivedTable
from gds.services.federation.predicates.type_families import family_of
from gds.services.federation.schema import Selection
from gds.services.federation.sources import dialects
from gds.services.federation.sources.dialects import Sql
from gds.soap.catalog import Table, TableColumn


class Guard(Protocol):
    """The guard of one kind of database."""

    # Whether it may go unevaluated in a statement that gives no row.
    needs_a_row: bool

    def statement(self, selection: Selection, tables: Sequence[Table]) -> Sql:
        """The selection, guarded for those tables."""

    def alone(self, tables: Sequence[Table]) -> Sql:
        """A statement that is only the guard."""


def guard_of(dbms: str) -> Guard | None:
    if dbms in ("MariaDB", "MySQL"):
        return _MariaDb(dbms)
    return _PostgreSql() if dbms == "PostgreSQL" else _Sqlite() if dbms == "SQLite" else None


def can_guard(table: Table) -> bool:
    """SQL can spell only names that are UTF-8."""
    return not re.search("[\ud800-\udfff]", "".join(column.name + column.sql_type for column in table.columns))


def tables_read(table: Table) -> Sequence[Table]:
    return table.query.reads if isinstance(table, DerivedTable) else [table]


def _all_of(tests: Sequence[Sql]) -> Sql:
    return " and ".join(sql for sql, _ in tests), [value for _, values in tests for value in values]


def _size(column: TableColumn) -> str:
    """Of a decimal."""
    return "" if column.scale is None else f"({column.length},{column.scale})"


class _InOffset:
    """An OFFSET is worked out before any row is read. Outside the query, it leaves the query's plan as it was."""

    needs_a_row = False
    dbms: str
    # With a place for the test.
    clause: str

    def statement(self, selection: Selection, tables: Sequence[Table]) -> Sql:
        return self._around(dialects.statement(self.dbms, selection), tables)

    def alone(self, tables: Sequence[Table]) -> Sql:
        return self._around(("select 1", []), tables)

    def _around(self, query: Sql, tables: Sequence[Table]) -> Sql:
        test, values = _all_of(list(map(self.is_unchanged, tables)))
        return f"select * from ({query[0]}) guarded {self.clause.format(test)}", [*query[1], *values]

    def is_unchanged(self, table: Table) -> Sql:
        raise NotImplementedError


class _PostgreSql(_InOffset):
    dbms = "PostgreSQL"
    clause = "offset cast(case when {} then '0' else 'A table has changed' end as bigint)"
    # NOT NULL counts only for the types that have a family. A domain's is not in this catalog.
    _DIGEST = (
        "select sha256(convert_to(string_agg(concat(attname, ' ', "
        """lower(format_type(atttypid, case when atttypid = 1700 then atttypmod end) collate "C"), ' ', """
        "attnotnull and atttypid = any('{16,20,21,23,25,700,701,1042,1043,1082,1114,1184,1700,2950}')), "
        "',' order by attnum), 'UTF8')) from pg_catalog.pg_attribute where attrelid = cast(? as regclass) "
        "and attnum > 0 and not attisdropped and has_column_privilege(attrelid, attnum, 'select')"
    )

    def is_unchanged(self, table: Table) -> Sql:
        digest = hashlib.sha256(",".join(map(self._described, table.columns)).encode()).hexdigest()
        return f"({self._DIGEST}) = decode('{digest}', 'hex')", [quote_name(table.schema, table.name)]

    def _described(self, column: TableColumn) -> str:
        is_required = not column.nullable and (column.sql_type == "BOOLEAN" or family_of(column.sql_type))
        return f"{column.name} {column.sql_type.encode().lower().decode()}{_size(column)} {'t' if is_required else 'f'}"


class _Sqlite(_InOffset):
    dbms = "SQLite"
    clause = "limit -1 offset 0 * abs(-9223372036854775807 - (({}) is not 1))"
    # An INTEGER PRIMARY KEY is never NULL, though it need not say so.
    _DESCRIPTION = (
        "select group_concat(name || ' ' || kind || ' ' || scale || ' ' "
        "|| (required or (pk and kind = 'INTEGER' and keys = 1)), ',') "
        "from (select name, pk, `notnull` as required, sum(pk > 0) over () as keys, "
        "cast(substr(type, instr(type || ',', ',') + 1) as integer) as scale, "
        "upper(trim(substr(type, 1, instr(type || '(', '(') - 1))) as kind "
        "from pragma_table_xinfo(?) where hidden <> 1 order by cid limit -1)"
    )
    _KIND = "select type from sqlite_master where name = ? and type in ('table', 'view')"

    def is_unchanged(self, table: Table) -> Sql:
        described = (
            f"{column.name} {column.sql_type.partition('(')[0].strip()} {column.scale or 0} {int(not column.nullable)}"
            for column in table.columns
        )
        sql = f"({self._DESCRIPTION}) = ? and ({self._KIND}) = '{'view' if table.is_view else 'table'}'"
        return sql, [table.name, ",".join(described), table.name]


class _MariaDb:
    """Its LIMIT takes only a number, so the guard is a condition. It has no parameters, and so can stand anywhere."""

    needs_a_row = True
    _CHECKSUM = (
        "select sum(crc32(concat(place, ' ', facts))) "
        "from (select row_number() over (order by ordinal_position) place, "
        "concat(cast(column_name as binary), ' ', cast(data_type as binary), "
        "if(column_type like '% unsigned' or column_type like '% zerofill', ' unsigned', ''), "
        "if(data_type = 'decimal', concat('(', numeric_precision, ',', numeric_scale, ')'), ''), "
        "' ', is_nullable = 'YES') facts "
        "from information_schema.columns where {} and find_in_set('select', privileges)) described"
    )
    _IS_VIEW = "select max(table_type = 'VIEW') from information_schema.tables where {}"

    def __init__(self, dbms: str) -> None:
        self._dbms = dbms

    def statement(self, selection: Selection, tables: Sequence[Table]) -> Sql:
        guard, table = self._guard(tables), selection.table
        if not isinstance(table, DerivedTable):
            return dialects.statement(self._dbms, selection, guard)
        # An aggregate of no rows is a row too.
        if (query := table.query).keys == ():
            query = replace(query, having=(*query.having, guard))
        else:
            query = replace(query, conditions=(*query.conditions, guard))
        return dialects.statement(self._dbms, replace(selection, table=replace(table, query=query)))

    def alone(self, tables: Sequence[Table]) -> Sql:
        return f"select {self._guard(tables)}", []

    def _guard(self, tables: Sequence[Table]) -> str:
        return f"9223372036854775807 + (({' and '.join(map(self._is_unchanged, tables))}) is not true) > 0"

    def _is_unchanged(self, table: Table) -> str:
        schema, name = (f"_utf8mb4 x'{str(part).encode().hex()}'" for part in (table.schema, table.name))
        named = f"table_schema = {schema} and table_name = {name}"
        checksum = sum(
            zlib.crc32(f"{at} {column.name} {column.sql_type.lower()}{_size(column)} {int(column.nullable)}".encode())
            for at, column in enumerate(table.columns, 1)
        )
        is_view = f"({self._IS_VIEW.format(named)}) = {int(table.is_view)}"
        return f"({self._CHECKSUM.format(named)}) = {checksum} and {is_view}"
