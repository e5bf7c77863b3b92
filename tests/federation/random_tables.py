"""The tables that random queries read: `t`, which all databases declare alike, and `u`, with the traps of each."""

import random

VALUES = {
    "n": ["0", "1", "2", "3", "-1", "4000000000"],
    "m": ["1", "2", "3"],
    "x": ["0.10", "1.00", "2.50", "-1.00", "3.00"],
    "r": ["0.1", "1", "2.5", "0.30000000000000004"],
    "s": ["'a'", "'A'", "'a '", "''", "'é'", "'e'", "'1'"],
    "d": ["'2020-01-31'", "'2020-02-29'", "'1970-01-01'", "'9999-12-31'"],
}
_COLUMNS = "id integer, n bigint, m integer, x decimal(10, 2), r double precision, s varchar(9), d date"

# MariaDB and MySQL sort by only the first 1,024 bytes.
_LONG = "z" * 1100
AWKWARD = VALUES | {
    "r": ["0.5", "1", "2.5", "-0.25", "0"],
    "s": [*VALUES["s"], "'B'", "'b'", "'ß'", "'ss'", "'€'", "'ÿ'"],
    "d": ["'2020-01-31'", "'2020-02-29'", "'1970-01-01'", "'9999-12-30'", "'2021-01-03'", "'0001-01-01'"],
    "k": ["2147483647", "-2147483648", "7", "-7", "0"],
    "big": ["9223372036854775807", "9223372036854775806", "-9223372036854775808", "9007199254740993", "1"],
    "f": ["0.1", "0.5", "2.5", "-1"],
    "w": ["1", "2", "2.5", "-0.5"],
    "v": [
        *(f"'{it}'" for it in ("a", "A", "a ", "a\t", "a\\b", "a\\", "a%", "a_b", "a*", "[a]", "a?", "a''b", "a\nb")),
        *(f"'{it}'" for it in ("\u00e9", "e\u0301", "\uffee", "\U0001f600", "\U0001f601", f"{_LONG}b", f"{_LONG}a")),
    ],
    "c": ["'a'", "'A'", "'ab'", "''", "'a\t'"],
    "e": ["'low'", "'mid'", "'high'"],
    "b": ["true", "false"],
    "ts": [
        *("'2020-02-29 10:00:00'", "'2020-02-29 10:00:00.500000'", "'2020-02-29 00:00:00'"),
        *("'1969-12-31 23:59:59.999999'", "'2020-12-31 23:59:59'"),
    ],
}
_ONLY_IN = {
    "pg": {
        "r": ["'NaN'", "'Infinity'", "'-0'"],
        "f": ["'NaN'"],
        "d": ["'infinity'", "'-infinity'", "'0044-03-15 BC'"],
        "ts": ["'infinity'"],
    },
    "lite": {"r": ["9e999"]},
}
_ENUM = "enum('low', 'mid', 'high')"
_TYPES = {
    "id": "integer",
    "n": "bigint",
    "m": "integer",
    "x": "decimal(10, 2)",
    "r": "double precision",
    "s": "text",
    "d": "date",
    "k": "integer",
    "big": "bigint",
    "f": "float4",
    "w": "double precision",
    "v": "text",
    "c": "char(4)",
    "e": _ENUM,
    "b": "boolean",
    "ts": "timestamp",
}
_DECLARED = {
    "pg": {"s": 'varchar(9) collate "en-x-icu"', "v": "text collate caseless", "e": "level"},
    "maria": {"s": "varchar(9) character set latin1", "v": "text collate utf8mb4_bin", "ts": "datetime(6)"},
    "my": {"s": "varchar(9)", "v": "varchar(1200) character set utf16", "ts": "datetime(6)"},
    "lite": {"s": "text collate nocase", "v": "text collate rtrim", "w": "integer", "e": "text", "f": "real"},
}
_POSTGRES_TYPES = f"""create type level as {_ENUM};
    create collation caseless (provider = icu, locale = 'und-u-ks-level1', deterministic = false);"""
# Where the manual gives a column another type in a query than DuckDB would read in its declaration.
_IN_A_QUERY = {
    "pg": {},
    "maria": {"b": "smallint"},
    "my": {"b": "smallint"},
    "lite": {"id": "bigint", "m": "bigint", "k": "bigint", "b": "bigint", "f": "double", "e": "text"},
}
# The columns of `u` whose types are of one family in all the databases.
SHARED = ("id", *VALUES, "k", "big", "v", "ts")
# A column's type, two values that DuckDB can hold, and one that it cannot.
_UNFIT = {
    "pg": ("numeric", "1", "2", "'NaN'"),
    "maria": ("date", "'2020-01-31'", "'2021-01-31'", "'2020-02-00'"),
    "lite": ("integer", "1", "2", "'n/a'"),
}
_ROWS = 24


def script(table, name="t"):
    """Makes `t`, in any of the databases."""
    return f"create table {name} ({_COLUMNS}); insert into {name} values {_rows(table, VALUES, 14)}"


def at_source(source):
    """Makes both tables in that kind of database, `shared` with those columns of `u`, and `unfit`."""
    rows = _awkward_rows(source)
    if source in ("maria", "my"):
        rows = rows.replace("\\", "\\\\")
    types = _TYPES | _DECLARED[source]
    tables = f"""{script(f"{source}.t")};
        create table u ({_listed(types)}, primary key (id)); insert into u values {rows};
        create index by_s on u (s); create index by_m on u (m, d);
        create table shared ({_listed({name: types[name] for name in SHARED})});
        insert into shared select {", ".join(SHARED)} from u"""
    if source in _UNFIT:
        tables += """; create table unfit (id integer, z {});
            insert into unfit values (1, {}), (2, {}), (3, {}), (4, null)""".format(*_UNFIT[source])
    if source == "pg":
        return f"{_POSTGRES_TYPES} {tables}; grant select on all tables in schema public to reader; analyze"
    return tables


def in_duckdb(source):
    """Makes a schema with the same rows, in the types that a federated query computes with."""
    types = _TYPES | {"x": "decimal(19, 2)"} | _IN_A_QUERY[source]
    plain = {name: types[name] for name in ("id", *VALUES)}
    rows = _awkward_rows(source).replace(" BC'", " (BC)'")
    inserts = (f"insert into {source}.u values ({row});" for row in rows[1:-1].split("), ("))
    return f"""create schema {source}; create table {source}.u ({_listed(types)}); {" ".join(inserts)}
               create table {source}.t ({_listed(plain)});
               insert into {source}.t values {_rows(f"{source}.t", VALUES, 14)}"""


def _awkward_rows(source):
    own = _ONLY_IN.get(source, {})
    return _rows(f"{source}.u", {name: [*values, *own.get(name, ())] for name, values in AWKWARD.items()}, _ROWS)


def _rows(seed, values, count):
    chance = random.Random(seed)
    columns = [chance.sample(([*it, "null"] * count)[:count], count) for it in values.values()]
    return ", ".join(f"({', '.join([str(id), *row])})" for id, row in enumerate(zip(*columns, strict=True)))


def _listed(types):
    return ", ".join(f"{name} {sql_type}" for name, sql_type in types.items())
