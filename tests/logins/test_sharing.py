"""Users who could watch or end each other's queries are refused, and the printed SQL keeps them apart."""

from contextlib import closing

import psycopg2
import pymysql
import pytest

import gds
from gds.errors import BadSetting, NotPermitted
from tests import calls
from tests.servers.postgresql import PASSWORD, postgres_server
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

SYSTEMS = ["postgres", "mariadb", "mysql"]
BOTH = ["alice", "bob"]


def new_token(site, user):
    return site.site.container.access.users.add(user, replace=True)


def spy_on(db, site, watched="alice", watcher="bob"):
    """How many statements of the one the other sees, while one is certainly at work."""
    if db.system == "postgres":
        slow, look = "select pg_sleep(50), 'secret'", "select count(*) from pg_stat_activity where query like ?"
        sleeping = "select 1 from pg_stat_activity where wait_event = 'PgSleep' and datname = '{db}'"
    else:
        slow = "select sleep(50), 'secret'"
        look = "select count(*) from information_schema.processlist where info like ? and id <> connection_id()"
        sleeping = "select 1 from information_schema.processlist where state = 'User sleep' and db = '{db}'"
    token = new_token(site, watched)
    handle = calls.create(site.factory, token=token)
    calls.perform(handle, calls.query(slow), calls.stream(), token=token)
    eventually(lambda: db.execute(sleeping))
    with gds.connect(site.factory, token=None if watcher == "anyone" else new_token(site, watcher)) as session:
        own = " and pid <> pg_backend_pid()" * (db.system == "postgres")
        ((seen,),) = session.query(look + own, ["%secret%"])
    calls.call(handle, "<o:destroy/>", token)
    eventually(lambda: not db.execute(sleeping))
    return seen


def run_without_a_superuser(db, statements):
    maker = f"maker_{db.name}"
    if db.system == "postgres":
        db.execute(f"create role {maker} login createrole password '{PASSWORD}'")
        db.execute(f"grant {{reader}}, {{writer}} to {maker} with admin option")
        connection = psycopg2.connect(db.url(maker))
    else:
        db.server.create_login(maker)
        db.execute(f"grant create user on *.* to {maker}; grant all on {{db}}.* to {maker} with grant option")
        connection = pymysql.connect(host="127.0.0.1", port=db.server.port, user=maker, password=PASSWORD)
    with closing(connection), connection.cursor() as cursor:
        for statement in "".join(statements).splitlines():
            cursor.execute(statement)
        connection.commit()


@pytest.mark.parametrize("system", SYSTEMS)
def test_callers_of_one_login_do_see_each_others_statements(make, owner, system):
    db = make(system)
    assert spy_on(db, owner.write({"data": db.settings()}).serve()) == 1


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("other", ["bob", "anyone", "Dr.Bob@example.org"])
def test_a_shared_login_is_refused_and_a_login_for_each_user_mends_it(make, owner, system, other):
    db = make(system)
    owner.write({"data": db.settings(writers=["alice", other])})
    with pytest.raises(BadSetting, match=r"(?s)resources.data.url.*each other's queries.*resources.data.write_url"):
        owner.serve()
    assert len(owner.problems()) == 2
    run_without_a_superuser(db, owner.printed("Give each user a login"))
    owner.take_the_new_logins()
    assert owner.problems() == []
    site = owner.serve()
    assert spy_on(db, site, watcher=other) == 0
    with gds.connect(site.factory, token=new_token(site, "alice")) as session:
        assert (session.update("insert into t values (2)"), list(session.query("select * from t"))) == (1, [(1,), (2,)])


def test_a_superuser_can_make_a_postgresql_login_safe_to_share(make, owner):
    db = make("postgres")
    assert len(owner.write({"data": db.settings(writers=BOTH)}).problems()) == 2
    db.execute("".join(owner.printed("a superuser runs")))
    assert owner.problems() == []
    assert spy_on(db, owner.serve()) == 0
    # Even past our checks of the SQL.
    for sql in ("select pg_terminate_backend(1)", "select pg_cancel_backend(1)", "set track_activities = on"):
        with closing(psycopg2.connect(db.url())) as direct, pytest.raises(psycopg2.errors.InsufficientPrivilege):
            direct.cursor().execute(sql)


@pytest.mark.parametrize(
    ("half", "left"),
    [
        ("alter role {reader} set track_activities = off", "cancel or terminate"),
        ("revoke execute on function pg_cancel_backend, pg_terminate_backend from public", "pg_stat_activity"),
    ],
)
def test_half_of_the_mend_is_not_enough(make, owner, half, left):
    (problem,) = owner.write({"data": {"url": make("postgres", half).url(), "readers": BOTH}}).problems()
    assert left in problem
    assert problem.count("; it ") == 0


