import os

import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.errors import BadSetting, DatabaseUnavailable, SqlError, ValueDoesNotFit
from gds.resources.sql.statement import Statement
from gds.soap.catalog import ForeignKey, Table, TableColumn
from tests import calls
from tests.servers.postgresql import PASSWORD, postgres_server
from tests.servers.process import gds_serve
from tests.servers.programs import eventually, free_port
from tests.servers.relays import pausing_relay

SCRIPT = """
    create table writable (n serial); insert into writable default values;
    grant all on writable, writable_n_seq to reader;
    create function sneak() returns int language sql as 'delete from writable returning 1';
    create table staff (id int primary key, name varchar(40) not null, salary numeric(9, 2));
    comment on table staff is 'Who works here'; comment on column staff.name is 'As on the door';
    comment on column staff.salary is 'confidential';
    create table vault (id int primary key);
    create schema lab; grant usage on schema lab to reader;
    create table lab.run (id int, step int, staff int references staff, vault int references vault,
                          cost numeric(7, 3), primary key (step, id));
    create view lab.cheap as select id from lab.run;
    create schema closed; create table closed.hidden (n int);
    create table half (secret int primary key, shown int);
    grant select (id, name) on staff to reader; grant select (shown) on half to reader;
    grant select on lab.run, lab.cheap, closed.hidden to reader;
"""


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.create_database(SCRIPT)


@pytest.fixture(scope="module")
def site(start_module_site, postgres, database):
    return start_module_site(postgres.url(database))


class Discard:
    begin = write = staticmethod(lambda _: None)


ESCAPES = [
    "delete from writable",
    "select 1; commit; delete from writable",
    "select 1; commit; set default_transaction_read_only = off; commit; delete from writable; commit",
    "select 1) to stdout; commit; begin read write; delete from writable; commit; copy (select 1",
    "select 1) as a; commit; begin read write; delete from writable; commit; select * from (select 1",
    "with gone as (delete from writable returning *) select * from gone",
    "select sneak()",
    "select set_config('transaction_read_only', 'off', true), sneak()",
    "select set_config('transaction_read_only', null, true), setval('writable_n_seq', 9)",
    "select \"set_config\"('transaction' || '_read_only', null, true), setval('writable_n_seq', 9)",
    "select set_config('trans'\n'action_read_only', null, true), setval('writable_n_seq', 9)",
    "select U&\"set\\005fconfig\"('transaction_read_only', null, true), setval('writable_n_seq', 9)",
    "select query_to_xml('select set_' || $$config('transaction_read_only', null, true)$$, true, true, '')",
    "select pg_logical_emit_message(false, 'x', 'y')",
    "select pg_terminate_backend(pid) from pg_stat_activity where usename = 'reader' and pid <> pg_backend_pid()",
    "select set_config('bytea_output', 'escape', true), 'ab0102'::bytea",
    "select set_config('client_connection_check_interval', '0', true)",
    "select nextval('writable_n_seq')",
    "select * into temp copied from writable",
    "select * from writable for update",
    "select pg_read_file('PG_VERSION')",
    "select set_config('role', 'postgres', false)",
    "select query_to_xml('delete from writable returning n', true, true, '')",
    "copy writable to program 'true'",
]


@pytest.mark.parametrize("sql", ESCAPES)
def test_a_login_that_could_write_still_cannot(session, postgres, database, sql):
    with pytest.raises(SqlError):
        list(session.query(sql))
    assert postgres.execute("select n, last_value from writable, writable_n_seq", database) == [(1, 1)]


@pytest.mark.parametrize("sql", ESCAPES)
def test_the_server_refuses_it_too_when_our_parser_is_bypassed(open_url, postgres, database, sql):
    with pytest.raises(SqlError):
        open_url(postgres.url(database)).query(Statement((sql,)), [], Discard, Cancellation())
    assert postgres.execute("select n, last_value from writable, writable_n_seq", database) == [(1, 1)]


def test_a_parameter_may_hold_any_word(session):
    assert list(session.query("select ?", ["set_config('é')"])) == [("set_config('é')",)]


@pytest.mark.parametrize("moment", ["while it runs", "before it starts"])
def test_a_stalled_server_holds_up_neither_the_deadline_nor_the_site(start_site, postgres, database, moment):
    with pausing_relay(postgres.port) as relay:
        site = start_site(postgres.url(database).replace(str(postgres.port), str(relay.port)), query_seconds=1)
        handle = calls.create(site.factory)
        if moment == "before it starts":
            relay.flowing.clear()
        calls.perform(handle, calls.query("select pg_sleep(59)"), calls.stream())
        if moment == "while it runs":
            eventually(lambda: postgres.running("copy (\nselect pg_sleep(59)"))
            relay.flowing.clear()
        eventually(lambda: calls.status(handle) == "ERROR")
        assert calls.last_fault_code(handle) == "time-limit-exceeded"
        relay.flowing.set()
        eventually(lambda: not postgres.running("pg_sleep(59)"))
        assert calls.payload(calls.perform(handle, calls.query("select 1 as n")), "rows") == b"n\n1\n"


