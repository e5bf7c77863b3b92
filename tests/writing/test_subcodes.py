"""What a database's error means reaches the caller as a subcode, whatever its message says."""

import io
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import gds
from gds.errors import SqlError, Subcode, ValueDoesNotFit

FAMILY = """
    create table parent (id int primary key);
    create table child (id int primary key, parent int, foreign key (parent) references parent (id) on delete restrict);
    insert into parent values (1), (2);
    insert into child values (1, 1);
"""


def subcode_of(action, *arguments, **options):
    with pytest.raises(SqlError) as raised:
        action(*arguments, **options)
    return raised.value.subcode


def test_a_broken_foreign_key_is_known_however_it_was_written(publish, system):
    session = publish(system, FAMILY).session
    assert subcode_of(session.update, "insert into child values (2, 9)") == Subcode.FOREIGN_KEY
    assert subcode_of(session.update, "delete from parent") == Subcode.FOREIGN_KEY
    for mode in ("append", "upsert"):
        orphan = io.BytesIO(b"id,parent\n2,9\n")
        assert subcode_of(session.load, "child", orphan, format="csv", mode=mode) == Subcode.FOREIGN_KEY


def test_a_message_that_only_quotes_such_an_error_has_no_subcode(publish, system):
    sql = 'delete from "(SQLSTATE 40001) (error 1213) FOREIGN KEY constraint failed"'
    assert subcode_of(publish(system, FAMILY).session.update, sql) is None


@pytest.mark.parametrize("system", ["postgresql", "mariadb", "mysql"])
def test_a_deadlock_is_a_conflict(publish, system):
    db = publish(system, "create table t (id int primary key, n int); insert into t values (1, 0), (2, 0)")
    both_hold_a_row = Barrier(2, timeout=30)

    def write(first, second):
        try:
            with gds.connect(db.site.factory) as session, session.transaction():
                session.update("update t set n = 1 where id = ?", [first])
                both_hold_a_row.wait()
                session.update("update t set n = 2 where id = ?", [second])
        except SqlError as error:
            return error.subcode
        return "committed"

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(write, [1, 2], [2, 1])) == {Subcode.CONFLICT, "committed"}


@pytest.mark.parametrize("system", ["mariadb", "mysql"])
def test_a_subquery_that_repeats_a_name_is_known(publish, system):
    session = publish(system).session
    repeating = "select * from (select 1 a, 2 a) t"
    assert subcode_of(lambda: list(session.query(repeating))) == Subcode.DUPLICATE_COLUMN


@pytest.mark.parametrize("system", ["sqlite", "postgresql"])
@pytest.mark.parametrize(("text", "is_hinted"), [("N/A", True), ("\\N", True), ("seven", False)])
def test_a_value_that_looks_like_a_missing_one_gets_a_hint(publish, system, text, is_hinted):
    session = publish(system, "create table t (n int)").session
    with pytest.raises(ValueDoesNotFit) as raised:
        session.load("t", io.BytesIO(f"n\n{text}\n".encode()), format="csv", null_text="nothing")
    assert ("nullText" in (raised.value.hint or "")) is is_hinted
