"""PostgreSQL's tables as a load sees them, and new tables for rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from psycopg2.extensions import cursor as Cursor

from gds.errors import SqlError
from gds.resources.postgresql.catalog import BUILT_IN, size
from gds.resources.relational import Rule, Slot, TableName, Target, quoted
from gds.rows import Column, Kind

_NAMES = """
    select n.nspname, c.relname, pg_table_is_visible(c.oid)
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where c.relkind in ('r', 'p', 'v', 'f') and n.nspname !~ '^pg_' and n.nspname <> 'information_schema'
      and has_schema_privilege(n.oid, 'usage') and has_any_column_privilege(c.oid, 'select, insert')
"""
# Each column with the type that lies under its domains.
_COLUMNS = """
    with recursive typed as (
        select attnum, atttypid as type, atttypmod as modifier from pg_attribute
        where attrelid = %(table)s::regclass and attnum > 0 and not attisdropped
        union all
        select attnum, t.typbasetype, t.typtypmod from typed join pg_type t on t.oid = type and t.typtype = 'd'
    )
    select a.attname, typed.type, typed.modifier, format_type(typed.type, -1), format_type(a.atttypid, a.atttypmod),
           not a.attnotnull, a.atthasdef or a.attidentity <> '' or a.atttypid <> typed.type, a.attgenerated <> ''
    from typed join pg_type t on t.oid = typed.type and t.typtype <> 'd'
    join pg_attribute a on a.attrelid = %(table)s::regclass and a.attnum = typed.attnum
    order by a.attnum
"""
_TABLE = """
    select c.relkind = 'v' or c.relrowsecurity or c.relhasrules, scale(0::money::numeric), 1000::money::text,
           array(select attname::text from pg_constraint k, unnest(k.conkey) with ordinality as part(number, place)
                 join pg_attribute on attrelid = c.oid and attnum = number
                 where k.conrelid = c.oid and k.contype = 'p' order by place),
           array(select case when pg_table_is_visible(conrelid) then relname::text else nspname || '.' || relname end
                 from pg_constraint join pg_class child on child.oid = conrelid
                 join pg_namespace space on space.oid = child.relnamespace
                 where confrelid = c.oid and conrelid <> c.oid and confdeltype in ('c', 'n', 'd')),
           exists(select from pg_constraint where confrelid = c.oid and conrelid = c.oid)
    from pg_class c where c.oid = %(table)s::regclass
"""
_NO_NUL = Rule(r"\x00", "holds a NUL character, which PostgreSQL text cannot")
_TYPES = dict(BUILT_IN.values()) | {Kind.TEXT: "text"}
_LONGEST_NAME_BYTES = 63


@dataclass(frozen=True)
class Described:
    target: Target
    # Whether COPY would refuse the table, or pass its rules by.
    needs_insert: bool
    # For each column, the OID and modifier of the type under its domains, and that type with no limit of size.
    types: Mapping[str, tuple[int, int]]
    bare_types: Mapping[str, str]
    # The full type of each column whose limits only the server can check, such as `interval day`.
    limited_types: Mapping[str, str]
    # By the name of a type.
    rules: Mapping[str, Sequence[Rule]]


def qualified(table: TableName) -> str:
    return ".".join(quoted(name) for name in (table.schema, table.name) if name)


def whole_name(name: str) -> str:
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        raise SqlError(f"PostgreSQL would cut the name '{name}' to {_LONGEST_NAME_BYTES} bytes.", hint="Shorten it.")
    return quoted(name)


def names(cursor: Cursor) -> list[tuple[TableName, bool]]:
    cursor.execute(_NAMES)
    return [(TableName(schema, name), is_visible) for schema, name, is_visible in cursor.fetchall()]


def described(cursor: Cursor, table: TableName) -> Described:
    cursor.execute(_TABLE, {"table": qualified(table)})
    ((needs_insert, money_scale, thousand, key, children, refers_to_itself),) = cursor.fetchall()
    rules = _rules(money_scale, thousand)
    cursor.execute(_COLUMNS, {"table": qualified(table)})
    slots, types, bare_types, limited_types = [], {}, {}, {}
    for name, oid, modifier, bare_type, full_type, nullable, has_default, generated in cursor.fetchall():
        slot = slot_of(name, oid, modifier, bare_type, rules)
        slots.append(replace(slot, nullable=nullable, has_default=has_default, generated=generated))
        types[name], bare_types[name] = (oid, modifier), bare_type
        if oid not in BUILT_IN and modifier >= 0:
            limited_types[name] = full_type
    target = Target(table, tuple(slots), tuple(key), tuple(children), refers_to_itself)
    return Described(target, needs_insert, types, bare_types, limited_types, rules)


def slot_of(name: str, oid: int, modifier: int, bare_type: str, rules: Mapping[str, Sequence[Rule]]) -> Slot:
    kind, type_name = BUILT_IN.get(oid, (Kind.TEXT, bare_type))
    column = Column(name, kind, type_name, *size(kind, modifier if oid in BUILT_IN else -1))
    return Slot(column, rules=(_NO_NUL, *rules.get(bare_type, ())) if kind is Kind.TEXT else ())


def _rules(money_scale: int, thousand: str) -> dict[str, list[Rule]]:
    """`thousand` shows how the server's locale writes money. It skips a thousands mark wherever that stands."""
    point, mark = ",." if re.search(r"1\.000|000,", thousand) else ".,"
    misplaced = rf"\d[{mark}](\d\d?|\d{{4,}})([^\d{mark}]|$)|(^|[^\d{mark}])0[{mark}]"
    finer_seconds = Rule(r"\.\d{6}\d*[1-9]", "would be rounded")
    return {
        "money": [
            Rule(rf"[{point}]\d{{{money_scale}}}\d*[1-9]", "would be rounded"),
            Rule(misplaced, f"would lose its '{mark}', since the server's decimal mark is '{point}'"),
        ],
        "interval": [finer_seconds],
        "time with time zone": [finer_seconds],
        "name": [Rule(rf"^\C{{{_LONGEST_NAME_BYTES + 1}}}", "would be cut")],
        '"char"': [Rule(r"^[^\\]\C", "would be cut")],
        "oid": [Rule("-.*[1-9]", "is out of range")],
    }


def create(cursor: Cursor, table: TableName, columns: Sequence[Column], key: Sequence[str]) -> None:
    whole_name(table.name)
    parts = [f"{whole_name(column.name)} {_type(cursor, column)}" for column in columns]
    parts += [f"primary key ({', '.join(map(quoted, key))})"] if key else []
    cursor.execute(f"create table {qualified(table)} ({', '.join(parts)})")


def _type(cursor: Cursor, column: Column) -> str:
    if not column.type_name:
        return "int8" if column.kind in (Kind.SMALLINT, Kind.INTEGER) else _TYPES[column.kind]
    if column.kind is Kind.DECIMAL and column.precision and 0 <= (column.scale or 0) <= column.precision <= 1000:
        return f"numeric({column.precision:d},{column.scale or 0:d})"
    if column.kind is Kind.TEXT and column.type_name == "varchar" and column.precision:
        return f"varchar({column.precision:d})"
    # PostgreSQL's names are in lower case. Another system's JSON or BIT need not behave like its own.
    if column.kind is Kind.TEXT and re.fullmatch(r'[a-z"][^\0]*', column.type_name):
        cursor.execute(
            "select format_type(oid, -1) from pg_type where format_type(oid, null) = %s and typtype <> 'p'",
            [column.type_name],
        )
        if found := cursor.fetchone():
            return str(found[0])
    return _TYPES[column.kind]
