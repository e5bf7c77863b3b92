import pytest

from gds.core.cancellation import Cancellation
from gds.errors import DatabaseUnavailable, SqlError
from gds.resources.sql.statement import Statement
from tests.servers.programs import eventually

SCRIPT = """
    create table t (n serial primary key); insert into t default values; create view v as table t;
    create table spare (n int); grant all on t, v, spare, t_n_seq to reader;
"""


class Collected(list):
    begin = staticmethod(lambda _: None)

    def write(self, batch):
        self.extend(batch.column(0).to_pylist())


def read(snapshot, sql):
    snapshot.query(Statement((sql,)), [], values := Collected(), Cancellation())
    return values


@pytest.fixture
def database(postgres):
    return postgres.create_database(SCRIPT)


@pytest.fixture
def snapshot(open_url, postgres, database):
    snapshot = open_url(postgres.url(database)).snapshot(Cancellation())
    yield snapshot
    snapshot.abort()


def test_every_query_sees_the_moment_when_it_began(snapshot, postgres, database):
    for change in ("insert into t default values", "delete from t", "reindex table t; create index on t (n)"):
        postgres.execute(change, database)
        assert read(snapshot, "select n from t") == ["1"]
    snapshot.commit(Cancellation())
    eventually(lambda: not postgres.running(""))


def test_a_query_leaves_nothing_for_the_next(snapshot):
    read(snapshot, "select set_config('timezone', 'Asia/Tokyo', false)")
    assert read(snapshot, "select current_setting('timezone')") == ["UTC"]


@pytest.mark.parametrize("sql", ["select nextval('t_n_seq')", "select 1) to stdout; commit; copy (select 1"])
def test_a_query_is_contained(snapshot, sql):
    with pytest.raises(SqlError):
        read(snapshot, sql)


@pytest.mark.parametrize(
    ("change", "table"),
    [
        ("truncate t; insert into t default values", "v"),
        ("alter table t add r float8 default random()", "t"),
        ("alter table t rename to old; create table t as table old; grant select on t to reader", "t"),
        ("alter table t rename to old; alter table spare rename to t", "t"),
    ],
)
def test_a_table_that_no_longer_has_the_moments_rows_fails_the_query(snapshot, postgres, database, change, table):
    postgres.execute(change, database)
    with pytest.raises(DatabaseUnavailable, match="since the snapshot"):
        read(snapshot, f"select n from {table}")