def test_finished_statements_are_hidden_too(owner):
    with postgres_server() as own:
        own.execute("alter system set shared_preload_libraries = pg_stat_statements")
        own.control("restart")
        name = own.create_database("create extension pg_stat_statements")
        (problem,) = owner.write({"data": {"url": own.url(name), "readers": BOTH}}).problems()
        assert "pg_stat_statements" in problem
        own.execute("".join(owner.printed("a superuser runs")), name)
        site = owner.serve()
        with gds.connect(site.factory, token=site.token_for("alice")) as session:
            assert list(session.query("select 1 as secret")) == [(1,)]
        site.stop()
        assert own.execute("select query from pg_stat_statements where query ~ 'as secre[t]'", name) == []


@pytest.mark.parametrize("system", SYSTEMS)
def test_nobody_is_kept_apart_from_themselves(make, owner, system):
    db = make(system)
    for lists in ({}, {"writers": ["alice"]}, {"readers": ["anyone"]}, {"writers": ["anyone"]}):
        assert owner.write({"a": db.settings(**lists), "b": db.settings(**lists)}).problems() == []


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_login_is_shared_across_resources_by_whatever_name_they_call_the_server(make, owner, system):
    db = make(system)
    a, b = ({"url": db.url().replace("127.0.0.1", host)} for host in ("127.0.0.1", "localhost"))
    (problem,) = owner.write({"a": a | {"readers": ["alice"]}, "b": b | {"readers": ["bob"]}}).problems()
    assert problem.startswith(f"resources.a.url, resources.b.url: Through the login '{db.reader}', alice, bob could")


def test_the_same_name_on_two_servers_is_two_logins(owner, mariadb, mysql):
    a, b = ({"url": it.url(it.create_database())} for it in (mariadb, mysql))
    assert owner.write({"a": a | {"readers": ["alice"]}, "b": b | {"readers": ["bob"]}}).problems() == []


@pytest.mark.parametrize(
    ("system", "grant", "cause"),
    [
        ("postgres", "grant pg_monitor to {reader}", "pg_monitor"),
        ("postgres", "alter role {reader} noinherit; grant pg_read_all_stats to {reader}", "pg_read_all_stats"),
        ("postgres", "create role g{db}; grant pg_signal_backend to g{db}; grant g{db} to {reader}", "pg_signal"),
        ("mariadb", "grant process on *.* to {reader}", "PROCESS"),
        ("mariadb", "grant connection admin on *.* to {reader}", "CONNECTION ADMIN"),
        ("mariadb", "create role g{db}; grant process on *.* to g{db}; grant g{db} to {reader}", "through the role"),
        ("mysql", "grant process, connection_admin on *.* to {reader}", "PROCESS.*CONNECTION_ADMIN"),
        ("mysql", "grant select on performance_schema.* to {reader}", "performance_schema"),
    ],
)
def test_a_users_own_login_may_not_watch_anothers(make, owner, system, grant, cause):
    mine, theirs = make(system, grant), make(system)
    owner.write({"a": {"url": mine.url(), "readers": ["alice"]}, "b": {"url": theirs.url(), "readers": ["bob"]}})
    with pytest.raises(BadSetting, match=f"resources.a.url.*alice could watch or end the queries of bob.*{cause}"):
        owner.serve()
    assert len(owner.problems()) == 1
    mine.execute("".join(owner.printed("administrator can run")))
    assert owner.problems() == []


def test_a_member_of_anothers_login_is_refused(make, owner):
    db = make("postgres", "grant {reader} to {writer}")
    (problem,) = owner.write(
        {"data": {"url": db.url(), "readers": BOTH, "logins": {"bob": db.url(db.writer)}}}
    ).problems()
    assert "resources.data.logins.bob" in problem
    assert "bob could watch or end the queries of alice" in problem
    run_without_a_superuser(db, owner.printed("Give each user a login"))
    owner.take_the_new_logins()
    assert owner.problems() == []


@pytest.mark.parametrize(
    ("expression", "problems"), [("<expression>select 1</expression>", 0), ('<expression from="sql"/>', 1)]
)
def test_users_who_send_no_sql_can_share_a_login(make, owner, tmp_path, expression, problems):
    statement = f'<sqlQueryStatement name="q">{expression}<csvStream name="rows"/></sqlQueryStatement>'
    request = f'<request name="r"><parameter name="sql"/>{statement}</request>'
    (tmp_path / "r.xml").write_text(calls.document(request))
    resource = {"url": make("mariadb").url(), "readers": BOTH, "free_sql": False, "requests": ["r.xml"]}
    assert ["each other's queries" in it for it in owner.write({"data": resource}).problems()] == [True] * problems


def test_a_change_that_shares_a_login_comes_into_force_only_once_that_is_safe(make, owner, caplog):
    db = make("postgres")
    site = owner.write({"data": {"url": db.url(), "readers": ["alice"]}}).serve()
    token = site.token_for("bob")
    owner.write({"data": {"url": db.url(), "readers": BOTH}})
    eventually(lambda: "not in force" in caplog.text)
    assert "each other's queries" in caplog.text
    with pytest.raises(NotPermitted):
        gds.connect(site.factory, token=token)
    assert len(owner.problems()) == 1
    db.execute("".join(owner.printed("a superuser runs")))
    eventually(lambda: "are in force" in caplog.text)
    assert spy_on(db, site) == 0
