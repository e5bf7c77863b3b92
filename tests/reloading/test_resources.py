"""What becomes of a running site's work when its resources, logins and remotes change."""

import gc
import threading
import time

import psutil
import pytest
import requests

import gds
from gds.container.access.caller import Caller
from gds.errors import (
    AddressRefused,
    BadSetting,
    NoSuchService,
    NotPermitted,
    ServerRestarted,
    ServerUnavailable,
    SqlError,
    TransactionLost,
)
from gds.perform.engine import Engine
from gds.soap import addresses
from tests import calls
from tests.calls import SILENT, document, query
from tests.distribution.producing import FROGS, Producer, change, run
from tests.servers.postgresql import PASSWORD
from tests.servers.programs import eventually
from tests.writing.documents import update

# Long rows fill the buffers at little cost.
ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select i, printf('%4000d', i) from n"


@pytest.fixture
def database(make_sqlite):
    def section(script="create table t (n integer); insert into t values (7)", **more):
        url = f"sqlite:///{make_sqlite(f'pragma journal_mode = wal; {script}')}"
        return {"url": url, "write_url": url, "readers": ["bob"], "writers": ["alice"], **more}

    return section


def rows(session, sql="select n from t"):
    return list(session.query(sql))


def listed(site, user="bob"):
    return {listing.resource: listing.description for listing in gds.find(site.url, token=site.tokens[user])}


def in_transaction(site, sql="delete from t"):
    (alice := site.connect("alice")).perform(document("<beginTransaction/>"))
    alice.perform(document(update(sql)))
    return alice


def read_on(chunks):
    """Further than any buffer could hold."""
    assert len([*zip(range(30), chunks, strict=False)]) == 30


def test_an_added_resource_has_all_its_services_and_disturbs_no_other(guarded, database):
    site = guarded({"data": database()})
    alice, download = in_transaction(site), site.connect("bob").export(ENDLESS)
    site.table["resources"]["new"] = database(FROGS, description="Frogs")
    site.table["resources"]["data"]["description"] = "Numbers"
    site.reload()
    assert rows(site.connect("bob", site.factory_of("new")), "select count(*) from frogs") == [(2,)]
    eventually(lambda: listed(site) == {"data": "Numbers", "new": "Frogs"})
    assert run(Producer(site, site.tokens["bob"], "new").changes()).runs == 1
    asked = calls.envelope('<GetResourceListRequest xmlns="http://www.ggf.org/namespaces/2005/12/WS-DAI"/>')
    reply = requests.post(site.url + addresses.WS_DAIR, asked, headers=calls.bearer(site.tokens["bob"]))
    assert ":new<" in reply.text
    read_on(download)
    alice.perform(document("<commitTransaction/>"))
    assert rows(alice) == []


def test_a_login_of_ones_own_stops_only_that_users_work_and_their_session_goes_on_through_it(guarded, database):
    site = guarded({"data": database()})
    alice, bob = in_transaction(site), site.connect("bob")
    assert rows(bob) == rows(bob) == [(7,)]
    download = site.connect("bob").export(ENDLESS)
    narrower = database("create table t (n integer); insert into t values (8)")["url"]
    own = {"bob": narrower, "carol": narrower}
    site.table["resources"]["data"] |= {"logins": own, "write_logins": own, "readers": ["bob", "carol"]}
    site.reload()
    assert rows(bob) == rows(site.connect("carol")) == [(8,)]
    with pytest.raises(ServerRestarted, match="changed the settings of 'data'"):
        for _ in zip(range(10_000), download, strict=False):
            pass
    alice.perform(document("<commitTransaction/>"))


def test_plain_addresses_follow_a_resource_as_it_is_added_changed_and_removed(guarded, database):
    site = guarded()

    def get():
        reply = requests.get(f"{site.url}/data/new.csv?sql=select n from t", headers=calls.bearer(site.tokens["bob"]))
        return reply.text if reply.ok else reply.status_code

    for number in (1, 2):
        site.table["resources"]["new"] = database(f"create table t (n integer); insert into t values ({number})")
        site.reload()
        assert get() == get() == f"n\n{number}\n"
    del site.table["resources"]["new"]
    site.reload()
    assert get() == 404


