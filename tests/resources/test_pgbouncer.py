"""Behind a pooler in transaction mode, all is as on a direct connection."""

from contextlib import closing
from datetime import UTC, datetime

import psycopg2
import pyarrow as pa
import pytest

import gds
from gds.errors import BadSetting, SqlError
from tests import calls
from tests.servers.postgresql import pgbouncer
from tests.servers.programs import eventually
from tests.writing.documents import call

pytestmark = pytest.mark.slow

SCRIPT = """
    create table t (id serial primary key, at timestamptz, x float8); grant all on t, t_id_seq to reader, writer;
    grant create on schema public to writer;
    create procedure untidy() language plpgsql as $$ begin
        set extra_float_digits = 0; set my.mark = 'left'; create temp table t (n int);
        perform pg_advisory_lock(2); execute 'prepare left_over as select 1';
    end $$;
    create procedure imprecise() language sql as 'set extra_float_digits = 0';
"""
IGNORING = {"ignore_startup_parameters": "options"}


@pytest.fixture(scope="module", params=[{}, IGNORING], ids=["defaults", "ignoring options"])
def pooler(request, postgres):
    # Each transaction gets the server connection that has waited longest, so seldom the last one's.
    with pgbouncer(postgres, server_round_robin=1, **request.param) as pooler:
        yield pooler


@pytest.fixture(scope="module")
def database(postgres, pooler):
    name = postgres.create_database(SCRIPT)
    postgres.execute(f"alter database {name} set intervalstyle = sql_standard")
    for login in ("reader", "writer"):
        url = pooler.url(name, login)
        with closing(psycopg2.connect(url)) as first, closing(psycopg2.connect(url)) as second:
            for connection in (first, second):
                connection.cursor().execute("select")
            for connection in (first, second):
                connection.rollback()
    return name


@pytest.fixture(scope="module")
def site(start_module_site, pooler, database):
    urls = {"url": pooler.url(database), "write_url": pooler.url(database, "writer")}
    return start_module_site(resources={"data": urls})


def test_values_are_exact(site):
    sql = r"select 0.1::float8 + 0.2 a, '2020-01-02 03:04'::timestamptz b, '\x00'::bytea c, interval '1 day' d"
    for _ in range(2):
        reply = calls.perform(calls.create(site.factory), calls.query(sql))
        assert calls.payload(reply, "rows") == b"a,b,c,d\n0.30000000000000004,2020-01-02 03:04:00+00,\\x00,1 day\n"


def test_a_reader_cannot_write(session):
    with pytest.raises(SqlError, match="25006"):
        session.query("select nextval('t_id_seq')")


def test_a_write_is_exact_and_is_applied_once(session, postgres, database):
    for _ in range(2):
        assert session.update("insert into t (at, x) values ('2020-01-02 03:04', ?)", [0.1 + 0.2], request_id="a") == 1
    rows = [(datetime(2020, 1, 2, 3, 4, tzinfo=UTC), 0.1 + 0.2)]
    assert list(session.query("select at, x from t")) == rows
    with session.transaction():
        session.load("t", pa.table({"id": [1], "x": [0.5]}), mode="upsert")
        session.perform(calls.document(call("imprecise()")))
        assert list(session.query("select x, 0.1::float8 + 0.2 from t")) == [(0.5, 0.1 + 0.2)]
    assert postgres.execute("select x from t", database) == [(0.5,)]


def test_nothing_is_left_for_the_poolers_next_client(session, postgres, pooler, database):
    list(session.query("select pg_advisory_lock(1)::text"))
    session.perform(calls.document(call("untidy()")))
    assert postgres.execute("select count(*) from pg_locks where locktype = 'advisory'") == [(0,)]
    assert postgres.execute("select count(*) from pg_class where relpersistence = 't'", database) == [(0,)]
    with closing(psycopg2.connect(pooler.url(database, "writer"))) as other, other.cursor() as cursor:
        for _ in range(3):
            cursor.execute("select current_setting('my.mark', true) = 'left' or exists (table pg_prepared_statements)")
            assert not cursor.fetchone()[0]
            other.rollback()


def test_a_query_is_cancelled(site, postgres):
    handle = calls.create(site.factory)
    calls.perform(handle, calls.query("select pg_sleep(58)"), calls.stream())
    eventually(lambda: postgres.running("copy (\nselect pg_sleep(58)"))
    calls.call(handle, "<o:destroy/>")
    eventually(lambda: not postgres.running("pg_sleep(58)"))


def test_options_that_do_not_reach_the_server_are_refused(start_site, pooler, database):
    with pytest.raises(gds.GdsError, match=r"(?s)resources.data.url.*options"):
        start_site(pooler.url(database) + "?options=-c%20search_path%3Dlab")


def test_a_database_that_takes_backslashes_for_escapes_is_refused(start_site, postgres):
    name = postgres.create_database()
    postgres.execute(f"alter database {name} set standard_conforming_strings = off")
    with pgbouncer(postgres, **IGNORING) as pooler, pytest.raises(BadSetting, match="standard_conforming_strings"):
        start_site(pooler.url(name))
