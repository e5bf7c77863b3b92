"""What PostgreSQL has gained since the version that the other tests use."""

import io

import pytest

import gds
from gds.errors import BadInput, BadSetting
from tests.servers.postgresql import PASSWORD

SCRIPT = """
    create table computed (id int primary key, twice int generated always as (id * 2) virtual);
    create table booked (room int4range, during int4range, who text, primary key (room, during without overlaps));
    create table unchecked (n int); insert into unchecked values (null);
    alter table unchecked add not null n not valid; analyze unchecked;
    grant all on all tables in schema public to writer; grant select, maintain on all tables in schema public to reader;
"""


@pytest.fixture(scope="module")
def database(current_postgres):
    return current_postgres.create_database(SCRIPT)


@pytest.fixture(scope="module")
def site(start_module_site, current_postgres, database):
    urls = {"url": current_postgres.url(database), "write_url": current_postgres.url(database, "writer")}
    return start_module_site(resources={"data": urls})


def send(session, table, text, **options):
    return session.load(table, io.BytesIO(text.encode()), format="csv", **options)


def test_a_virtual_column_is_read_and_is_not_loaded(session):
    send(session, "computed", "id\n2\n")
    with pytest.raises(BadInput, match="computes the column 'twice'"):
        send(session, "computed", "id,twice\n3,7\n")
    assert list(session.query("select * from computed")) == [(2, 4)]


def test_a_key_without_overlaps_takes_upserts(session):
    for who in ("first", "second"):
        send(session, "booked", f'room,during,who\n"[1,2)","[1,5)",{who}\n', mode="upsert")
    with pytest.raises(gds.GdsError, match=r"Row 1.*23P01"):
        send(session, "booked", 'room,during,who\n"[1,2)","[4,6)",third\n', mode="upsert")
    assert list(session.query("select * from booked")) == [("[1,2)", "[1,5)", "second")]


def test_a_column_whose_old_rows_were_not_checked_may_hold_null(session):
    (table,) = (table for table in session.schema() if table.name == "unchecked")
    assert table.columns[0].nullable


def test_a_reader_who_may_maintain_a_table_leaves_its_statistics(session, current_postgres, database):
    assert list(
        session.query(
            "select pg_restore_relation_stats('schemaname', 'public', 'relname', 'unchecked', 'reltuples', 9::real)"
        )
    ) == [(True,)]
    assert current_postgres.execute("select reltuples from pg_class where relname = 'unchecked'", database) == [(1,)]


@pytest.mark.parametrize(
    ("login", "grant", "cause"),
    [
        ("subscriber", "grant pg_create_subscription to subscriber", "pg_create_subscription"),
        (
            "inspector",
            "create extension pg_walinspect; grant execute on function pg_get_wal_block_info to inspector",
            "pg_get_wal_block_info",
        ),
        (
            "deputy",
            "create role boss; grant pg_read_server_files to boss with admin true;"
            "grant pg_read_server_files to deputy with inherit false granted by boss",
            "pg_read_server_files",
        ),
    ],
)
def test_a_new_power_is_refused_and_the_printed_sql_takes_it_away(open_url, current_postgres, login, grant, cause):
    name = current_postgres.create_database(f"create role {login} login password '{PASSWORD}'; {grant}")
    with pytest.raises(BadSetting, match=cause) as raised:
        open_url(current_postgres.url(name, login))
    current_postgres.execute("".join(line for line in str(raised.value).splitlines() if "REVOKE" in line), name)
    assert open_url(current_postgres.url(name, login)).product.name == "PostgreSQL"