def test_a_job_whose_login_changes_under_it_tries_again(guarded, database):
    endless = "create view t as with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) n from n"
    site = guarded({"data": database(endless)}, limits={"retry_seconds": 0.1})
    job = Producer(site, site.tokens["bob"]).create("Subscription", query="select n from t")
    job.run()
    running = site.site.container.quotas.semaphore("running_requests", "data")
    eventually(lambda: job.state().status == "RUNNING" and running.in_use()[0])
    site.table["resources"]["data"] = database()
    site.reload()
    eventually(lambda: job.state().runs == 1)
    assert "changed the settings" in job.state().last_error.message


def test_a_transaction_does_not_commit_into_a_database_that_is_no_longer_the_resource(guarded, database):
    site = guarded({"data": (first := database())})
    alice = in_transaction(site)
    site.table["resources"]["data"] = database("create table t (n integer); insert into t values (8)")
    site.reload()
    with pytest.raises((ServerRestarted, TransactionLost), match="changed the settings"):
        alice.perform(document("<commitTransaction/>"))
    alice.perform(document("<rollbackTransaction/>"))
    assert rows(alice) == [(8,)]
    site.table["resources"]["data"] = first
    site.reload()
    assert rows(alice) == [(7,)]


def test_turning_free_sql_off_holds_for_open_sessions_and_kept_results(guarded, database):
    site = guarded({"data": database()})
    bob, kept = site.connect("bob"), gds.detach(site.factory, "select n from t", token=site.tokens["bob"])
    kept.wait()
    on_kept = site.connect("bob", kept.handle)
    assert rows(bob) == rows(bob) == rows(on_kept, "select n from result") == [(7,)]
    site.table["resources"]["data"]["free_sql"] = False
    site.reload()
    for session in (bob, on_kept):
        with pytest.raises(NotPermitted, match="only the requests"):
            rows(session)
    assert list(kept.read()) == [(7,)]


def test_a_resource_that_is_removed_and_put_back_has_lost_nothing(guarded, database):
    frogs = database(f"{FROGS} create table t (n integer); insert into t values (7)")
    site = guarded({"data": frogs, "other": database()})
    producer = Producer(site, token := site.tokens["bob"])
    consumption = producer.consumption(subscription := producer.changes())
    run(subscription)
    (kept := gds.detach(site.factory, "select name from frogs", token=token)).wait()
    running = gds.detach(site.factory, SILENT, token=token)
    alice, bob, other = in_transaction(site), site.connect("bob"), site.connect("bob", site.factory_of("other"))
    download = other.export(ENDLESS)

    del site.table["resources"]["data"]
    site.reload()
    assert list(listed(site)) == ["other"]
    with pytest.raises(NoSuchService):
        site.connect("bob", site.factory_of("data"))
    for refused in (lambda: rows(bob), lambda: list(kept.read())):
        with pytest.raises(ServerUnavailable, match="withdrawn the resource 'data'"):
            refused()
    assert subscription.state().status == "FAILED"
    # The transaction has let go of its lock.
    change(frogs["url"].removeprefix("sqlite:///"), "insert into frogs values (3, 'cy')")
    read_on(download)

    site.table["resources"]["data"] = frogs
    site.reload()
    assert rows(bob) == [(7,)]
    assert list(kept.read()) == [("ann",), ("bo",)]
    with pytest.raises(ServerRestarted, match="withdrawn"):
        running.wait()
    with pytest.raises(TransactionLost):
        alice.perform(document("<commitTransaction/>"))
    run(subscription)
    assert [[row[1:] for row in page] for page in producer.drain(consumption)] == [
        [("1", "ann"), ("2", "bo")],
        [("3", "cy")],
    ]


def test_the_results_of_a_removed_resource_can_be_destroyed_and_still_expire(guarded, database, clock):
    site = guarded({"data": database(), "other": database()})
    first, second = (gds.detach(site.factory, "select 1", token=site.tokens["bob"]) for _ in range(2))
    first.wait(), second.wait()
    del site.table["resources"]["data"]
    site.reload()
    folder = site.site.settings.server.state_dir / "kept"
    with pytest.raises(calls.Fault, match="another user"):
        calls.call(first.handle, "<o:destroy/>", site.tokens["alice"])
    calls.call(first.handle, "<o:destroy/>", site.tokens["bob"])
    assert len(list(folder.iterdir())) == 1
    clock.ahead += 10**7
    eventually(lambda: not list(folder.iterdir()))


