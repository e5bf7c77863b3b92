"""gds.dbapi, as PEP 249 describes it."""

import gc
import subprocess
import sys
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from gds import dbapi
from gds.dbapi import statements
from gds.resources.sql.statement import Purpose
from tests import calls
from tests.servers.programs import eventually, free_port

TABLE = """
    create table t (id integer primary key, name varchar(20) not null, n integer check (n < 100));
    insert into t values (1, 'one', 1)
"""
# More than the site holds back, so it streams.
LARGE = "select i, repeat('x', 100) from generate_series(1, 300000) i"


def rows(connection, sql, *parameters):
    return connection.cursor().execute(sql, parameters).fetchall()


@pytest.fixture
def connection(site):
    with dbapi.connect(site.factory) as connection:
        yield connection


def test_importing_gds_loads_nothing_of_it_and_it_loads_no_arrow(site):
    script = """
import sys, gds
assert "gds.dbapi" not in sys.modules
print(gds.dbapi.connect(sys.argv[1]).cursor().execute("select 1").fetchall())
assert not {"pyarrow", "sqlalchemy"} & {*sys.modules}
"""
    assert subprocess.check_output([sys.executable, "-c", script, site.factory], text=True) == "[(1,)]\n"


def test_a_cursor_describes_fetches_and_counts(connection):
    cursor = connection.cursor()
    assert (cursor.description, cursor.rowcount) == (None, -1)
    with pytest.raises(dbapi.ProgrammingError, match="no rows"):
        cursor.fetchone()
    cursor.execute(f"select i, 'a' as t, x'00' as b from ({calls.ENDLESS} limit ?)", [6])
    assert [(it[0], len(it)) for it in cursor.description] == [("i", 7), ("t", 7), ("b", 7)]
    assert [it[1] for it in cursor.description] == [dbapi.NUMBER, dbapi.STRING, dbapi.BINARY]
    assert cursor.description[0][1] != dbapi.STRING
    assert (cursor.fetchone(), cursor.fetchmany(), next(cursor)[0]) == ((1, "a", b"\0"), [(2, "a", b"\0")], 3)
    assert (cursor.fetchmany(0), len(cursor.fetchmany(2)), cursor.rowcount) == ([], 2, -1)
    assert (len(cursor.fetchall()), cursor.rowcount, cursor.fetchone(), cursor.fetchall()) == (1, 6, None, [])
    cursor.close()
    with pytest.raises(dbapi.InterfaceError, match="cursor is closed"):
        cursor.fetchall()
    unread = connection.cursor().execute(calls.ENDLESS)
    connection.close()
    for use in (unread.fetchall, connection.cursor, connection.commit):
        with pytest.raises(dbapi.InterfaceError, match="connection is closed"):
            use()


def test_several_cursors_stream_at_once(connection):
    cursors = [connection.cursor().execute(f"select i from ({calls.ENDLESS})") for _ in range(2)]
    for start in (1, 200_001):
        for cursor in cursors:
            assert cursor.fetchmany(200_000) == [(n,) for n in range(start, start + 200_000)]
            assert rows(connection, "select 7") == [(7,)]


@pytest.mark.parametrize(
    ("sql", "parameters", "error"),
    [
        ("select nothing", (), dbapi.ProgrammingError),
        ("select ?", (), dbapi.ProgrammingError),
        ("select ?", {"a": 1}, dbapi.ProgrammingError),
        ("select ?", [object()], dbapi.ProgrammingError),
        ("select /* 1", (), dbapi.ProgrammingError),
        ("delete from chromFrag", (), dbapi.ProgrammingError),
        ("savepoint a", (), dbapi.NotSupportedError),
        ("delete from chromFrag returning id", (), dbapi.NotSupportedError),
    ],
)
def test_a_refusal_has_its_class_and_leaves_the_connection_usable(connection, sql, parameters, error):
    with pytest.raises(error):
        connection.cursor().execute(sql, parameters)
    assert rows(connection, "select 1") == [(1,)]


