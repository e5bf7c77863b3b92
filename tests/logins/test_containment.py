"""What a query could leave behind or reach on its server, beyond the cases beside each database's own tests."""

from contextlib import closing

import psycopg2
import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.errors import SqlError
from gds.resources.relational import RowRefused
from gds.resources.sql.statement import Statement
from tests import calls
from tests.servers.programs import eventually


def test_a_query_sends_no_notification(make, start_site):
    db = make("postgres")
    with closing(psycopg2.connect(db.url())) as listener, gds.connect(start_site(db.url()).factory) as session:
        listener.autocommit = True
        listener.cursor().execute("listen news")
        assert list(session.query("select pg_notify('news', 'from a query')::text")) == [("",)]
        db.execute("notify news, 'from the owner'")
        eventually(lambda: listener.poll() or listener.notifies)
        assert [it.payload for it in listener.notifies] == ["from the owner"]


def test_a_cancelled_query_loses_its_connection_and_its_locks(make, start_site):
    db = make("postgres")
    handle = calls.create(start_site(db.url()).factory)
    calls.perform(handle, calls.query("select pg_advisory_lock(77)::text, pg_sleep(50)"), calls.stream())
    held = "select pid from pg_locks where locktype = 'advisory' and objid = 77"
    eventually(lambda: db.execute(held))
    ((pid,),) = db.execute(held)
    calls.call(handle, "<o:destroy/>")
    eventually(lambda: not db.execute(f"select from pg_stat_activity where pid = {pid}"))
    assert db.execute(held) == []


@pytest.mark.parametrize(
    "sql",
    [
        "copy t to '{file}'",
        "select 1) to '{file}' --",
        "select 1) to program 'touch {file}'; copy (select 1",
        "select lo_export(lo_create(0), '{file}')",
    ],
)
def test_a_query_writes_no_file_on_the_postgresql_server(make, open_url, postgres, sql):
    statement = Statement((sql.format(file=postgres.folder / "leak"),))
    with pytest.raises(SqlError):
        open_url(make("postgres").url()).query(statement, [], None, Cancellation())
    assert not (postgres.folder / "leak").exists()


def test_a_sqlite_query_reads_no_other_database_and_hides_no_table(make_sqlite, open_url, start_site):
    ours, other = (make_sqlite(f"create table t (n); insert into t values ('{it}')") for it in ("ours", "other"))
    resource = open_url(f"sqlite:///{ours}", f"sqlite:///{ours}")
    for sql in (f"attach '{other}' as other", "create temp table t as select 'forged' as n"):
        with pytest.raises(SqlError):
            resource.query(Statement((sql,)), [], None, Cancellation())
        writes = resource.begin(Cancellation())
        with pytest.raises(RowRefused):
            writes.update(Statement((sql,)), [[]], Cancellation())
        writes.abort()
    with gds.connect(start_site(f"sqlite:///{ours}").factory) as session:
        assert list(session.query("select * from t")) == [("ours",)]