@pytest.mark.slow
def test_an_open_session_of_a_federation_follows_its_sources(guarded, database):
    site = guarded({"data": database()})
    members = {"a": site.factory}
    site.table["resources"] |= {"more": database(FROGS), "all": {"federates": members, "readers": ["bob"]}}
    site.reload()
    bob = site.connect("bob", site.factory_of("all"))
    assert rows(bob, "select n from a.t") == [(7,)]
    download = site.connect("bob", site.factory_of("all")).export(ENDLESS)
    members["b"] = site.factory_of("more")
    site.reload()
    read_on(download)
    assert rows(bob, "select count(*) from a.t, b.frogs") == [(2,)]
    del members["a"]
    site.reload()
    with pytest.raises(SqlError):
        rows(bob, "select n from a.t")
    site.table["resources"]["all"] = database()
    site.reload()
    assert rows(bob) == [(7,)]


def test_a_change_that_cannot_be_made_adds_nothing_but_takes_rights_away(guarded, database):
    site = guarded({"data": database(readers=["bob", "carol"])})
    alice, before = site.connect("alice"), dict(site.table["resources"]["data"])
    missing = {"bob": "sqlite:///missing.db"}
    site.table["resources"]["new"] = database()
    site.table["resources"]["data"] = before | {"readers": ["bob"], "logins": missing, "write_logins": missing}
    with pytest.raises(BadSetting, match=r"resources\.data\.logins\.bob"):
        site.reload()
    assert rows(alice) == [(7,)]
    with pytest.raises(NotPermitted, match='add "carol"'):
        site.connect("carol")
    for user, resource in (("bob", "data"), ("alice", "new")):
        with pytest.raises(NotPermitted, match="not in force yet"):
            site.connect(user, site.factory_of(resource))
    site.table["resources"] = {"data": before, "DAIServiceGroupRegistry": database()}
    with pytest.raises(BadSetting, match="Two services"):
        site.reload()
    assert rows(site.connect("bob")) == rows(site.connect("carol")) == [(7,)]


def test_what_a_refused_change_narrows_is_closed_until_it_is_in_force(guarded, database):
    mail = {"url": "smtp://127.0.0.1:1", "write": True, "users": ["bob"], "sender": "site@example.org"}
    site = guarded({"data": database(), "other": database()}, remotes={"mail": mail | {"recipients": ["@example.org"]}})
    resources = site.table["resources"]
    resources["all"] = {"federates": {"a": site.factory, "b": site.factory_of("other")}, "readers": ["bob"]}
    site.reload()
    sessions = [site.connect("bob", site.factory_of(name)) for name in ("data", "all")]
    resources["data"]["free_sql"], resources["broken"] = False, {"url": "sqlite:///missing.db", "readers": []}
    del resources["all"]["federates"]["b"]
    site.table["remotes"]["mail"]["recipients"] = ["ann@example.org"]
    with pytest.raises(BadSetting, match=r"resources\.broken"):
        site.reload()
    for session, table in zip(sessions, ("t", "b.t"), strict=True):
        with pytest.raises(NotPermitted, match="not in force yet"):
            rows(session, f"select n from {table}")
    assert not site.site.container.access.may_use(Caller("bob"), "mail")
    assert rows(site.connect("bob", site.factory_of("other"))) == [(7,)]


def test_a_file_that_becomes_the_sites_own_leaves_a_published_folder_and_stays_out(guarded, tmp_path, make_sqlite):
    make_sqlite("create table t (n integer)").rename(tmp_path / "staff.db")
    site = guarded({"data": {"url": f"files:{tmp_path}", "readers": ["bob"]}})
    bob = site.connect("bob")
    assert rows(bob, "select path from files") == [("staff.db",)]
    site.table["resources"]["staff"] = {"url": f"sqlite:///{tmp_path}/staff.db", "readers": ["alice"]}
    site.reload()
    assert rows(bob, "select path from files") == []
    del site.table["resources"]["staff"]
    site.reload()
    assert rows(bob, "select path from files") == []


