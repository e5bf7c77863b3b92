"""Read-only transactions on SQLite, MariaDB and MySQL."""

import os
from contextlib import ExitStack

import pytest

from gds.core.cancellation import Cancellation
from gds.errors import DatabaseUnavailable, SqlError
from gds.resources.sql.statement import Purpose
from tests.resources.querying import values_of

ORDERS = "create table orders (total int); create table items (price int); insert into orders values (0);"
SERVERS = ["mariadb", "mysql"]


@pytest.fixture
def snapshot_of(open_url):
    """Begins a snapshot, and gives a function that queries it."""
    with ExitStack() as snapshots:

        def begin(db):
            database = open_url(db.settings["url"])
            snapshots.callback((snapshot := database.snapshot(Cancellation())).abort)
            return lambda sql: values_of(snapshot, database.parse(sql, Purpose.QUERY))

        yield begin


@pytest.mark.parametrize("system", ["sqlite", *SERVERS])
def test_every_query_sees_the_data_as_it_was_at_the_start(make_database, snapshot_of, system):
    db = make_database(system, ORDERS + "pragma journal_mode = wal" * (system == "sqlite"))
    read = snapshot_of(db)
    db.direct("update orders set total = 5")
    assert read("select total from orders") == ["0"]
    db.direct("insert into items values (5)")
    assert (read("select price from items"), read("select total from orders")) == ([], ["0"])
    with pytest.raises(SqlError):
        read("with w as (select 1) delete from orders")
    assert db.rows("select * from orders, items") == [(5, 5)]


@pytest.mark.parametrize("system", SERVERS)
def test_a_function_changes_nothing_for_later_queries(make_database, snapshot_of, system):
    db = make_database(
        system,
        f"""{ORDERS} create function sneak() returns int reads sql data begin delete from orders; return 1; end;
            create function drift() returns int no sql begin
                set time_zone = '+09:00'; set session transaction read write; return 1; end;
            grant execute on function sneak to reader; grant execute on function drift to reader""",
    )
    read = snapshot_of(db)
    assert (read("select drift()"), read("select @@time_zone")) == (["1"], ["+00:00"])
    with pytest.raises(SqlError, match="READ ONLY"):
        read("select sneak()")


@pytest.mark.parametrize("system", SERVERS)
def test_a_table_that_keeps_no_old_rows_must_be_known_not_to_have_changed(request, make_database, snapshot_of, system):
    db = make_database(
        system,
        f"""{ORDERS} create table plain (n int) engine = MyISAM; insert into plain values (1);
            create table heap (n int) engine = MEMORY""",
    )
    name = db.settings["url"].rpartition("/")[2]
    os.utime(request.getfixturevalue(system).folder / "data" / name / "plain.MYD", (1e9, 1e9))
    read = snapshot_of(db)
    assert (read("select total as heap from orders"), read("select n from plain")) == (["0"], ["1"])
    db.direct("update plain set n = 2")
    with pytest.raises(DatabaseUnavailable, match="'plain' was changed"):
        read(f"select n from orders join `{name}`.`plain`")
    read = snapshot_of(db)
    assert read("select n from heap") == []
    with pytest.raises(SqlError, match="'heap' uses the engine MEMORY"):
        read("select total from orders")


@pytest.mark.parametrize("system", SERVERS)
def test_a_table_that_was_rebuilt_meanwhile_is_not_read_as_empty(make_database, snapshot_of, system):
    read = snapshot_of(db := make_database(system, ORDERS))
    db.direct("truncate orders")
    with pytest.raises(DatabaseUnavailable, match="rebuilt"):
        read("select * from orders")
