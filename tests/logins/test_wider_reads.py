"""A writer with a narrow login of their own does not get a wider one by writing."""

import pytest

import gds
from gds.errors import BadSetting, SqlError
from tests.servers.postgresql import PASSWORD

each_system = pytest.mark.parametrize("system", ["postgres", "mariadb", "mysql"])


def narrow(database, **more):
    return {"data": database.settings(writers=["alice"], logins={"alice": database.url()}, **more)}


@each_system
@pytest.mark.parametrize("granted", ["", "; grant select (name) on pay to {reader}"], ids=["table", "column"])
def test_a_write_login_that_reads_more_is_refused_until_the_printed_entry_is_added(make, owner, system, granted):
    database = make(system, "create table pay (name text, amount int); grant select on pay to {writer}" + granted)
    (problem,) = owner.write(narrow(database)).problems()
    assert "alice could read" in problem and ".pay " in problem
    with pytest.raises(BadSetting, match=r'write_logins\."alice"'):
        owner.serve()

    owner.take_the_new_logins()
    create = "role {0} login password" if system == "postgres" else "user {0} identified by"
    login = f"{database.writer}_alice"
    database.execute(f"create {create.format(login)} '{PASSWORD}'; grant select, insert on t to {login}")
    site = owner.serve()
    with gds.connect(site.factory, token=site.token_for("alice")) as session:
        assert session.update("insert into t values (2)") == 1
        with pytest.raises(SqlError, match="denied"):
            session.update("insert into t select amount from pay")


def test_a_write_login_that_passes_a_row_policy_is_refused(make, owner):
    policy = "alter table t enable row level security; create policy whole on t to {writer} using (true)"
    (problem,) = owner.write(narrow(make("postgres", policy))).problems()
    assert "rows of public.t " in problem


@each_system
def test_a_write_login_that_reads_no_more_or_is_the_owners_choice_is_accepted(make, owner, system):
    database = make(system, "create table gds_ledger (n int); grant select on gds_ledger to {writer}")
    assert owner.write(narrow(database)).problems() == []
    database.execute("create table pay (n int); grant select on pay to {writer}")
    assert len(owner.problems()) == 1
    assert owner.write(narrow(database, write_logins={"alice": database.url(database.writer)})).problems() == []
