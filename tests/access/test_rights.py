import tomllib

import pytest
import requests

import gds
from gds.container.access.caller import Caller
from gds.errors import AddressRefused, NoSuchService, NotAuthenticated, NotPermitted, TransactionLost, TransferFailed
from tests import calls
from tests.calls import ENDLESS, SILENT, Fault, document, query
from tests.servers.postgresql import PASSWORD
from tests.servers.programs import eventually
from tests.writing.documents import update

pytestmark = pytest.mark.slow

REFUSALS = ("not-authenticated", "not-permitted")


def is_refused(action):
    try:
        action()
    except (NotAuthenticated, NotPermitted):
        return True
    except Fault as fault:
        return fault.code in REFUSALS
    return False


def test_readers_read_and_only_writers_write(guarded):
    site = guarded()
    assert site.connect("alice").update("insert into t values (2)") == 1
    assert list(site.connect("bob").query("select count(*) from t")) == [(2,)]
    with pytest.raises(NotPermitted, match='add "bob" to writers'):
        site.connect("bob").update("delete from t")


def test_each_user_has_request_ids_of_their_own(guarded, make_sqlite):
    url = f"sqlite:///{make_sqlite('create table t (n integer)')}"
    site = guarded({"data": {"url": url, "write_url": url, "writers": ["alice", "bob"]}})
    for user in ("alice", "bob", "bob"):
        (session := site.connect(user)).update("insert into t values (1)", request_id="first")
    assert list(session.query("select count(*) from t")) == [(2,)]


def test_a_folder_does_not_publish_the_file_of_a_resource_with_lists(guarded, tmp_path):
    for name in ("hers.db", "notes.txt"):
        (tmp_path / name).touch()
    folder = {"url": f"files:{tmp_path}", "readers": ["bob"]}
    site = guarded({"folder": folder, "hers": {"url": f"sqlite:///{tmp_path}/hers.db", "readers": ["alice"]}})
    listing = site.connect("bob").perform(document('<listDirectory name="l"><csvStream name="rows"/></listDirectory>'))
    assert [line.split(b",")[0] for line in listing["rows"].splitlines()] == [b"path", b"notes.txt"]


def test_every_operation_of_a_factory_session_and_kept_result_is_closed_to_others(guarded):
    site = guarded()
    session, kept = site.connect("alice"), gds.detach(site.factory, "select 1", token=site.tokens["alice"])
    calls.perform(session.handle, query(ENDLESS), calls.stream(), token=site.tokens["alice"])
    for address, users in ((site.factory, ["carol"]), (session.handle, ["bob"]), (kept.handle, ["bob"])):
        service = site.site.container.find(address.removeprefix(site.url))
        for token in (None, *map(site.tokens.get, users)):
            for operation in service.operations():
                assert is_refused(lambda: calls.call(address, f"<g:{operation}/>", token)), operation  # noqa: B023
            for method, name in (("GET", "s"), ("GET", "csvStream"), ("PUT", "s")):
                reply = requests.request(method, f"{address}/streams/{name}", headers=calls.bearer(token))
                assert reply.status_code == (403 if token else 401)
            handles = f"<o:findByHandle><o:handleSet><o:handle>{address}</o:handle></o:handleSet></o:findByHandle>"
            assert is_refused(lambda: calls.call(site.resolver, handles, token))  # noqa: B023
    assert session.service_data("requestStatus")[0].text == "PROCESSING"


def test_a_session_is_still_its_creators_after_a_restart(start_site, sample, tmp_path):
    resources = {"data": sample | {"readers": ["alice", "bob"]}}
    site = start_site(resources=resources, folder=tmp_path)
    alice, bob = map(site.token_for, ["alice", "bob"])
    path = calls.create(site.factory, token=alice).removeprefix(site.url)
    site.stop()
    handle = start_site(resources=resources, folder=tmp_path).url + path
    assert is_refused(lambda: calls.perform(handle, query("select 1"), token=bob))
    calls.perform(handle, query("select 1"), token=alice)


def shared(name, user):
    return f'<outputStream name="{name}"><fromLocal from="rows"/><reader>{user}</reader></outputStream>'


def pull(handle, stream, more=""):
    source = f'<fromGDT streamId="{stream}" {more}>{handle}</fromGDT>'
    return document(f'<deliverFromGDT name="d">{source}<toLocal name="out"/></deliverFromGDT>')