@pytest.mark.parametrize(
    ("sql", "purpose"),
    [
        ("/* delete */ -- update\n (select 1) union (select 2)", Purpose.QUERY),
        (
            "with merge (a) as (select ') delete'), b as (select 2) select replace(a, 'x', '') from t",
            Purpose.QUERY,
        ),
        ("WITH a (n) AS (select $$)$$) DELETE from t where 'returning' = ''", Purpose.UPDATE),
        ("\ufeffinsert into t select 1", Purpose.UPDATE),
        ("call f(1)", Purpose.CALL),
    ],
)
def test_a_statement_is_known_by_its_own_verb(sql, purpose):
    assert statements.purpose_of(sql) is purpose


def test_writes_are_private_until_the_commit(publish, system):
    db = publish(system, TABLE)
    with closing(dbapi.connect(db.site.factory)) as connection:
        cursor = connection.cursor()
        assert cursor.execute("update t set n = ?", [2]).rowcount == 1
        assert (rows(connection, "select n from t"), db.rows("select n from t")) == ([(2,)], [(1,)])
        connection.rollback()
        assert cursor.executemany("insert into t values (?, ?, ?)", ((n, "é", None) for n in (2, 3, 4))).rowcount == 3
        assert cursor.executemany("update t set n = n + ? where id < ?", [(1, 3), (5, 2)]).rowcount == 3
        assert cursor.executemany("delete from t where id = ?", []).rowcount == 0
        connection.commit()
        cursor.execute("delete from t")
    expected = [(1, "one", 7), (2, "é", None), (3, "é", None), (4, "é", None)]
    assert db.rows("select * from t order by id") == expected

    with dbapi.connect(db.site.factory, autocommit=True) as connection:
        connection.cursor().execute("create table u (n integer)").execute("insert into u values (1)")
        with pytest.raises(dbapi.IntegrityError):
            connection.cursor().executemany("update t set n = ?", [[5], [500]])
        assert (db.rows("select * from u"), db.rows("select * from t order by id")) == ([(1,)], expected)


def test_a_broken_constraint_is_an_integrity_error(publish, system):
    db = publish(system, TABLE)
    with dbapi.connect(db.site.factory) as connection:
        cursor, insert = connection.cursor(), "insert into t values (?, ?, ?)"
        for row in ((1, "taken", 1), (2, None, 1), (2, "too much", 100)):
            for write, parameters in ((cursor.execute, row), (cursor.executemany, [row])):
                with pytest.raises(dbapi.IntegrityError):
                    write(insert, parameters)
        for write, parameters in ((cursor.execute, ("x", "", 1)), (cursor.executemany, [("x", "", 1)])):
            with pytest.raises(dbapi.DataError):
                write(insert, parameters)

        cursor.execute(insert, (2, "lost", 1))
        with pytest.raises(dbapi.IntegrityError):
            cursor.execute(insert, (2, "taken", 1))
        with pytest.raises(dbapi.InternalError, match="lost"):
            cursor.execute(insert, (3, "alone", 1))
        with pytest.raises(dbapi.InternalError, match="lost"):
            connection.commit()
        assert rows(connection, "select id from t") == [(1,)]


def test_values_are_exact_both_ways(publish):
    columns = "i bigint, d numeric, f float8, t text, b bytea, flag boolean, day date, at timestamptz, took interval"
    db = publish("postgresql", f"create table t (n serial, {columns})")
    moment = datetime(1, 1, 1, 0, 0, 0, 1, UTC)
    values = [
        (2**63 - 1, Decimal("1" * 40 + ".10"), 0.1, "\x01\r\n'é?", b"\0\xff", True, date.max, moment, timedelta(0, 5)),
        (None,) * 9,
        (0, 10**30, float("-inf"), "", b"", False, date.min, moment, timedelta(-2)),
        (1, Decimal("1E-30"), 5, "\\x00", b"\\", None, None, None, None),
    ]
    insert = "insert into t (i, d, f, t, b, flag, day, at, took) values (?, ?, ?, ?, ?, ?, ?, ?, ?)"
    with dbapi.connect(db.site.factory) as connection:
        connection.cursor().executemany(insert, values)
        connection.cursor().executemany(f"{insert} on conflict do nothing", values)
        for row in values:
            connection.cursor().execute(insert, row)
        assert [row[1:] for row in rows(connection, "select * from t order by n")] == values * 3
        with pytest.raises(dbapi.ProgrammingError, match="Set 2 has 1"):
            connection.cursor().executemany(insert, [values[0], [1]])