def test_an_open_session_uses_a_remote_as_it_is_added_changed_and_removed(guarded, web):
    site = guarded()
    bob, fetch = site.connect("bob"), document(calls.from_url(web.publish("/a", b"a")))
    for token in ("first", "second"):
        site.table["remotes"] = {"web": {"url": web.url, "users": ["bob"], "token": token}}
        site.reload()
        bob.perform(fetch)
    del site.table["remotes"]
    site.reload()
    with pytest.raises(AddressRefused):
        bob.perform(fetch)
    assert [headers["Authorization"] for _, headers in web.seen] == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize("how", ["removed", "moved"])
def test_a_delivery_stops_with_its_remote_and_leaves_no_part(guarded, tmp_path, how):
    for name in ("a", "b", "c"):
        (tmp_path / name).mkdir()
    site = guarded(
        remotes={name: {"url": (tmp_path / name).as_uri(), "write": True, "users": ["bob"]} for name in "ab"}
    )
    sessions = {name: site.connect("bob") for name in "ab"}
    slow = f"select hex(zeroblob(2000000)) union all select * from ({SILENT})"
    for name, session in sessions.items():
        to = (
            f'<deliverToURL name="d"><fromLocal from="rows"/><toURL>{tmp_path.as_uri()}/{name}/x</toURL></deliverToURL>'
        )
        calls.perform(session.handle, query(slow), to, token=site.tokens["bob"])
    if how == "removed":
        del site.table["remotes"]["a"]
    else:
        site.table["remotes"]["a"]["url"] = (tmp_path / "c").as_uri()
    site.table["remotes"]["b"]["users"] += ["alice"]
    site.reload()
    eventually(lambda: sessions["a"].service_data("requestStatus")[0].text == "ERROR")
    assert list((tmp_path / "a").iterdir()) == []
    assert sessions["b"].service_data("requestStatus")[0].text == "PROCESSING"


def test_another_sites_registry_follows_the_remote_and_the_resources(guarded, database):
    hub = guarded(server={"registrars": ["alice"]}, resources={"own": database()})
    site = guarded({"data": database(), "other": database()})
    site.table["remotes"] = {"hub": {"url": hub.url, "registry": True, "token": hub.tokens["alice"], "users": []}}
    site.reload()
    eventually(lambda: set(listed(hub)) == {"own", "data", "other"})
    del site.table["resources"]["other"]
    site.reload()
    assert set(listed(hub)) == {"own", "data"}
    del site.table["remotes"]
    site.reload()
    assert set(listed(hub)) == {"own"}


@pytest.mark.slow
def test_many_changes_leave_no_connection_thread_or_engine_behind(guarded, postgres, database):
    name = postgres.create_database()
    postgres.execute(f"create role again_{name} login password '{PASSWORD}'")
    urls = [postgres.url(name), postgres.url(name, f"again_{name}")]
    site = guarded({"steady": database(), "data": {"url": urls[0], "readers": ["bob"]}})
    bob = site.connect("bob", site.factory_of("data"))

    def connected():
        return {user for (user,) in postgres.execute(f"select usename from pg_stat_activity where datname = '{name}'")}

    def after_changes(count):
        for number in range(1, count + 1):
            site.table["resources"]["data"]["url"] = urls[number % 2]
            site.table["resources"] |= {f"r{number}": site.table["resources"]["steady"]}
            site.table["resources"].pop(f"r{number - 1 or count}", None)
            download = bob.export("select generate_series(1, 100000000), repeat('x', 4000)")
            site.reload()
            with pytest.raises(ServerRestarted):
                for _ in download:
                    pass
        assert rows(bob, "select current_user") == [("reader",)]
        eventually(lambda: connected() == {"reader"})
        time.sleep(1)
        gc.collect()
        engines = sum(isinstance(it, Engine) and it.scope.container is site.site.container for it in gc.get_objects())
        return engines, threading.active_count(), psutil.Process().num_fds()

    before, after = after_changes(4), after_changes(10)
    assert after[0] <= 6
    assert all(now <= then + 4 for now, then in zip(after, before, strict=True))