def test_a_streams_owner_names_who_else_may_pull_that_stream_and_no_more(guarded):
    site = guarded()
    handle, carol = site.connect("alice").handle, site.tokens["carol"]
    streams = (shared("hers", "carol"), shared("his", "bob"), calls.stream("mine"))
    calls.perform(handle, query("select n from t"), *streams, token=site.tokens["alice"])
    for name in ("his", "mine"):
        assert requests.get(f"{handle}/streams/{name}", headers=calls.bearer(carol)).status_code == 403
        block = f"<g:getBlock><g:streamId>{name}</g:streamId><g:blockNumber>1</g:blockNumber></g:getBlock>"
        assert is_refused(lambda: calls.call(handle, block, carol))  # noqa: B023
    assert is_refused(lambda: calls.perform(handle, query("select 1"), token=carol))
    schema = "<o:queryByServiceDataNames><o:name>databaseSchema</o:name></o:queryByServiceDataNames>"
    with pytest.raises(Fault, match="no service data"):
        calls.call(
            handle, f"<o:findServiceData><o:queryExpression>{schema}</o:queryExpression></o:findServiceData>", carol
        )
    assert requests.get(f"{handle}/streams/hers", headers=calls.bearer(carol)).content == b"n\n1\n"
    with pytest.raises(TransferFailed, match="not-permitted"):
        site.connect("bob").perform(pull(handle, "mine"))
    assert site.connect("bob").perform(pull(handle, "his")) == {"out": b"n\n1\n"}


def test_another_site_is_reached_with_the_remotes_token_or_one_supplied_and_never_the_callers(guarded, web):
    source = guarded()
    remotes = {"partner": {"url": source.url, "token": source.tokens["carol"]}, "web": {"url": web.url}}
    session, handle = guarded(remotes=remotes).connect("bob"), source.connect("alice").handle
    calls.perform(
        handle, query("select 1 as n"), shared("a", "carol"), shared("b", "bob"), token=source.tokens["alice"]
    )
    with pytest.raises(TransferFailed, match="not-permitted"):
        session.perform(pull(handle, "b"))
    assert session.perform(pull(handle, "a")) == {"out": b"n\n1\n"}
    assert session.perform(pull(handle, "b", f'token="{source.tokens["bob"]}"')) == {"out": b"n\n1\n"}
    session.perform(document(calls.from_url(web.publish("/a", b"a"))))
    assert ["gds_" in str(headers) for _, headers in web.seen] == [False]


def test_a_remote_is_for_its_users_and_a_refusal_gives_the_lines_that_would_allow_it(guarded, web):
    site = guarded(remotes={"web": {"url": web.url, "users": ["alice"]}})
    alice, bob, fetch = site.connect("alice"), site.connect("bob"), document(calls.from_url(web.publish("/x/a", b"a")))
    assert [it.get("name") for it in alice.service_data("remote")] == ["web"]
    assert bob.service_data("remote") == []
    assert alice.perform(fetch) == {"fetched": b"a"}
    with pytest.raises(AddressRefused) as refusal:
        bob.perform(fetch)
    lines = tomllib.loads(refusal.value.hint.partition("\n")[2])
    assert guarded(**lines).connect("bob").perform(fetch) == {"fetched": b"a"}


def test_a_user_with_a_login_of_their_own_sees_what_that_does(guarded, postgres):
    postgres.execute(f"create role narrow login password '{PASSWORD}'")
    name = postgres.create_database(
        "create table open (n int); create table pay (n int); grant select on open, pay to reader;"
        "grant select on open to narrow"
    )
    resource = {"url": postgres.url(name), "readers": ["alice", "bob"], "logins": {"bob": postgres.url(name, "narrow")}}
    site = guarded({"data": resource})
    for user, login, tables in (("alice", "reader", ("open", "pay")), ("bob", "narrow", ("open",))):
        session, token = site.connect(user), site.tokens[user]
        assert list(session.query("select current_user::text")) == [(login,)]
        assert list(gds.detach(site.factory, "select current_user::text", token=token).read()) == [(login,)]
        assert tuple(it.name for it in session.schema()) == gds.find(site.url, token=token)[0].tables == tables
        assert len(gds.find(site.url, table="pay", token=token)) == tables.count("pay")


def test_the_registry_shows_only_what_the_caller_may_read(guarded, sample):
    site = guarded({"hers": sample | {"readers": ["alice"]}, "all": sample | {"readers": ["anyone"]}})
    assert [it.resource for it in gds.find(site.url, token=site.tokens["alice"])] == ["all", "hers"]
    assert [it.resource for it in gds.find(site.url, token=site.tokens["bob"])] == ["all"]
    assert len(calls.service_data(site.registry, "entry")) == 1
    assert "hers" not in requests.get(site.url).text


