"""Writes to a Galera cluster, which has no XA transactions."""

import pyarrow as pa
import pytest

import gds
from gds.errors import NotPermitted, SqlError
from tests.calls import document
from tests.servers.mariadb import galera_server
from tests.writing.documents import call, update

pytestmark = pytest.mark.slow

SCRIPT = """
    create table t (id int primary key, name varchar(9)); insert into t values (1, 'one');
    create procedure commits() begin delete from t; commit; end;
    create function calls_it() returns int begin call commits; return 1; end;
"""


@pytest.fixture(scope="module")
def mariadb():
    with galera_server() as server:
        yield server


@pytest.fixture
def db(publish):
    return publish("mariadb", SCRIPT)


def test_every_kind_of_write_works(db):
    assert db.rows("select @@wsrep_on") == [(1,)]
    assert [db.session.update("insert into t values (2, 'two')", request_id="once") for _ in range(2)] == [1, 1]
    db.session.load("t", pa.table({"id": [2, 3], "name": ["b", "c"]}), mode="upsert")
    db.session.load("t", pa.table({"gds_change": ["delete"], "id": [1]}), mode="changes")
    db.session.load("made", pa.table({"k": ["a"]}), create=True, key="k")
    db.session.load("made", pa.table({"k": ["z"]}), mode="replace")
    db.session.update("alter table made add n int default 7")
    assert db.rows("select * from t, made order by id") == [(2, "b", "z", 7), (3, "c", "z", 7)]


def test_a_failure_undoes_every_write(db):
    with pytest.raises(SqlError, match=r"Row 3\b.*Duplicate"), db.session.transaction():
        db.session.update("update t set name = 'new'")
        assert (list(db.session.query("select name from t")), db.rows("select name from t")) == ([("new",)], [("one",)])
        db.session.load("t", pa.table({"id": [2, 3, 1]}))
    assert db.rows("select * from t") == [(1, "one")]


@pytest.mark.parametrize(
    ("activity", "error"),
    [
        (call("commits"), NotPermitted),
        (update("update t set id = calls_it()"), SqlError),
        (update("insert into t values (calls_it(), '')"), SqlError),
        (update("commit"), SqlError),
        (update("delete from t; commit"), SqlError),
        (update("create table made (n int)"), gds.GdsError),
    ],
    ids=range(6),
)
def test_no_sql_of_a_caller_commits(db, activity, error):
    with pytest.raises(error):
        db.session.perform(document(update("insert into t values (2, 'two')", name="first"), activity))
    assert db.rows("select * from t") == [(1, "one")]


def test_a_transaction_that_the_server_has_rolled_back_is_not_reported_as_committed(db, mariadb):
    """Each half of the load is under the limit."""
    mariadb.execute("set global wsrep_max_ws_rows = 10")
    try:
        with pytest.raises(gds.GdsError), db.session.transaction():
            db.session.update("update t set name = 'new'")
            db.session.load("t", pa.table({"id": range(2, 12)}))
    finally:
        mariadb.execute("set global wsrep_max_ws_rows = 0")
    assert db.rows("select * from t") == [(1, "one")]