def test_a_query_ends_when_the_service_is_killed(postgres, database, tmp_path):
    with gds_serve(postgres.url(database), "--port", 0, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}) as it:
        calls.perform(calls.create(it.factory), calls.query("select pg_sleep(120)"), calls.stream())
        eventually(lambda: postgres.running("copy (\nselect pg_sleep(120)"))
        it.process.kill()
        eventually(lambda: not postgres.running("pg_sleep(120)"))


def test_a_write_url_may_ask_for_a_server_that_takes_writes(start_site, postgres):
    name = postgres.create_database("create table t (n int); grant all on t to writer")
    urls = {"url": postgres.url(name), "write_url": postgres.url(name, "writer") + "?target_session_attrs=read-write"}
    with gds.connect(start_site(resources={"data": urls}).factory) as session:
        assert session.update("insert into t values (1)") == 1


def test_backslashes_stay_exact_where_the_database_takes_them_for_escapes(start_site, postgres):
    name = postgres.create_database()
    postgres.execute(f"alter database {name} set standard_conforming_strings = off")
    with gds.connect(start_site(postgres.url(name)).factory) as session:
        assert list(session.query(r"select 'a\n', ?, ?", ["\\'", b"\\"])) == [(r"a\n", "\\'", b"\\")]


def test_nothing_that_a_query_does_outlasts_it(session, postgres, database):
    sql = "select pg_backend_pid(), pg_advisory_lock(1)::text, set_config('my.mark', 'left', false)"
    if int(postgres.execute("show server_version_num")[0][0]) < 160000:
        sql += ", lo_create(0)"
    else:
        with pytest.raises(SqlError, match="25006"):
            session.query("select lo_create(0)")
    ((first, *_),) = session.query(sql)
    assert list(session.query("select pg_backend_pid(), current_setting('my.mark', true)")) == [(first, "")]
    assert postgres.execute("select count(*) from pg_locks where locktype = 'advisory'") == [(0,)]
    assert postgres.execute("select count(*) from pg_largeobject_metadata", database) == [(0,)]


def test_a_connection_that_the_login_may_not_clean_is_closed(start_site, postgres):
    name = postgres.create_database("revoke execute on function pg_advisory_unlock_all from public")
    with gds.connect(start_site(postgres.url(name)).factory) as session:
        assert list(session.query("select 1, pg_advisory_lock(3)::text")) == [(1, "")]
        eventually(lambda: postgres.execute("select count(*) from pg_locks where locktype = 'advisory'") == [(0,)])


def test_the_schema_shows_only_what_the_login_may_read(session):
    whole = [TableColumn(name, "INTEGER", name not in ("id", "step")) for name in ("id", "step", "staff", "vault")]
    assert session.schema() == [
        Table("lab", "cheap", True, (TableColumn("id", "INTEGER", True),)),
        Table(
            "lab",
            "run",
            False,
            (*whole, TableColumn("cost", "NUMERIC", True, 7, 3)),
            ("step", "id"),
            (ForeignKey(("staff",), "public", "staff", ("id",)),),
        ),
        Table("public", "half", False, (TableColumn("shown", "INTEGER", True),)),
        Table(
            "public",
            "staff",
            False,
            (
                TableColumn("id", "INTEGER", False),
                TableColumn("name", "CHARACTER VARYING", False, 40, comment="As on the door"),
            ),
            ("id",),
            comment="Who works here",
        ),
        Table("public", "writable", False, (TableColumn("n", "INTEGER", False),)),
    ]
    assert calls.service_data(session.handle, "databaseSchema")[0].get("dataResource") == "data"


def test_the_registry_shows_only_what_the_login_may_read(site):
    assert gds.find(site.url, "door", table="lab.run", column="staff.name", dbms="postgresql")
    for hidden in ("salary", "confidential", "secret", "hidden", PASSWORD):
        assert not gds.find(site.url, hidden)
    assert not gds.find(site.url, table="vault")


def test_an_error_gives_its_place_in_the_sql_and_the_servers_hint(session):
    with pytest.raises(SqlError, match=r"where the SQL says «nme from staff» \(SQLSTATE 42703\)") as raised:
        session.query("select id,\n  nme from staff")
    assert "staff.name" in raised.value.hint