def add(handle):
    return f"<o:add><o:serviceLocator><o:handle>{handle}</o:handle></o:serviceLocator><o:content/></o:add>"


def remove(handle):
    locator = f"<o:locator><o:handle>{handle}</o:handle></o:locator>"
    match = f"<o:matchByLocatorEquivalence>{locator}</o:matchByLocatorEquivalence>"
    return f"<o:remove><o:matchExpression>{match}</o:matchExpression></o:remove>"


def test_only_registrars_add_entries_and_none_touches_anothers(guarded):
    site, elsewhere = guarded(server={"registrars": ["bob", "carol"]}), "http://127.0.0.1:1/factory"
    alice, bob, carol = site.tokens.values()
    assert is_refused(lambda: calls.call(site.registry, add(elsewhere)))
    assert is_refused(lambda: calls.call(site.registry, add(elsewhere), alice))
    entry = calls.call(site.registry, add(elsewhere), bob).findtext("{*}serviceLocator/{*}handle")
    assert is_refused(lambda: calls.call(entry, "<o:destroy/>", carol))
    for request in (add(elsewhere), remove(elsewhere), add(site.factory), remove(site.factory)):
        with pytest.raises(Fault):
            calls.call(site.registry, request, carol)
    calls.call(site.registry, remove(elsewhere), bob)


def test_another_sites_registry_learns_no_tables_of_a_private_resource(guarded, sample):
    hub = guarded({"own": sample | {"readers": []}}, server={"registrars": ["carol"]})
    guarded(remotes={"hub": {"url": hub.url, "registry": True, "token": hub.tokens["carol"]}})
    (listing,) = eventually(lambda: gds.find(hub.url, token=hub.tokens["bob"]))
    assert (listing.resource, listing.tables) == ("data", ())
    assert gds.find(hub.url, token="") == []


def withdraw(site, how, user="alice"):
    if how == "revoked":
        site.revoke(user)
    elif how == "replaced":
        site.site.container.access.users.add(user, replace=True)
    else:
        site.table["resources"]["data"]["writers"] = []
        site.rewrite()


@pytest.mark.parametrize("how", ["revoked", "replaced", "unlisted"])
def test_withdrawn_access_stops_sessions_running_requests_and_kept_results(guarded, how):
    site = guarded()
    token, container = site.tokens["alice"], site.site.container
    kept = gds.detach(site.factory, "select 1", token=token)
    kept.wait()
    detached = container.find(gds.detach(site.factory, SILENT, token=token).handle.removeprefix(site.url))
    idle, chunks = site.connect("alice"), site.connect("alice").export(ENDLESS)
    others = site.connect("bob").export(ENDLESS)
    withdraw(site, how)
    eventually(lambda: detached.status == "ERROR")
    with pytest.raises((NotAuthenticated, NotPermitted)):
        for _ in zip(range(2000), chunks, strict=False):
            pass
    assert is_refused(lambda: idle.query("select 1"))
    assert is_refused(lambda: list(kept.read()))
    assert len([*zip(range(30), others, strict=False)]) == 30


def test_a_writer_made_a_reader_loses_the_open_transaction(guarded):
    site = guarded()
    alice = site.connect("alice")
    alice.perform(document("<beginTransaction/>"))
    alice.perform(document(update("delete from t")))
    site.table["resources"]["data"] |= {"readers": ["alice"], "writers": ["bob"]}
    site.rewrite()
    eventually(lambda: alice.service_data("transactionStatus")[0].text == "LOST")
    assert site.connect("bob").update("update t set n = 2") == 1
    with pytest.raises(TransactionLost, match="may not write"):
        alice.perform(document("<commitTransaction/>"))


def test_a_withdrawn_remote_stops_the_delivery(guarded, tmp_path):
    site = guarded(remotes={"out": {"url": tmp_path.as_uri(), "write": True, "users": ["bob"]}})
    delivery = '<deliverToFile name="d"><fromLocal from="rows"/><toFile>a.csv</toFile></deliverToFile>'
    bob = site.connect("bob")
    calls.perform(bob.handle, query(SILENT), delivery, token=site.tokens["bob"])
    site.table["remotes"]["out"]["users"] = []
    site.rewrite()
    eventually(lambda: bob.service_data("requestStatus")[0].text == "ERROR")
    assert list(tmp_path.iterdir()) == []


