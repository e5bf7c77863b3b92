"""Procedures in MariaDB and MySQL, and tables that cannot roll back."""

import pytest

import gds
from gds.errors import SqlError
from tests.calls import document, query
from tests.writing.documents import call, count, load, update
from tests.writing.mariadb import AS_MADE, TABLE, database_of, tables

pytestmark = pytest.mark.slow


@pytest.fixture(params=["mariadb", "mysql"])
def system(request):
    return request.param


PROCEDURES = f"""{TABLE}
    create procedure listing(in most int) select id, name, cast(1.2345678 as float) as f from t where id <= most;
    create procedure outs(in a int, out day date, inout b decimal(5,2)) set day = '2024-02-29', b = a * b;
    create procedure two(out n int) begin select 1 as a; set n = 2; end;
    create procedure more() insert into t values (2, 'two'), (3, 'three');
    create procedure drift() set time_zone = '+09:00', foreign_key_checks = 0;
    create procedure scratch() begin create temporary table s select 2 as n; insert into t select n, n from s; end;
    create procedure commits() begin delete from t; commit; end;
    create procedure restarts() begin delete from t; start transaction; end;
    create procedure defines() begin delete from t; create table made (n int); end;
    create procedure dynamic() begin delete from t; prepare s from 'commit'; execute s; end;
    create procedure fails() begin delete from t; select 1; signal sqlstate '45000' set message_text = 'No!'; end;
"""
ROWS = '<csvStream name="rows"/>'


def test_a_procedure_gives_its_rows_its_out_parameters_or_its_count(publish, system):
    db = publish(system, PROCEDURES)

    def called(*arguments):
        return db.session.perform(document(call(*arguments)))

    nil = 'xmlns:i="http://www.w3.org/2001/XMLSchema-instance" i:nil="true"'
    given = f'<sqlParameter position="1" {nil}/><sqlParameter position="2">1.25</sqlParameter>'
    assert called("listing(5)", ROWS) == {"rows": b"id,name,f\n1,one,1.2345678\n"}
    assert called("outs(2, ?, ?)", ROWS, given) == {"rows": b"day,b\n2024-02-29,2.50\n"}
    assert called("two(@unused)", ROWS) == {"rows": b"a\n1\n"}
    with pytest.raises(SqlError, match="more than one result"):
        called("two(?)", ROWS, f'<sqlParameter position="1" {nil}/>')
    with pytest.raises(SqlError, match="for each OUT parameter"):
        called("two(null)", ROWS)
    with pytest.raises(SqlError, match="returns no rows"):
        called("more", ROWS)
    assert called("{call more()}") == {"p": count(2)}
    with db.session.transaction():
        called("drift")
        assert list(db.session.query("select @@time_zone, @@foreign_key_checks")) == [("+00:00", 1)]


def test_a_procedure_may_use_a_temporary_table(publish, system):
    db = publish(system, PROCEDURES)
    if system == "mysql":
        with pytest.raises(SqlError) as raised:
            db.session.perform(document(call("scratch")))
        db.direct(raised.value.hint.partition("run: ")[2])
    db.session.perform(document(call("scratch")))
    assert db.rows("select * from t order by id") == [*AS_MADE, (2, "2")]


def test_a_procedure_cannot_commit(publish, system):
    db = publish(system, PROCEDURES)
    for name in ("commits", "restarts", "defines", "dynamic", "fails"):
        with pytest.raises(SqlError, match="No!" if name == "fails" else "may not commit"):
            db.session.perform(document(call(name)))
        assert (db.rows("select * from t"), tables(db)) == (AS_MADE, ["t"])


UNSAFE = f"""{TABLE}
    create table plain (n int) engine = MyISAM; create table heap (n int) engine = MEMORY;
    create table logged (n int);
    create trigger log after insert on logged for each row insert into plain values (new.n);
    create view seen as select n from plain;
    create definer = writer function noted() returns int begin insert into `plain` values (1); return 1; end;
    create definer = writer procedure inner_one() update heap set n = 1;
    create definer = writer procedure outer_one() call inner_one;
    create procedure hidden() insert into plain values (1);
    create procedure hidden_with_scratch() begin create temporary table s (n int); call hidden; end;
    create procedure hidden_with_results() begin call hidden; select 1; select 2; select 3; end;
    create procedure hidden_and_slow() begin call hidden; do sleep(30); end;
    create procedure hidden_and_failing() begin call hidden; signal sqlstate '45000' set message_text = 'No!'; end;
"""