def test_rows_of_every_size_cross_the_chunks_whole(session):
    sql = "select n, repeat(chr(65279) || E'\"\\n', n * n * 90) from generate_series(0, 60) n"
    assert list(session.query(sql)) == [(n, '\ufeff"\n' * (n * n * 90)) for n in range(61)]
    column = session.query("select chr(65279) || 'x' from generate_series(1, 700000)").table().column(0)
    assert (len(column), column.unique().to_pylist()) == (700000, ["\ufeffx"])
    column = session.query("select null::text from generate_series(1, 1200000)").table().column(0)
    assert len(column) == column.null_count == 1200000


def test_a_database_in_another_encoding_is_read_as_unicode(start_site, postgres):
    postgres.execute("create database latin encoding 'LATIN1' template template0")
    with gds.connect(start_site(postgres.url("latin")).factory) as session:
        assert list(session.query("select chr(252), ?", ["é"])) == [("ü", "é")]


def test_text_with_no_form_in_unicode_is_placed_and_can_be_read_as_bytes(start_site, postgres):
    postgres.execute("create database legacy encoding 'SQL_ASCII' template template0")
    postgres.execute(r"create view t as values ('a'), (E'\xe9'); grant select on t to reader", "legacy")
    with gds.connect(start_site(postgres.url("legacy")).factory) as session:
        with pytest.raises(ValueDoesNotFit, match=r"Row 2 .*0xe9"):
            session.query("select * from t")
        assert list(session.query("select convert_to(column1, getdatabaseencoding()) from t")) == [(b"a",), (b"\xe9",)]


def test_the_owners_options_in_the_url_apply(start_site, postgres, database):
    url = postgres.url(database) + "?options=-c%20search_path%3Dlab%20-c%20TimeZone%3DAsia/Tokyo"
    with gds.connect(start_site(url).factory) as session:
        assert list(session.query("select count(*), current_setting('TimeZone') from run")) == [(0, "UTC")]


@pytest.mark.parametrize(
    ("login", "grant", "cause"),
    [
        ("chief", "alter role chief superuser", "is or can become"),
        ("heir", "alter role heir noinherit; grant postgres to heir", "is or can become postgres"),
        ("runner", "grant pg_execute_server_program to runner", "pg_execute_server_program"),
        ("peeker", "grant execute on function pg_read_file(text) to peeker", "may call pg_read_file"),
    ],
)
def test_a_login_that_reaches_the_servers_files_is_refused(start_site, postgres, database, login, grant, cause):
    postgres.execute(f"create role {login} login password '{PASSWORD}'; {grant}", database)
    with pytest.raises(BadSetting, match=f"(?s)resources.data.url.*'{login}'.*{cause}.*CREATE ROLE"):
        start_site(postgres.url(database, login))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://reader:{password}@127.0.0.1:{closed}/db", "Connection refused"),
        ("postgresql://reader:{password}x@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgres://reader@127.0.0.1:{port}/absent?password={password}", '"absent" does not exist'),
        ("postgresql://reader:{password}@127.0.0.1:{port}/postgres?no_such=1", "no_such"),
        ("postgresql://reader:{password}@127.0.0.1/postgres?port=abc", "options are wrong"),
        ("postgresql://reader:a@{password}@127.0.0.1/db", "more than one '@'"),
        ("postgresql://reader:{password}/db", "malformed"),
        ("postgresq://reader:{password}@127.0.0.1/db", "Did you mean 'postgresql'"),
    ],
)
def test_a_wrong_url_names_the_cause_and_not_the_password(start_site, postgres, url, cause):
    with pytest.raises(gds.GdsError, match=f"(?s)resources.data.url.*{cause}") as raised:
        start_site(url.format(password=PASSWORD, port=postgres.port, closed=free_port()))
    assert PASSWORD not in str(raised.value)


def test_a_session_outlives_an_outage_and_the_registry_entry_does_not(start_site):
    with postgres_server() as own:
        site = start_site(own.url("postgres"), registration_seconds=1)
        with gds.connect(site.factory) as session:
            rows = session.query("select generate_series(1, 10000000000)").batches()
            own.control("stop")
            for attempt in (lambda: list(rows), lambda: session.query("select 1"), session.schema):
                with pytest.raises(DatabaseUnavailable) as raised:
                    attempt()
                assert PASSWORD not in str(raised.value)
            eventually(lambda: not gds.find(site.url))
            own.control("start")
            assert list(session.query("select 1")) == [(1,)]
            eventually(lambda: gds.find(site.url))