def test_a_changed_file_grants_at_once_and_a_broken_one_changes_nothing(guarded, caplog):
    site = guarded()
    site.file.write_text("resources.data.readers = [")
    eventually(lambda: "not in force" in caplog.text)
    site.connect("bob")
    site.table["resources"]["data"] |= {"readers": ["carol"]}
    site.rewrite()
    eventually(lambda: not is_refused(lambda: site.connect("carol")))
    assert is_refused(lambda: site.connect("bob"))


@pytest.mark.parametrize("emptied", [False, True])
def test_deleting_the_lists_of_a_running_site_opens_nothing(guarded, web, caplog, emptied):
    site = guarded(remotes={"web": {"url": web.url, "users": ["alice"]}})
    del site.table["remotes"]["web"]["users"]
    site.table["resources"]["data"] = {key: site.table["resources"]["data"][key] for key in ("url", "write_url")}
    if emptied:
        site.table = {"limits.query_seconds": 60}
    site.rewrite()
    eventually(lambda: "restart" in caplog.text)
    assert requests.get(f"{site.url}/metrics").status_code == 401
    for user in (None, "bob"):
        with pytest.raises(NoSuchService if emptied else (NotAuthenticated, NotPermitted)):
            site.connect(user, site.factory_of("data"))
    assert emptied or "admit nobody until a restart: remotes.web, resources.data." in caplog.text
    assert not site.site.container.access.may_use(Caller(), "web")


def test_remotes_at_one_address_each_serve_their_own_users(guarded, web, tmp_path):
    remotes = {}
    for user in ("alice", "bob"):
        remotes[f"web_{user}"] = {"url": web.url, "users": [user], "token": f"of-{user}"}
        remotes[f"look_{user}"] = {"url": tmp_path.as_uri(), "users": [user]}
        remotes[f"out_{user}"] = {"url": tmp_path.as_uri(), "users": [user], "write": True}
    site, fetch = guarded(remotes=remotes), document(calls.from_url(web.publish("/a", b"a")))
    for user in ("alice", "bob"):
        session = site.connect(user)
        assert session.perform(fetch) == {"fetched": b"a"}
        assert web.seen[-1][1]["Authorization"] == f"Bearer of-{user}"
        for name in (f"{user}.csv", tmp_path / f"{user}-in-full.csv"):
            delivery = f'<deliverToFile name="d"><fromLocal from="rows"/><toFile>{name}</toFile></deliverToFile>'
            session.perform(document(query("select n from t"), delivery))
            assert (tmp_path / name).read_text() == "n\n1\n"


def test_the_lines_of_a_refusal_can_be_added_to_the_file_as_they_are(guarded, web):
    remotes = {"127_0_0_1": {"url": f"{web.url.rstrip('/')}/x/", "users": ["alice"]}}
    site, fetch = guarded(remotes=remotes), document(calls.from_url(web.publish("/x/a", b"a")))
    with pytest.raises(AddressRefused) as refusal:
        site.connect("bob").perform(fetch)
    mended = tomllib.loads(site.file.read_text() + "\n" + refusal.value.hint.partition("\n")[2])
    assert guarded(remotes=mended["remotes"]).connect("bob").perform(fetch) == {"fetched": b"a"}


def test_a_redirect_gets_neither_the_sites_files_nor_another_remotes_credentials(guarded, web, tmp_path):
    (tmp_path / "a").write_text("ours")
    remotes = {
        "open": {"url": f"{web.url}/open/"},
        "private": {"url": f"{web.url}/private/", "token": "t0ken"},
        "folder": {"url": tmp_path.as_uri()},
    }
    session = guarded(remotes=remotes).connect("bob")

    def follow(start, end):
        return session.perform(document(calls.from_url(web.publish(start, b"", "302 Found", {"Location": end}))))

    for target in (web.publish("/private/a", b"theirs"), (tmp_path / "a").as_uri()):
        with pytest.raises(AddressRefused, match="redirects out of its remote"):
            follow("/open/moved", target)
    assert "/private/a" not in dict(web.seen)
    assert follow("/private/moved", "a") == {"fetched": b"theirs"}


def test_a_reader_is_told_of_writers_where_each_has_their_own_login(guarded, make_sqlite):
    url = f"sqlite:///{make_sqlite('create table t (n integer)')}"
    data = {"url": url, "write_logins": {"alice": url}, "readers": ["bob"], "writers": ["alice", "carol"]}
    site = guarded({"data": data})
    site.connect("alice").update("delete from t")
    for user, cause in (("bob", 'add "bob" to writers'), ("carol", "write_logins")):
        with pytest.raises(NotPermitted, match=cause):
            site.connect(user).update("delete from t")