def test_each_value_of_many_keeps_its_own_type_in_sqlite(publish):
    db = publish("sqlite", "create table t (v)")
    values = [(None,), (1,), ("1",), (1.5,), (b"1",), ("2020-01-01",)]
    with dbapi.connect(db.site.factory) as connection:
        connection.cursor().executemany("insert into t values (?)", values)
    assert db.rows("select * from t") == values


def test_a_procedure_gives_its_rows(publish):
    db = publish("postgresql", "create function twice(n int) returns int language sql as 'select 2 * n'")
    with dbapi.connect(db.site.factory) as connection, connection.cursor() as cursor:
        assert (cursor.callproc("twice", [4]), cursor.fetchall()) == ([4], [(8,)])


def test_a_reader_holds_nothing_in_the_database(publish, postgres):
    db = publish("postgresql", TABLE)
    endless = "select generate_series(1, 2e9::int) as endless from t"
    with dbapi.connect(db.site.factory) as connection:
        assert rows(connection, "select id from t") == [(1,)]
        db.direct("begin; set lock_timeout = '10s'; lock table t; commit")
        for stop in (lambda cursors: cursors[0].close(), list.clear):
            cursors = [connection.cursor().execute(endless)]
            assert (cursors[0].fetchone(), postgres.running("endless")) == ((1,), 1)
            stop(cursors)
            eventually(lambda: not postgres.running("endless"))


def test_open_results_neither_block_a_write_nor_lose_its_transaction(publish):
    db = publish("postgresql", TABLE)
    with dbapi.connect(db.site.factory) as connection:
        before = connection.cursor().execute(f"{LARGE}, t")
        connection.cursor().execute("alter table t add column more int")
        connection.cursor().execute(LARGE).close()
        within = connection.cursor().execute(LARGE)
        connection.commit()
        assert len(before.fetchall()) == len(within.fetchall()) == 300000
    assert db.rows("select more from t") == [(None,)]


def test_a_result_that_breaks_off_fails_every_later_fetch(publish):
    db = publish("postgresql", TABLE)
    failing = "select repeat('x', 100), 1 / (300000 - n) from generate_series(1, 300000) n"
    with dbapi.connect(db.site.factory) as connection:
        streamed, spooled = (connection.cursor().execute(failing) for _ in range(2))
        with pytest.raises(dbapi.DataError, match="division by zero"):
            streamed.fetchall()
        connection.cursor().execute("delete from t")
        with pytest.raises(dbapi.DataError, match="division by zero"):
            spooled.fetchall()
        for fetch in (streamed.fetchone, spooled.fetchall):
            with pytest.raises(dbapi.OperationalError, match="earlier fetch"):
                fetch()


def test_a_connection_outlives_its_session_but_a_transaction_does_not(publish, clock):
    db = publish("sqlite", TABLE, clock=clock)
    with dbapi.connect(db.site.factory) as connection:
        clock.ahead += 700
        assert rows(connection, "select id from t") == [(1,)]
        clock.ahead += 4000
        connection.cursor().execute("delete from t")
        clock.ahead += 4000
        with pytest.raises(dbapi.OperationalError):
            connection.commit()
        assert rows(connection, "select id from t") == [(1,)]


def test_a_connection_outlives_a_restart(make_database, start_site, tmp_path):
    db = make_database("sqlite", TABLE)
    options = {"resources": {"data": db.settings}, "server": {"port": free_port(), "drain_seconds": 0.01}}
    site = start_site(folder=tmp_path, **options)
    with dbapi.connect(site.factory) as reader, dbapi.connect(site.factory) as writer:
        writer.cursor().execute("delete from t")
        site.stop()
        with pytest.raises(dbapi.OperationalError, match="Cannot reach"):
            rows(reader, "select 1")
        start_site(folder=tmp_path, **options)
        with pytest.raises(dbapi.InternalError, match="restarted"):
            writer.commit()
        assert rows(reader, "select id from t") == rows(writer, "select id from t") == [(1,)]


def test_a_forgotten_connection_ends_its_transaction(publish):
    db = publish("sqlite", TABLE)
    dbapi.connect(db.site.factory).cursor().execute("delete from t")
    gc.collect()
    db.direct("update t set n = 2")
    assert db.rows("select n from t") == [(2,)]
