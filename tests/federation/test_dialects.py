"""No predicate that a source is sent loses a row that the engine would keep."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import date
from functools import partial

import pytest

import gds
from gds.resources.duckdb.sql import SYNTAX
from gds.resources.sql.statement import Purpose
from gds.services.federation.planning.planner import plan_query
from gds.services.federation.predicates import And, Compare, In, IsNull, Or
from gds.services.federation.schema import Relation, Selection
from gds.services.federation.sources.dialects import MOST_VALUES, statement
from gds.soap.catalog import Table, TableColumn

pytestmark = pytest.mark.slow

UUID = "123e4567-e89b-12d3-a456-426614174000"
TEXTS = ["'a'", "'A'", "'a '", "''", "'é'", "'e'", "'1'", "'01'"]
FRACTIONS = ["0.1", "0.3", "0.30000000000000004", "16777216", "-2.5", "0"]
WHOLES = ["0", "2", "3", "-1", "9007199254740992", "9007199254740993"]
DAYS = ["'2020-01-31'", "'2020-02-01'", "'1971-01-01'"]
MOMENTS = ["'2020-01-31 00:00:00'", "'2020-01-31 23:59:59'", "'2020-02-01 00:00:01'"]

WORDS = [*TEXTS, "'日本😀'", f"'{UUID}'", f"'{UUID.upper()}'", "'\\'", "'?'"]
NUMBERS = [*FRACTIONS, *WHOLES, "2.5", "16777217", "'2'", "99999999999999999999"]
# The engine refuses to compare these with an exact number that no double holds.
DOUBLES = [*NUMBERS, "1e-1", "2e0", "9007199254740993e0"]
DATES = [*DAYS, *MOMENTS, "date '0001-01-01'", "date '9999-12-31'", "timestamptz '2020-02-01 03:00:00+05:45'"]

COMMON = [
    ("bigint", WHOLES, NUMBERS),
    ("decimal(20, 2)", ["0.10", "2.50", "9007199254740993"], NUMBERS),
    ("double precision", FRACTIONS, DOUBLES),
    ("varchar(5)", TEXTS, WORDS),
    ("char(5)", TEXTS, WORDS),
    ("decimal(5, 2)", ["0.10", "2.00"], DOUBLES[-3:]),
]
OF_MYSQL = [
    *COMMON,
    ("float", FRACTIONS, DOUBLES),
    ("float(7, 2)", ["0.1", "0.3"], NUMBERS),
    ("bigint unsigned", ["0", "18446744073709551615"], NUMBERS),
    ("year", ["1971", "2002"], ["2", "80", "1971"]),
    ("varchar(5) character set latin1", TEXTS, WORDS),
    ("varchar(5) character set utf16 collate utf16_bin", TEXTS, WORDS),
    ("enum('e', 'a', '1', '')", ["'e'", "'a'", "''", "3"], WORDS),
    ("date", DAYS, DATES),
    ("datetime", MOMENTS, DATES),
    ("timestamp null", MOMENTS, DATES),
]
# For each DBMS: a column's type, its values, and what it is compared with.
COLUMNS = {
    "PostgreSQL": [
        *COMMON,
        ("real", [*FRACTIONS, "'NaN'", "'-Infinity'"], DOUBLES),
        ("text collate blind", TEXTS, WORDS),
        ("uuid", [f"'{UUID}'"], WORDS),
        ("mood", ["'e'", "'a'"], WORDS),
        ("pair", ["'(1,)'", "'(,)'"], ["'(1,)'"]),
        ("date", [*DAYS, "'infinity'", "'0044-03-15 BC'"], DATES),
        ("timestamp", MOMENTS, DATES),
        ("timestamptz", MOMENTS, DATES),
    ],
    "MariaDB": [*OF_MYSQL, ("uuid", [f"'{UUID}'"], WORDS), ("char(5) collate utf8mb4_nopad_bin", TEXTS, WORDS)],
    "MySQL": OF_MYSQL,
    "SQLite": [
        *COMMON[::2],
        ("numeric", ["0.1", "2", "2.5"], DOUBLES),
        ("text collate nocase", TEXTS, WORDS),
        ("text collate rtrim", TEXTS, WORDS),
        ("integer", ["'a'", "'A'"], ["'a'", "'1'"]),
        ("", ["1", "2"], ["'01'", "1"]),
    ],
}
_OF_POSTGRES = """
    create type mood as enum ('e', 'a'); create type pair as (a int, b int);
    create collation blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
    alter default privileges grant select on tables to reader;
