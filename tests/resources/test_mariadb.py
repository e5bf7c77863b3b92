"""Reading MariaDB, and MySQL under the same tests."""

import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.errors import BadSetting, DatabaseUnavailable, SqlError, ValueDoesNotFit
from gds.resources.sql.statement import Statement
from gds.soap.catalog import ForeignKey, Table, TableColumn
from tests import calls
from tests.servers.mariadb import mariadb_server
from tests.servers.postgresql import PASSWORD
from tests.servers.programs import eventually, free_port
from tests.servers.relays import pausing_relay

pytestmark = pytest.mark.slow

SCRIPT = """
    create table writable (n int); insert into writable values (1);
    create table plain (n int) engine = MyISAM; insert into plain values (1);
    create function sneak() returns int begin delete from plain; return 1; end;
    create function lift() returns int begin set session transaction read write; return 1; end;
    create table digits (d int); insert into digits values (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
    create view many as select a.d + 10 * b.d + 100 * c.d + 1000 * d.d + 10000 * e.d as n
        from digits a, digits b, digits c, digits d, digits e;
    create table flags (b bit(8)); insert into flags values (5);
    create table broken (t varchar(2) character set ucs2); insert into broken values ('a'), (x'd800');
"""
SLOW = "select count(*) from many a, many b where hex(a.n + b.n) = 'slow'"


