"""A login that reaches too far is refused, and the printed SQL mends it."""

import pytest

import gds
from gds.errors import BadSetting

pytestmark = pytest.mark.slow


def refused_then_mended(owner, db, cause):
    owner.write({"data": db.settings()})
    with pytest.raises(BadSetting, match=f"resources.data.url.*'{db.reader}'.*{cause}"):
        owner.serve()
    assert len(owner.problems()) == 1
    db.execute("".join(owner.printed("administrator can run")))
    assert owner.problems() == []
    with gds.connect(owner.serve().factory) as session:
        assert list(session.query("select * from t")) == [(1,)]


@pytest.mark.parametrize(
    ("grant", "cause"),
    [
        ("alter role {reader} superuser", "superuser"),
        ("alter role {reader} replication", "REPLICATION"),
        ("alter role {reader} noinherit; grant postgres to {reader}", "can become postgres"),
        ("grant pg_read_server_files, pg_write_server_files to {reader}", "_server_files.*_server_files"),
        ("create role g{db} in role pg_execute_server_program; grant g{db} to {reader}", "pg_execute_server_program"),
        ("grant execute on function lo_export, pg_stat_file(text) to {reader}", "lo_export"),
        ("create schema x; create extension dblink schema x; grant usage on schema x to {reader}", "dblink"),
        ("create extension postgres_fdw; grant usage on foreign data wrapper postgres_fdw to {reader}", "postgres_fdw"),
        ("create extension file_fdw; grant usage on foreign data wrapper file_fdw to {reader}", "file_fdw"),
        (
            "update pg_language set lanpltrusted = true where lanname = 'c';"
            "revoke usage on language c from public; grant usage on language c to {reader}",
            "functions in c",
        ),
    ],
)
def test_a_postgresql_login_that_reaches_past_its_database(make, owner, grant, cause):
    refused_then_mended(owner, make("postgres", grant), cause)


@pytest.mark.parametrize(
    ("grant", "cause"),
    [
        ("alter role {reader} createrole", "CREATEROLE"),
        ("create extension adminpack; grant execute on function pg_file_write to {reader}", "pg_file_write"),
    ],
)
def test_a_power_of_postgresql_15(make, owner, postgres, grant, cause):
    if int(postgres.execute("show server_version_num")[0][0]) >= 160000:
        pytest.skip("later versions took these powers away")
    refused_then_mended(owner, make("postgres", grant), cause)


def test_extensions_that_the_login_cannot_use_are_no_problem(make, owner):
    script = "create schema x; create extension dblink schema x; create extension file_fdw"
    assert owner.write({"data": make("postgres", script).settings()}).problems() == []


def test_the_first_superuser_is_not_told_to_give_up_its_powers(make, owner):
    (problem,) = owner.write({"data": {"url": make("postgres").url("postgres")}}).problems()
    assert "CREATE ROLE" in problem
    assert "NOSUPERUSER" not in problem


@pytest.mark.parametrize("system", ["mariadb", "mysql"])
@pytest.mark.parametrize(
    ("grant", "cause"),
    [
        ("grant insert (n), delete on t to {reader}", "INSERT"),
        ("revoke select on t from {reader}; grant all on {db}.* to {reader}", "ALL PRIVILEGES"),
        ("grant create on `else% TO x`.* to {reader}", "CREATE on `else% TO x`"),
        ("create role g{db}, h{db}; grant drop on t to h{db}; grant h{db} to g{db}; grant g{db} to {reader}", "DROP"),
        (
            "revoke select on t from {reader}; create role g{db}; grant select, update on t to g{db};"
            "grant g{db} to {reader}; set default role g{db} <to> {reader}",
            "UPDATE.*through the role",
        ),
        ("create procedure wipe() delete from t; grant execute on procedure wipe to {reader}", "wipe"),
        ("create function f() returns int return 1; grant execute on {db}.* to {reader}", r"\.f can write"),
    ],
)
def test_a_mariadb_read_login_that_can_write(make, owner, system, grant, cause):
    grant = grant.replace("<to>", "for" if system == "mariadb" else "to")
    refused_then_mended(owner, make(system, grant), f"can write.*{cause}")


def test_a_grant_to_public_counts(make, owner):
    refused_then_mended(owner, make("mariadb", "grant insert on t to public"), "INSERT.*through PUBLIC")


@pytest.mark.parametrize("system", ["mariadb", "mysql"])
def test_routines_that_only_read_are_no_problem(make, owner, system):
    script = """create function f() returns int reads sql data return 1;
                create procedure p() sql security invoker delete from t; grant execute on {db}.* to {reader}"""
    assert owner.write({"data": make(system, script).settings()}).problems() == []
