"""A query's transaction, confirmation and description go in one message, with the outcome of separate ones."""

from contextlib import closing

import pytest
import sqlalchemy
from psycopg2.extensions import cursor

from gds.core.cancellation import Cancellation
from gds.errors import SqlError
from gds.resources.postgresql import statements
from gds.resources.postgresql.catalog import TypedConnection
from gds.resources.postgresql.pool import PostgreSqlPool
from gds.resources.sql.statement import Statement
from gds.rows import batched
from tests.resources.querying import Collected
from tests.servers.programs import eventually

SCRIPT = """
    create table t (id int, tag uuid, doc jsonb, price numeric(7, 2)); grant all on t to reader;
    insert into t values (1, gen_random_uuid(), '{"a": 1}', 1.5); create type mood as enum ('low')"""
# As the server gets them, whatever our own reading of the text would refuse.
QUERIES = [
    "select * from t",
    "select '100%', '%s' as \"%(a)s\" -- a comment",
    "select 'low'::mood, array[1], now()::date - now()::date, '2020-01-02 03:04+05'::timestamptz, 0.1::float8 / 3",
    "select * from nowhere",
    "select from t",
    "select 1 +",
    "select 'open",
    "select 1 union select 1, 2",
    "select 1 / 0",
    "delete from t returning id",
    "with gone as (delete from t returning id) select * from gone",
    "select 1) as result; commit; delete from t; select * from (select 1",
    "select 1) as result; commit; delete from t; --",
    "select 1; commit; delete from t",
    "select 1) to stdout; commit; delete from t; copy (select 1",
    "select 'a\\') as result; commit; delete from t; --'",
]


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.create_database(SCRIPT)


def pool_of(url):
    return closing(PostgreSqlPool(sqlalchemy.make_url(url)))


def outcome(pool, sql, *, at_once):
    query, found = statements.Query(Statement((sql,)), []), Collected()
    try:
        with pool.cursor(Cancellation(), *[query.describe] * at_once) as cursor:
            if not at_once:
                query.describe(cursor)
            query.copy(cursor, found)
    except SqlError as error:
        return error.message, error.hint
    return found.columns, [batch.to_pylist() for batch in batched(found)]


@pytest.mark.parametrize("sql", QUERIES)
def test_the_outcome_is_that_of_separate_messages(postgres, database, sql):
    with pool_of(postgres.url(database)) as pool:
        assert outcome(pool, sql, at_once=True) == outcome(pool, sql, at_once=False)
    assert postgres.execute("select count(*) from t", database) == [(1,)]


def test_a_query_waits_for_two_replies(postgres, database, monkeypatch):
    sent = []

    class Noting(cursor):
        def execute(self, sql, values=None):
            sent.append("execute")
            super().execute(sql, values)

        def copy_expert(self, sql, file):
            sent.append("copy")
            super().copy_expert(sql, file)

    monkeypatch.setattr(TypedConnection, "cursor", lambda connection: Noting(connection), raising=False)
    with pool_of(postgres.url(database)) as pool:
        first = outcome(pool, "select * from t", at_once=True)
        sent.clear()
        assert outcome(pool, "select * from t", at_once=True) == first
    assert sent == ["execute", "copy"]
    assert [column.type_name for column in first[0]] == ["int4", "uuid", "jsonb", "numeric"]


def test_an_idle_connection_holds_nothing(postgres, database):
    with pool_of(postgres.url(database)) as pool:
        outcome(pool, "select pg_advisory_lock(7)::text, * from t", at_once=True)
        held = "select 1 from pg_locks join pg_stat_activity using (pid) where usename = 'reader' and datname = "
        eventually(lambda: not postgres.execute(f"{held} '{database}'"))


def test_a_type_of_the_owners_is_described_anew(postgres, database):
    with pool_of(postgres.url(database)) as pool:
        assert outcome(pool, "select 'low'::mood", at_once=True)[0][0].labels == ("low",)
        postgres.execute("alter type mood add value 'high'", database)
        assert outcome(pool, "select 'low'::mood", at_once=True)[0][0].labels == ("low", "high")


def test_a_connection_whose_cleaning_has_failed_is_not_used_again(postgres):
    database = postgres.create_database()
    with pool_of(postgres.url(database)) as pool:
        before = outcome(pool, "select pg_backend_pid()", at_once=True)
        postgres.execute("revoke execute on function pg_advisory_unlock_all from public", database)
        outcome(pool, "select 1", at_once=True)
        later = [outcome(pool, "select pg_backend_pid()", at_once=True) for _ in range(2)]
    assert len({rows[0][0]["pg_backend_pid"] for _, rows in [before, *later]}) == 3