@pytest.fixture(scope="module", params=["mariadb", "mysql"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def database(server):
    return server.create_database(SCRIPT)


@pytest.fixture(scope="module")
def site(start_module_site, server, database):
    """Published through a login that comes to be allowed anything in its database, which start-up would refuse."""
    server.create_login("risen")
    server.execute(f"grant select on {database}.* to risen")
    site = start_module_site(server.url(database, "risen"))
    server.execute(f"grant all on {database}.* to risen")
    for (connection,) in server.execute("select id from information_schema.processlist where user = 'risen'"):
        server.execute(f"kill {connection}")
    return site


class Discard:
    begin = write = staticmethod(lambda _: None)


ESCAPES = [
    "delete from writable",
    "truncate writable",
    "drop table writable",
    "create table made (n int)",
    "optimize table writable",
    "select 1; delete from writable",
    "delete from plain returning n",
    "with w as (select 1) delete from writable",
    "set statement tx_read_only = 0 for delete from plain returning n",
    "set statement max_statement_time = 0 for truncate writable",
    "begin not atomic set session transaction read write; commit; delete from writable; select 1; end",
    "select sneak()",
    "select lift(), sneak()",
    "select * from writable for update",
    "select 1 into outfile '{folder}/leak'",
    "select 1 /*! into outfile '{folder}/leak' */",
    "select 1 into @kept",
    "load data local infile '{folder}/log' into table plain",
    "set password = password('mine')",
]


@pytest.mark.parametrize("sql", ESCAPES)
@pytest.mark.parametrize("parser", ["used", "bypassed"])
def test_a_login_that_could_write_still_cannot(session, open_url, server, database, sql, parser):
    sql = sql.format(folder=server.folder)
    with pytest.raises(SqlError):
        if parser == "used":
            list(session.query(sql))
        else:
            open_url(server.url(database, "writer")).query(Statement((sql,)), [], Discard, Cancellation())
    assert server.execute("select * from writable, plain", database) == [(1, 1)]
    assert not server.execute("show tables like 'made'", database)
    assert not (server.folder / "leak").exists()


def test_the_servers_files_cannot_be_read(session, server):
    sql = f"select load_file('{server.folder}/log') is not null"
    assert (server.execute(sql), list(session.query(sql))) == ([(1,)], [(0,)])


@pytest.mark.parametrize("comment", ["/*! 1, */", "/*M! 1, */", "/*+ SET_VAR(time_zone = '+01:00') */"])
def test_a_comment_that_would_run_is_refused(session, comment):
    with pytest.raises(SqlError, match="comment that the server would run"):
        session.query(f"select {comment} 1")


def test_nothing_that_a_query_does_outlasts_it(open_url, server, database):
    resource, seen = open_url(server.url(database)), []

    class Keep(Discard):
        write = staticmethod(lambda batch: seen.extend(it[0].as_py() for it in batch.columns))

    resource.query(Statement(("select connection_id(), get_lock('k', 0), @v := 'left'",)), [], Keep, Cancellation())
    assert server.execute("select is_free_lock('k')") == [(1,)]
    resource.query(Statement(("select connection_id(), @v, @@time_zone, 'é🐸'",)), [], Keep, Cancellation())
    assert seen == [seen[0], "1", "left", seen[0], None, "+00:00", "é🐸"]


@pytest.mark.parametrize(
    ("sql", "parameters", "cause"),
    [
        ("select d from digits where d = ?", ["none"], "'none'"),
        ("select cast('2023-02-31' as date)", [], "2023-02-31"),
        ("select repeat('a', 100000000)", [], "max_allowed_packet"),
        ("select 1 / d from digits", [], "Division by 0"),
        ("with recursive r (i) as (select 1 union all select i + 1 from r where i < 5000) select * from r", [], "100"),
        ("select ?", [float("nan")], "no such number"),
        ("select ?", [10**70], "no such number"),
        ("select 1 ?? 2", [], "syntax"),
        ("select ??", [], "no use for a question mark"),
        ('select "mistyped" from digits', [], "single quotes"),
    ],
)
def test_what_the_server_would_cut_or_guess_fails(session, sql, parameters, cause):
    with pytest.raises(SqlError, match=cause):
        list(session.query(sql, parameters))


def test_group_concat_is_not_cut(session):
    assert list(session.query("select length(group_concat(lpad(n, 19, '0'))) from many")) == [(1_999_999,)]


def test_a_value_with_no_certain_text_is_placed(session):
    with pytest.raises(ValueDoesNotFit, match="Row 2, column 't'"):
        list(session.query("select t from broken"))
    assert list(session.query("select cast(t as binary) from broken")) == [(b"\0a",), (b"\xd8\0",)]
    for sql in ("select coalesce(b) as c from flags", "select c from (select coalesce(b) as c from flags) as x"):
        with pytest.raises(ValueDoesNotFit, match=r"(?s)Row 1, column 'c'.*\+ 0"):
            list(session.query(sql))


def test_rows_of_every_size_cross_the_batches_whole(session):
    assert session.query("select n from many order by n").table()["n"].to_pylist() == list(range(100_000))
    sizes = [0, 250, 251, 65535, 65536, 17_000_000]
    rows = session.query(" union all ".join(f"select repeat('x', {size}), {size}" for size in sizes))
    assert [(len(text), size) for text, size in rows] == [(size, size) for size in sizes]


def test_a_failure_after_many_rows_is_a_failure(session):
    rows = session.query("select n, lpad(n, 90, 'x'), if(n = 55555, (select d from digits where d < n), 0) from many")
    with pytest.raises(SqlError, match="more than 1 row"):
        list(rows)


@pytest.mark.parametrize("sql", [SLOW, "select 'slow', sleep(59)", "select 'slow', a.n from many a, many b"])
def test_destroying_the_session_stops_the_query(site, server, sql):
    handle = calls.create(site.factory)
    calls.perform(handle, calls.query(sql), calls.stream())
    eventually(lambda: server.running("'slow'"))
    calls.call(handle, "<o:destroy/>")
    eventually(lambda: not server.running("'slow'"))


@pytest.mark.parametrize("moment", ["while it runs", "before it starts"])
def test_a_stalled_server_holds_up_neither_the_deadline_nor_the_site(start_site, server, database, moment):
    with pausing_relay(server.port) as relay:
        site = start_site(server.url(database).replace(str(server.port), str(relay.port)), query_seconds=2)
        handle = calls.create(site.factory)
        if moment == "before it starts":
            relay.flowing.clear()
        calls.perform(handle, calls.query(SLOW), calls.stream())
        if moment == "while it runs":
            eventually(lambda: server.running("'slow'"))
            relay.flowing.clear()
        eventually(lambda: calls.status(handle) == "ERROR")
        assert calls.last_fault_code(handle) == "time-limit-exceeded"
        relay.flowing.set()
        eventually(lambda: not server.running("'slow'"))
        assert calls.payload(calls.perform(handle, calls.query("select 1 as n")), "rows") == b"n\n1\n"


def test_the_schema_shows_only_what_the_login_may_read(start_site, server):
    server.create_login("narrow")
    name = server.create_database(
        """
        create table staff (id int primary key, name varchar(40) not null comment 'As on the door',
                            salary decimal(9, 2) comment 'confidential') comment 'Who works here';
        create table vault (id int primary key);
        create table run (id int, step int, staff int, vault int, cost decimal(7, 3) unsigned, primary key (step, id),
                          foreign key (staff) references staff (id), foreign key (vault) references vault (id));
        create view cheap as select id from run;
        create table half (secret int, shown int, primary key (shown, secret));
        create table gds_ledger (n int);
        grant select (id, name), references (salary) on staff to narrow; grant select (shown) on half to narrow;
        grant select on run to narrow; grant select on cheap to narrow; grant references on vault to narrow;
        grant select on gds_ledger to narrow;
        """,
        grants=False,
    )
    site = start_site(server.url(name, "narrow"))
    whole = [TableColumn(it, "INT", it not in ("id", "step")) for it in ("id", "step", "staff", "vault")]
    with gds.connect(site.factory) as session:
        assert session.schema() == [
            Table(name, "cheap", True, (TableColumn("id", "INT", False),)),
            Table(name, "half", False, (TableColumn("shown", "INT", False),)),
            Table(
                name,
                "run",
                False,
                (*whole, TableColumn("cost", "DECIMAL UNSIGNED", True, 7, 3)),
                ("step", "id"),
                (ForeignKey(("staff",), name, "staff", ("id",)),),
            ),
            Table(
                name,
                "staff",
                False,
                (TableColumn("id", "INT", False), TableColumn("name", "VARCHAR", False, 40, comment="As on the door")),
                ("id",),
                comment="Who works here",
            ),
        ]
    assert gds.find(site.url, "door", dbms=server.scheme)
    assert not gds.find(site.url, "confidential")


@pytest.mark.parametrize(
    ("login", "grant", "cause"),
    [
        ("filer", "grant file on *.* to filer", "files: it has FILE"),
        ("chief", "grant super on *.* to chief", "administer"),
        ("peeker", "grant select on *.* to peeker", "password hashes"),
        ("changer", "grant update on mysql.* to changer", "change the logins"),
        ("heir", "create role r; grant file on *.* to r; grant r to heir; set default role r {to} heir", "FILE"),
    ],
)
def test_a_powerful_login_is_refused_with_sql_that_mends_it(start_site, server, database, login, grant, cause):
    server.create_login(login)
    server.execute(f"grant select on {database}.* to {login}")
    server.execute(grant.format(to="for" if server.scheme == "mariadb" else "to"))
    with pytest.raises(BadSetting, match=f"(?s)resources.data.url.*'{login}@%'.*{cause}") as raised:
        start_site(server.url(database, login))
    server.execute(raised.value.hint.removeprefix("Run: ").partition(";")[0])
    with gds.connect(start_site(server.url(database, login)).factory) as session:
        assert list(session.query("select * from writable")) == [(1,)]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mariadb://reader:{password}@127.0.0.1:{closed}/db", "Connection refused"),
        ("mysql+pymysql://reader:{password}x@127.0.0.1:{port}/", "Access denied"),
        ("mysql://reader:{password}@127.0.0.1:{port}/absent", "absent"),
        ("mariadb://reader:{password}@127.0.0.1:{port}/?local_infile=1", "unknown option 'local_infile'"),
        ("mariadb://reader:{password}@127.0.0.1:{port}/?ssl_disabled=perhaps", "ssl_disabled cannot be"),
        ("mariadb://reader:{password}@127.0.0.1:{port}/?ssl_ca=/no/such/file", "No such file"),
        ("mariadb://reader:{password}@127.0.0.1:{port}/?connect_timeout=0", "options are wrong"),
    ],
)
def test_a_wrong_url_names_the_cause_and_not_the_password(start_site, server, url, cause):
    with pytest.raises(gds.GdsError, match=f"(?s)resources.data.url.*{cause}") as raised:
        start_site(url.format(password=PASSWORD, port=server.port, closed=free_port()))
    assert PASSWORD not in str(raised.value)


def test_a_ca_in_the_url_is_checked(open_url, mysql):
    url, own_files = mysql.url(mysql.create_database()), mysql.folder / "data"
    assert open_url(f"{url}?ssl_ca={own_files}/ca.pem").product.name == "MySQL"
    with pytest.raises(DatabaseUnavailable, match="certificate verify failed"):
        open_url(f"{url}?ssl_ca={own_files}/client-cert.pem")


def test_a_session_outlives_an_outage(start_site):
    with mariadb_server() as own, gds.connect(start_site(own.url(own.create_database())).factory) as session:
        rows = session.query("select * from seq_1_to_10000000000").batches()
        own.control("stop")
        for attempt in (lambda: list(rows), lambda: session.query("select 1"), session.schema):
            with pytest.raises(DatabaseUnavailable):
                attempt()
        own.control("start")
        assert list(session.query("select 1")) == [(1,)]