"""


def _script(columns):
    rows = (", ".join([str(id), *([*it, *["null"] * 9][id] for _, it, _ in columns)]) for id in range(9))
    declared = ", ".join(f"c{index} {it}" for index, (it, _, _) in enumerate(columns))
    return f"create table t (id integer, {declared}); insert into t values ({'), ('.join(rows)})"


@pytest.fixture(scope="module", params=COLUMNS)
def source(request, start_module_site, make_sqlite):
    dbms, script = request.param, _script(COLUMNS[request.param])
    if dbms == "SQLite":
        url = f"sqlite:///{make_sqlite(script)}"
    else:
        server = request.getfixturevalue({"PostgreSQL": "postgres"}.get(dbms, dbms.lower()))
        url = server.url(server.create_database(_OF_POSTGRES * (dbms == "PostgreSQL") + script))
    factory = start_module_site(url).factory
    with gds.connect(factory) as session:
        yield dbms, factory, session, session.schema()[0]


def _ids(session, dbms, table, predicate):
    return {id for (id,) in session.query(*statement(dbms, Selection(table, ("id",), predicate))).rows()}


def _conditions(dbms):
    for index, (declared, _, constants) in enumerate(COLUMNS[dbms]):
        yield from (f"c{index} is null", f"c{index} is not null")
        if equal := [it for it in constants if not _is_refused(dbms, declared, "=", it)]:
            yield f"c{index} in ({', '.join(equal[:3])})"
        tests = ((sign, it) for it in constants for sign in ("=", "<>", "<", ">="))
        yield from (f"c{index} {sign} {it}" for sign, it in tests if not _is_refused(dbms, declared, sign, it))


def _is_refused(dbms, declared, sign, constant):
    """The engine answers none of these, so it keeps no row that a source could lose."""
    if declared == "mood" or declared.startswith("enum"):
        return sign in ("<", ">=") and constant not in ("'e'", "'a'")
    misspelled = [("uuid", f"'{UUID.upper()}'"), *[("char(5)", "'a '")] * (dbms == "PostgreSQL")]
    return declared == "pair" or (declared, constant) in misspelled


def test_a_source_sends_every_row_that_the_engine_would_keep(source, federate):
    dbms, factory, session, table = source
    conditions = list(dict.fromkeys(_conditions(dbms)))
    with gds.connect(federate({"s": factory}).factory) as federation:
        truths = list(federation.query(f"select id, {', '.join(conditions)} from s.t").rows())
    planned = partial(plan_query, parameters=[], find=lambda path: Relation(path, table, []))
    kept = {}
    for number, condition in enumerate(conditions, 1):
        (scan,) = planned(SYNTAX.parse(f"select id from s.t where {condition}", Purpose.QUERY)).scans
        sql, values = statement(dbms, Selection(table, ("id",), scan.predicate))
        kept[condition] = (sql.partition(" where ")[2] or "1 = 1", values, {it[0] for it in truths if it[number]})
    # One query asks about many conditions, each in a WHERE of its own.
    sent, parts = {it: set() for it in conditions}, list(kept.values())
    for start in range(0, len(parts), 100):
        some = list(enumerate(parts))[start : start + 100]
        sql = " union all ".join(f"select {number}, id from t where {where}" for number, (where, _, _) in some)
        for number, id in session.query(sql, [it for _, (_, values, _) in some for it in values]).rows():
            sent[conditions[number]].add(id)
    assert [it for it in conditions if not kept[it][2] <= sent[it]] == []
    assert sum(len(it) < len(truths) for it in sent.values()) > len(conditions) / 2


def test_long_lists_of_keys_and_awkward_texts_are_taken(source):
    dbms, _, session, table = source
    ids, text = partial(_ids, session, dbms, table), "c2" if dbms == "SQLite" else "c3"
    assert ids(In("id", tuple(range(7, MOST_VALUES + 7)))) == {7, 8}
    assert ids(In("id", tuple(range(7, MOST_VALUES + 8)))) == set(range(9))
    assert 4 in ids(In(text, ("é", "a\0b", *map(str, range(2, 5000)))))
    assert ids(In(text, ("a\0b",))) <= {0, 1, 2}
    assert ids(In("id", ())) == set()
    assert ids(Or(tuple(In("id", (it,)) for it in range(5000)))) == set(range(9))


def test_a_character_that_the_encoding_of_postgresql_lacks_matches_nothing(postgres, start_module_site):
    postgres.execute("create database old_latin template template0 encoding 'LATIN1'")
    script = "create table t as select 1 as id, 'é'::char(3) as c; grant select on t to reader"
    postgres.execute(script, "old_latin")
    with gds.connect(start_module_site(postgres.url("old_latin")).factory) as session:
        assert _ids(session, "PostgreSQL", session.schema()[0], In("c", ("é", "日本"))) == {1}


def test_names_are_sent_exactly(make_sqlite, start_module_site):
    file = make_sqlite(
        """create table "a?""b%" (id integer, "c??" integer); insert into "a?""b%" values (1, 2), (3, 4)"""
    )
    with gds.connect(start_module_site(f"sqlite:///{file}").factory) as session:
        assert _ids(session, "SQLite", session.schema()[0], In("c??", (4,))) == {3}


TABLE = Table(
    None, "t", False, tuple(TableColumn(*it, True) for it in [("n", "INTEGER"), ("s", "TEXT"), ("d", "DATE")])
)


@pytest.mark.parametrize(
    ("dbms", "expected"),
    [
        ("PostgreSQL", (' where "n" <= ? and "d" > ? and "s" is not null limit 5', [2, "2020-01-01"])),
        ("DuckDB", (' where "n" <= ? and "s" < ? and "d" > ? and "s" is not null limit 5', [2, "b", "2020-01-01"])),
        ("Federation", (' where "n" <= ? and "s" < ? and "d" > ? and "s" is not null limit 5', [2, "b", "2020-01-01"])),
        ("Oracle", ("", [])),
    ],
)
def test_each_kind_of_source_gets_what_it_can_be_trusted_with(dbms, expected):
    parts = Compare("n", "<=", 2), Compare("s", "<", "b"), Compare("d", ">", date(2020, 1, 1)), IsNull("s", True)
    sql, values = statement(dbms, Selection(TABLE, ("n",), And(parts), 5))
    assert (sql.removeprefix('select "n" from "t"'), values) == expected


def test_sqlite_uses_its_index_and_still_sends_values_of_other_classes():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(
            "create table t (n integer, s text, d date); create index by_n on t (n);"
            "insert into t (n) values (1), (2), ('n/a'), (x'00'), (null)"
        )
        for table in (replace(TABLE, is_view=True), TABLE):
            sql, values = statement("SQLite", Selection(table, ("n",), In("n", (2,))))
            assert set(database.execute(sql, values)) == {(2,), ("n/a",), (b"\0",)}
        assert not any("SCAN" in it[-1] for it in database.execute(f"explain query plan {sql}", values))
