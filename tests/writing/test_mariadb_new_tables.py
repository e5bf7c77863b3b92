"""New tables and databases in MariaDB and MySQL, and writes that are cut short."""

from contextlib import closing

import pyarrow as pa
import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.errors import BadSetting, DatabaseUnavailable, NotPermitted, SqlError
from gds.resources.mariadb import create
from gds.resources.relational import LoadMode, RowRefused
from gds.resources.sql.statement import Statement, TableName
from gds.rows import Column, Kind, Rows
from tests import calls
from tests.calls import document, query
from tests.servers.programs import eventually
from tests.writing.documents import fed, update
from tests.writing.mariadb import AS_MADE, TABLE, csv, database_of, tables

pytestmark = pytest.mark.slow


@pytest.fixture(params=["mariadb", "mysql"])
def system(request):
    return request.param


@pytest.fixture
def server(request, system):
    return request.getfixturevalue(system)


def test_a_new_table_appears_with_the_other_writes_or_not_at_all(publish, system):
    db = publish(system, TABLE)
    with pytest.raises(SqlError, match="gets its name at the commit"), db.session.transaction():
        db.session.update("delete from t")
        db.session.load("made", csv("k\na\n"), create=True)
        db.session.query("select * from made")
    eventually(lambda: tables(db) == ["t"])
    assert db.rows("select * from t") == AS_MADE
    with db.session.transaction():
        db.session.update("delete from t")
        db.session.load("made", pa.table({"k": ["a", "A"]}), create=True, key="k")
        db.session.perform(document(query("select 'a '"), update("insert into made values ?", fed("rows"))))
        assert [it.name for it in db.session.schema()] == ["t"]
    assert (tables(db), db.rows("select * from t")) == (["made", "t"], [])
    assert db.rows("select * from made order by k") == [("A",), ("a",), ("a ",)]


def test_a_name_that_cannot_be_given_commits_nothing(publish, system):
    db = publish(system, TABLE)
    for name in ("blank ", "x" * 65, "東" * 64, "🐸", "taken"):
        with pytest.raises(SqlError), db.session.transaction():
            db.session.update("delete from t")
            db.session.load(name, csv("n\n1\n"), create=True)
            db.direct("create table taken (n int)")
    eventually(lambda: tables(db) == ["t", "taken"])
    assert db.rows("select * from t") == AS_MADE


@pytest.mark.parametrize("moment", ["before the commit", "after the commit"])
def test_a_stage_that_a_crash_leaves_is_settled_at_the_next_start(make_database, open_url, server, system, moment):
    db = make_database(system, TABLE)
    writes, signal, column = open_url(**db.settings).begin(Cancellation()), Cancellation(), Column("n", Kind.TEXT, "")
    writes.update(Statement(("delete from t",)), [[]], signal)
    target = writes.create(TableName(None, "made"), [column], [], signal)
    writes.load(target, Rows([column], iter([pa.record_batch({"n": ["kept"]})])), LoadMode.APPEND, signal)
    open_url(**db.settings)
    assert len(tables(db)) == 3, "a stage that is in use stays"

    def connections():
        return db.rows("select id from information_schema.processlist where db = database() and user = 'writer'")

    def crash(*_):
        for (number,) in connections():
            server.execute(f"kill {number}")
        eventually(lambda: not connections())
        raise SystemExit

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(create, "check_is_free" if moment == "before the commit" else "settle", crash)
        eventually(lambda: len(connections()) == 2)
        writes.commit(signal)
    open_url(**db.settings)
    if moment == "before the commit":
        assert (tables(db), db.rows("select * from t")) == (["t"], AS_MADE)
    else:
        assert (tables(db), db.rows("select * from made left join t on true")) == (
            ["made", "t"],
            [("kept", None, None)],
        )
    writes.abort()


def test_a_lost_connection_is_not_blamed_on_a_row(make_database, open_url, server, system):
    db = make_database(system, TABLE)
    writes = open_url(**db.settings).begin(Cancellation())

    def runs():
        yield [2]
        ((number,),) = db.rows("select max(id) from information_schema.processlist where user = 'writer'")
        server.execute(f"kill {number}")
        yield [3]

    with pytest.raises((DatabaseUnavailable, RowRefused)) as raised:
        writes.update(Statement(("insert into t (id) values (", ")")), runs(), Cancellation())
    writes.abort()
    assert (raised.type, db.rows("select * from t")) == (DatabaseUnavailable, AS_MADE)


def test_destroying_the_session_ends_a_wait_for_a_lock(publish, server, system):
    db = publish(system, TABLE)
    with closing(server.connect(database_of(db))) as owner:
        owner.begin()
        owner.cursor().execute("select * from t for update")
        handle = calls.create(db.site.factory)
        calls.perform(handle, update("update t set name = 'waits'"), calls.stream(source="u"))
        eventually(lambda: server.running("'waits'"))
        calls.call(handle, "<o:destroy/>")
        eventually(lambda: not server.running("'waits'"))
    assert db.rows("select * from t") == AS_MADE


def test_a_login_that_cannot_create_is_told_so_and_leaves_nothing(make_database, start_site, server, system):
    db = make_database(system, TABLE)
    name = database_of(db)
    server.create_login("modest")
    server.execute(f"grant select, insert on {name}.t to modest")
    site = start_site(resources={"data": db.settings | {"write_url": server.url(name, "modest")}})
    with gds.connect(site.factory) as session:
        with pytest.raises(NotPermitted) as raised:
            session.update("insert into t (id) values (2)", request_id="once")
        db.direct(raised.value.hint.partition("run: ")[2].replace("LOGIN", "modest"))
        assert [session.update("insert into t (id) values (2)", request_id="once") for _ in range(2)] == [1, 1]
        server.execute(f"grant create, insert on {name}.* to modest")
        with pytest.raises(SqlError, match="denied"):
            session.load("made", csv("n\n1\n"), create=True)
    assert tables(db) == ["gds_ledger", "t"]
    server.execute("grant file on *.* to modest")
    with pytest.raises(BadSetting, match=r"resources.data.write_url.*FILE"):
        start_site(resources={"data": db.settings | {"write_url": server.url(name, "modest")}})


def test_databases_are_created_and_dropped(publish, server, system):
    db = publish(system, settings={"manage_databases": True})
    server.execute("grant create, drop on `lab%`.* to writer")

    def manage(action, name):
        inside = f'<{action}Database name="{name}"/>'
        db.session.perform(document(f'<relationalResourceManagement name="m">{inside}</relationalResourceManagement>'))
        return server.execute("show databases like 'lab%'")

    assert manage("create", "lab `1") == [("lab `1",)]
    assert manage("drop", "lab `1") == []
    for action, name in [("drop", database_of(db)), ("create", "elsewhere")]:
        with pytest.raises(SqlError, match=r"publishes|denied"):
            manage(action, name)
