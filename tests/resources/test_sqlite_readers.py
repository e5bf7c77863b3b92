"""A connection serves several queries, and none of them can tell."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import gds
from gds.errors import SqlError
from gds.resources.sqlite import pool
from tests.servers.programs import eventually

SCRIPT = "create table t (v integer); insert into t values ({})"


@pytest.fixture
def file(make_sqlite):
    return make_sqlite(SCRIPT.format(1))


@pytest.fixture
def session(start_site, file, monkeypatch):
    monkeypatch.setattr(pool, "_SECONDS_KEPT", 30)
    with gds.connect(start_site(f"sqlite:///{file}").factory) as session:
        yield session


def rows(session, sql="select * from t", *parameters):
    return [tuple(row) for row in session.query(sql, parameters)]


def times_open(file):
    return sum(link.resolve() == file.resolve() for link in Path("/proc/self/fd").iterdir())


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_the_owners_writes_and_new_columns_are_seen_at_once(session, file, mode):
    with closing(sqlite3.connect(file, isolation_level=None, timeout=0)) as owner:
        owner.execute(f"pragma journal_mode = {mode}")
        assert rows(session) == [(1,)]
        owner.execute("update t set v = 2")
        assert rows(session) == [(2,)]
        owner.executescript("drop table t; create table t (v text, w real); insert into t values ('x', null)")
        assert session.query("select * from t").table().schema.types == ["string", "double"]


@pytest.mark.parametrize("put", [shutil.move, shutil.copyfile])
def test_a_file_that_is_replaced_is_read_anew(session, file, make_sqlite, put):
    assert rows(session) == [(1,)]
    put(make_sqlite(SCRIPT.format(2)), file)
    assert rows(session) == [(2,)]


def test_one_connection_serves_many_queries_each_under_the_authorizer(session, file):
    for number in range(40):
        assert rows(session, f"select v + {number % 20} from t where v = ?", 1) == [(1 + number % 20,)]
    assert times_open(file) == 1
    with pytest.raises(SqlError, match="not authorized"):
        rows(session, "select * from pragma_database_list")


@pytest.mark.parametrize("sql", ["select sql from sqlite_stmt", "select count(*) from SQLITE_STMT"])
def test_earlier_callers_statements_cannot_be_read(session, sql):
    rows(session, "select 'private'")
    with pytest.raises(SqlError, match=r"prohibited|not authorized|no such table"):
        rows(session, sql)


def test_the_file_is_let_go_soon_after_the_last_query(session, file, monkeypatch):
    monkeypatch.setattr(pool, "_SECONDS_KEPT", 0.1)
    assert rows(session) == [(1,)]
    eventually(lambda: not times_open(file))