def test_a_query_in_a_transaction_cannot_write_through_a_function(publish, system):
    functions = """
        create function inserted() returns int begin insert into t values (50, 'lost'); return 1; end;
        create function renamed() returns int begin update t set name = 'lost' where id = 40; return 1; end;
        create function counted() returns int return (select count(*) from (select distinct name from t) names);
    """
    db = publish(system, TABLE + functions)
    before, write = db.rows("select * from t"), update("insert into t values (40, 'new')")
    for function in ("inserted", "renamed"):
        with pytest.raises(SqlError, match="A function of the query writes"):
            db.session.perform(document(write, query(f"select {function}() as n")))
    assert db.rows("select * from t") == before
    with db.session.transaction():
        db.session.update("delete from t")
        assert list(db.session.query("select counted()")) == [(0,)]
    assert db.rows("select * from t") == []


def test_a_table_that_cannot_roll_back_is_not_written(publish, system):
    db = publish(system, UNSAFE)
    for activities in [
        [update("insert into plain values (1)")],
        [update(f'insert low_priority "{database_of(db)}".plain set n = 1')],
        [update("update t, plain set n = 1")],
        [update("delete from heap")],
        [update("insert into logged values (1)")],
        [update("insert into seen values (1)")],
        [update("update t set id = noted()")],
        [call("outer_one")],
        [query("select 1 as n"), load("plain")],
        [query("select 1 as n"), load("logged")],
    ]:
        with pytest.raises(SqlError, match=r"'(plain|heap)' uses the engine"):
            db.session.perform(document(*activities))
    assert db.rows("select * from plain union all select * from logged") == []
    db.direct("insert into plain values (7)")
    assert db.session.update("insert into t select n, replace('a', 'a', 'b') from plain") == 1


@pytest.mark.parametrize("name", ["hidden", "hidden_and_failing"])
def test_such_a_write_that_could_not_be_foreseen_is_reported(publish, system, name):
    """A login cannot read the text of another's procedure."""
    db = publish(system, UNSAFE)
    with pytest.raises(SqlError, match="That change stays"):
        db.session.perform(document(update("delete from t"), call(name)))
    assert db.rows("select * from t, plain") == [(1, "one", 1)]


@pytest.mark.parametrize("name", ["hidden_with_results", "hidden_and_slow"])
def test_so_is_one_by_a_procedure_that_was_cut_short(publish, system, name):
    db = publish(system, UNSAFE, query_seconds=1)
    with pytest.raises(gds.GdsError, match="cannot roll back"):
        db.session.perform(document(update("delete from t"), call(name, ROWS)))
    assert db.rows("select * from t, plain") == [(1, "one", 1)]


def test_so_is_one_that_a_temporary_table_hides(publish):
    db = publish("mariadb", UNSAFE)
    with pytest.raises(SqlError, match=r"(?s)Duplicate.*cannot roll back"), db.session.transaction():
        db.session.perform(document(call("hidden_with_scratch")))
        db.session.update("insert into t values (1, 'again')")
    assert db.rows("select * from t, plain") == [(1, "one", 1)]
    with pytest.raises(SqlError, match="Duplicate") as raised:
        db.session.update("insert into t values (1, 'again')")
    assert "roll back" not in str(raised.value)


def test_a_block_that_raises_its_own_exception_learns_what_the_rollback_left(publish):
    db = publish("mariadb", UNSAFE)
    with pytest.raises(KeyError) as raised, db.session.transaction():
        db.session.perform(document(call("hidden_with_scratch")))
        raise KeyError("ours")
    assert "cannot roll back" in raised.value.__notes__[0]
    assert db.rows("select * from plain") == [(1,)]
