"""Asks PostgreSQL what the login may read, and what a result's columns are."""

from collections import defaultdict
from collections.abc import Sequence

from psycopg2.extensions import Column as Description
from psycopg2.extensions import cursor as Cursor

from gds.catalog import ForeignKey, Table, TableColumn
from gds.errors import SqlError
from gds.resources.relational import LEDGER
from gds.rows import Column, Kind

# By type OID. Any other type travels as its text, under its own name.
BUILT_IN = {
    16: (Kind.BOOLEAN, "bool"),
    17: (Kind.BINARY, "bytea"),
    20: (Kind.BIGINT, "int8"),
    21: (Kind.SMALLINT, "int2"),
    23: (Kind.INTEGER, "int4"),
    25: (Kind.TEXT, "text"),
    700: (Kind.REAL, "float4"),
    701: (Kind.DOUBLE, "float8"),
    1042: (Kind.TEXT, "bpchar"),
    1043: (Kind.TEXT, "varchar"),
    1082: (Kind.DATE, "date"),
    1083: (Kind.TIME, "time"),
    1114: (Kind.TIMESTAMP, "timestamp"),
    1184: (Kind.INSTANT, "timestamptz"),
    1700: (Kind.DECIMAL, "numeric"),
}
_MOST_DIGITS = 1000

_COLUMNS = f"""
    select c.oid, n.nspname, c.relname, c.relkind in ('v', 'm'), table_comment.description,
           a.attnum, a.attname, format_type(a.atttypid, null), not (a.attnotnull or t.typnotnull),
           case when a.atttypmod < 0 then null
                when a.atttypid in (1042, 1043) then a.atttypmod - 4
                when a.atttypid in (1560, 1562) then a.atttypmod
                when a.atttypid = 1700 then (a.atttypmod - 4) >> 16 end,
           case when a.atttypid = 1700 and a.atttypmod >= 0 then (((a.atttypmod - 4) & 2047) # 1024) - 1024 end,
           column_comment.description
    from pg_class c
    join pg_namespace n on n.oid = c.relnamespace
    join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
    join pg_type t on t.oid = a.atttypid
    left join pg_description table_comment on table_comment.classoid = 'pg_class'::regclass
        and table_comment.objoid = c.oid and table_comment.objsubid = 0
    left join pg_description column_comment on column_comment.classoid = 'pg_class'::regclass
        and column_comment.objoid = c.oid and column_comment.objsubid = a.attnum
    where c.relkind in ('r', 'p', 'v', 'm', 'f') and n.nspname !~ '^pg_' and n.nspname <> 'information_schema'
      and c.relname <> '{LEDGER}'
      and has_schema_privilege(n.oid, 'usage') and has_column_privilege(c.oid, a.attnum, 'select')
    order by n.nspname, c.relname, a.attnum
"""
_KEYS = "select conrelid, conkey, confrelid, confkey from pg_constraint where contype in ('p', 'f') order by conname"


def read(cursor: Cursor) -> list[Table]:
    cursor.execute("select current_schema()")
    ((default_schema,),) = cursor.fetchall()
    cursor.execute(_COLUMNS)
    headings = {}
    columns: dict[int, dict[int, TableColumn]] = defaultdict(dict)
    for oid, schema, table, is_view, comment, number, name, sql_type, *facts in cursor.fetchall():
        headings[oid] = (schema, table, is_view, comment)
        columns[oid][number] = TableColumn(name, _upper_unless_quoted(sql_type), *facts)

    def names(oid: int, numbers: Sequence[int]) -> tuple[str, ...]:
        """Nothing, unless the login may read every column: a key would give away the name of a hidden one."""
        readable = columns.get(oid, {})
        return tuple(readable[number].name for number in numbers) if readable.keys() >= {*numbers} else ()

    primary_keys = {}
    foreign_keys = defaultdict(list)
    cursor.execute(_KEYS)
    for oid, numbers, target, target_numbers in cursor.fetchall():
        if not target:
            primary_keys[oid] = names(oid, numbers)
        elif (own := names(oid, numbers)) and (references := names(target, target_numbers)):
            foreign_keys[oid].append(ForeignKey(own, headings[target][0], headings[target][1], references))
    return [
        Table(
            schema,
            table,
            is_view,
            tuple(columns[oid].values()),
            primary_keys.get(oid, ()),
            tuple(foreign_keys[oid]),
            comment,
            schema == default_schema,
        )
        for oid, (schema, table, is_view, comment) in headings.items()
    ]


def _upper_unless_quoted(sql_type: str) -> str:
    return sql_type.upper() if sql_type.isascii() and '"' not in sql_type else sql_type


def result_columns(cursor: Cursor) -> list[Column]:
    """The columns of the statement that the cursor has just run."""
    described = cursor.description
    if not described:
        raise SqlError("The query returns no columns.")
    types = BUILT_IN
    if others := list({column.type_code for column in described} - types.keys()):
        cursor.execute("select oid, format_type(oid, null) from pg_type where oid = any(%s::oid[])", [others])
        types = types | {int(oid): (Kind.TEXT, name) for oid, name in cursor.fetchall()}
    return [Column(column.name, *types[column.type_code], *_size(column)) for column in described]


def _size(column: Description) -> tuple[int | None, int | None]:
    """Precision and scale. The driver gives the raw bits of the type's modifier."""
    _, name = BUILT_IN.get(column.type_code, (None, None))
    if name == "numeric" and column.precision and column.precision <= _MOST_DIGITS:
        return column.precision, (((column.scale or 0) & 2047) ^ 1024) - 1024
    if name in ("varchar", "bpchar") and column.internal_size and column.internal_size > 0:
        return column.internal_size, None
    return None, None
