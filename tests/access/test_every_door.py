"""Every operation of every kind of service, called by the wrong user through every door.

The services are found in the running site, and their operations in its operation table. So a new operation must
refuse strangers or be listed in PUBLIC, and a new kind of service must be made in `make_one_of_each`.
"""

import io
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
import requests
import sqlalchemy
from lxml import etree

import gds
from gds.container.access.caller import Caller
from gds.container.audit.writer import RefusalLimiter
from gds.container.calls import sessions
from gds.container.calls.link import Link
from gds.container.jobs.job import Job
from gds.container.ogsi.instance import Instance
from gds.container.ogsi.service import GridService
from gds.core import plugins
from gds.core.cancellation import Cancellation
from gds.errors import NotAuthenticated, NotPermitted
from gds.resources.tree.store import TreeResource
from gds.server.data.files import FileRoute
from gds.server.data.webdav.route import WebDavRoute, WebDavUploadRoute
from gds.services.federation.session import evaluations
from gds.services.federation.sources import recent
from gds.soap import addresses
from gds.soap.data_addresses import query_url, request_url, table_url
from tests import calls
from tests.notification.sinks import sink_server
from tests.servers.programs import eventually, free_port
from tests.state.sites import INPUT, Data
from tests.writing.documents import load

# These services are the same for everyone, and show a caller only what is theirs. None can be changed or ended.
BASIC = {"findServiceData", "setServiceData", "requestTerminationAfter", "requestTerminationBefore", "destroy"}
PUBLIC = {
    addresses.REGISTRY: {*BASIC, "subscribe"},
    addresses.RESOLVER: BASIC,
    addresses.JOBS: BASIC,
    addresses.REPLICATION: BASIC,
    addresses.SHARING: BASIC,
    # A transfer can use only its creator's remotes.
    addresses.TRANSFER: {*BASIC, "createService"},
    addresses.WS_DAIR: {"GetResourceList"},
}
# They exist only at a site that has withdrawn a resource.
NOT_MADE = {"MissingJobFactory", "OrphanedJob", "MissingFactory", "OrphanedInstance"}
CONSOLE_ACTIONS = (
    *("query", "update", "perform", "execute", "renew", "destroy"),
    *("start", "stop", "run", "cancel", "alter", "mode", "drop"),
)
# What changes by itself while a site runs, and the record of the refusals.
RESTLESS_TABLES = ("servers", "data_keys", "audit_records", "audit_writers")
WRONG_USERS = ("another user", "anonymous", "revoked")


@dataclass(frozen=True)
class User:
    token: str
    caller: Caller


@dataclass(frozen=True)
class Call:
    user: User
    service: GridService
    operation: str
    arguments: str = ""

    @property
    def body(self):
        return f"<g:{self.operation}>{self.arguments}</g:{self.operation}>"

    def __str__(self):
        return f"{self.operation} of {type(self.service).__name__} by {self.user.caller.name}"


@pytest.fixture(scope="module")
def grid(start_module_site, tmp_path_factory, postgres):
    """Two servers of one site, and another site. Alice and Dave have one of everything, and Dave has been revoked."""
    data, ports = Data(tmp_path_factory.mktemp("doors")), (free_port(), free_port())
    ((tree := tmp_path_factory.mktemp("tree")) / "a").write_text("secret")
    url, members = f"http://127.0.0.1:{ports[0]}", ["alice", "bob", "dave"]
    with sink_server() as sink, requests.Session() as http, pytest.MonkeyPatch.context() as patch:
        http.trust_env = False
        patch.setattr(RefusalLimiter, "admit", lambda *_: True)
        # So that nothing is renewed or ends while the tests compare the state.
        patch.setattr(sessions, "LIFETIME_SECONDS", 3600)
        patch.setattr(recent, "_KEPT_SECONDS", 3600)
        patch.setattr(evaluations, "_LINGER_SECONDS", 3600)
        server = {"public_url": url, "state_url": postgres.url(postgres.create_database(), "postgres")}
        server |= {"owners": ["dave"], "registrars": members, "sharers": ["alice", "bob"]}
        resources = {
            "data": data.settings["resources"]["data"] | {"writers": members},
            "tree": dict.fromkeys(("url", "write_url"), f"files:{tree}") | {"readers": ["bob"], "writers": ["alice"]},
            "all": {"federates": {"data": url + addresses.factory("data")}, "readers": members},
        }
        remotes = {
            "outbox": data.settings["remotes"]["outbox"] | {"users": members},
            "sink": {"url": sink.url, "write": True, "users": members},
        }
        holder, peer = (
            start_module_site(resources=resources, remotes=remotes, server=server | {"port": port}) for port in ports
        )
        holder.own_url, peer.own_url = (f"http://127.0.0.1:{port}" for port in ports)
        users = {"anonymous": User("", Caller())}
        for name in (*members, "carol"):
            users[name] = User(token := holder.token_for(name), holder.site.container.access.by_token(token, ""))
        made = {name: make_one_of_each(holder, users[name].token, data, sink.url) for name in ("alice", "dave")}
        links = {name: gds.share(holder.factory, table="t", token=users[name].token) for name in made}
        holder.site.container.access.users.revoke("dave")
        jobs = [job for job in made["dave"].values() if isinstance(job, Job)]
        eventually(lambda: not made["dave"]["Session"].is_busy and all(job.state.status == "FAILED" for job in jobs))
        remote = start_module_site(remotes={"grid": {"url": f"{url}/"}})
        yield SimpleNamespace(
            holder=holder, peer=peer, remote=remote, data=data, users=users, made=made, links=links, http=http
        )


def make_one_of_each(site, token, data, sink):
    """A user's instances, by the name of their class."""
    container, outbox = site.site.container, data.outbox.as_uri()
    before, call = set(container.held_instances()), partial(calls.call, token=token)

    session = calls.create(site.factory, token=token)
    calls.perform(session, INPUT, load("t", element="csvStream"), token=token)
    gds.detach(site.factory, "select 1", token=token).wait()
    copies = '<o:creationParameters><copies job="j" copyOf="elsewhere"/></o:creationParameters>'
    calls.create(site.factory, copies, token)
    federated = calls.create(site.factory_of("all"), token=token)
    calls.perform(federated, calls.query("select count(*) from data.t"), token=token)
    call(
        federated,
        "<o:subscribe><o:subscriptionExpression><o:subscribeByServiceDataNames><o:name>requestStatus</o:name>"
        "</o:subscribeByServiceDataNames></o:subscriptionExpression>"
        f"<o:sink><o:handle>{sink}/s</o:handle></o:sink><o:expirationTime>infinity</o:expirationTime></o:subscribe>",
    )
    call(
        site.registry,
        f"<o:add><o:serviceLocator><o:handle>{sink}/{len(before)}</o:handle></o:serviceLocator>"
        f'<o:content><resourceDescription xmlns="{calls.TYPES}" name="r" readers=""/></o:content></o:add>',
    )
    calls.create(site.url + addresses.TRANSFER, token=token)
    on_demand = gds.Schedule()
    gds.Jobs(site.url, token=token).replicate("data", "data", [gds.TableCopy("t", "u")], schedule=on_demand)
    distribution = gds.Distribution(site.factory, token=token)
    distribution.publication(table="t", name=f"news{len(before)}")
    distribution.intake("t")
    (subscription := distribution.subscribe(table="t", schedule=on_demand)).pull()
    subscription.propagate(f"{outbox}/rows.csv")
    call(
        site.url + addresses.WS_DAIR,
        f"<g:SQLExecuteFactoryRequest>{about('urn:gds:data')}</g:SQLExecuteFactoryRequest>",
    )

    made = {type(instance).__name__: instance for instance in container.held_instances() if instance not in before}
    made["Session"] = container.find(container.path_of(session))
    query = "<o:queryByServiceDataNames><o:name>evaluation</o:name></o:queryByServiceDataNames>"
    found = call(federated, f"<o:findServiceData><o:queryExpression>{query}</o:queryExpression></o:findServiceData>")
    return made | {"EvaluationService": container.find(container.path_of(found.findtext(".//{*}evaluation")))}


def about(name):
    sql = "<g:SQLExpression><g:Expression>select 1</g:Expression></g:SQLExpression>"
    return f"<g:DataResourceAbstractName>{name}</g:DataResourceAbstractName>{sql}"


def arguments_naming(made, service, operation):
    """For an operation of a lasting service that acts on an instance: arguments that name one of those."""
    if service.path == addresses.WS_DAIR:
        return about(made["DerivedResource"].name)
    if operation == "findByHandle":
        return f"<o:handleSet><o:handle>{made['Session'].handle}</o:handle></o:handleSet>"
    if operation in ("createPropagation", "createConsumption"):
        return f"<g:subscription>{made['Subscription'].handle}</g:subscription>"
    kind = {
        "publishData": "Publication",
        "getData": "PullingConsumption",
        "deliverData": "Consumption",
        "deliverEvents": "Consumption",
        "updateReplicationJob": "Replication",
        "cancelReplicationJob": "Replication",
    }.get(operation)
    return kind and f"<g:id>{made[kind].handle}</g:id>"


def lasting_services(grid):
    """One of each kind. `data` comes last, so that it stands for the resources that it is like."""
    services = sorted(grid.holder.site.container.deployed.values(), key=lambda service: service.path.endswith("/data"))
    return list({type(service): service for service in services}.values())


def wrong_calls(grid, who):
    """Another user is Bob, who has all of Alice's rights, or else Carol, who has a token and no rights."""
    users = [
        grid.users[name] for name in {"another user": ("bob", "carol"), "revoked": ("dave",) * 2}.get(who, (who,) * 2)
    ]
    (colleague, stranger), maker = users, "dave" if who == "revoked" else "alice"
    made = grid.made[maker]
    for instance in made.values():
        yield from (Call(colleague, instance, operation) for operation in instance.operations())
    for service in lasting_services(grid):
        public = set() if who == "revoked" else PUBLIC.get(service.path, set())
        for operation in sorted(service.operations().keys() - public):
            if arguments := arguments_naming(made, service, operation):
                yield Call(colleague, service, operation, arguments)
            if service.path == addresses.WS_DAIR:
                yield Call(stranger, service, operation, about("urn:gds:data"))
            elif operation == "createLink":
                content = "<g:resource>data</g:resource><g:content><g:table>t</g:table></g:content>"
                yield Call(stranger, service, operation, content)
            elif operation == "revokeLink":
                yield Call(colleague, service, operation, f"<g:id>{grid.links[maker].id}</g:id>")
            elif operation == "createReplicationJob":
                ends = "".join(f"<g:{end}>{grid.holder.factory}</g:{end}>" for end in ("source", "target"))
                yield Call(stranger, service, operation, f"{ends}<g:table><g:name>t</g:name><g:as>u</g:as></g:table>")
            elif not (arguments and service.path in PUBLIC):
                yield Call(stranger, service, operation)


def one_call_for_each_private_service(grid, who):
    return [call for call in wrong_calls(grid, who) if call.operation == "findServiceData"]


def address_at(server, service):
    return server.own_url + service.path


def by_soap(http, server, call):
    headers = calls.HEADERS | calls.bearer(call.user.token)
    reply = http.post(address_at(server, call.service), calls.envelope(call.body), headers=headers, timeout=30)
    return bool(re.search(">not-authenticated<|>not-permitted<|:NotAuthorizedFault", reply.text))


def link_of(grid, door, user):
    if door == "remote":
        return Link(grid.remote.site.container, Caller(), grid.remote.site.remotes, user.token)
    return Link(getattr(grid, door).site.container, user.caller)


def is_refused(action, *arguments):
    try:
        action(*arguments)
    except (NotAuthenticated, NotPermitted):
        return True
    return False


def everything_stored(grid):
    with grid.holder.site.container.state.transaction() as state:
        rows = {
            table: Counter(state.exec_driver_sql(f"select {table}::text from {table}").scalars())
            for table in sqlalchemy.inspect(state).get_table_names()
            if table not in (*RESTLESS_TABLES, "instances")
        }
        rows["instances"] = state.exec_driver_sql(
            "select path, after, before, holder from instances where owner <> '(site)' order by path"
        ).all()
    data = grid.data.select("select name from sqlite_master union all select n from t")
    return rows | {"the resource": data, "the outbox": grid.data.delivered()}


def assert_each_is_refused(grid, attempts):
    """`attempts` are calls, each with a function that makes it and says whether it was refused."""
    state, before = grid.holder.site.container.state, everything_stored(grid)

    def read(sql):
        with state.transaction() as connection:
            return connection.exec_driver_sql(sql).all()

    ((latest,),) = read("select coalesce(max(id), 0) from audit_records")
    assert attempts
    for call, attempt in attempts:
        assert attempt(), f"{call} was not refused"
        records = read(f'select id, "user", outcome from audit_records where id > {latest} order by id')
        # A token that is not accepted names nobody.
        users = (call.user.caller.name, *[None] * (call.user is grid.users["dave"]))
        assert records, f"{call} was not audited"
        assert all(user in users and outcome == "denied" for _, user, outcome in records), f"{call}: {records}"
        latest = records[-1].id
    for name, rows in everything_stored(grid).items():
        assert rows == before[name], name
    assert grid.made["alice"]["Session"].is_busy


def test_every_kind_of_service_is_tried(grid):
    def with_subclasses(kind):
        return {kind}.union(*map(with_subclasses, kind.__subclasses__()))

    kinds = {kind for kind in with_subclasses(GridService) if not kind.__module__.startswith("tests")}
    tried = {kind for call in wrong_calls(grid, "revoked") for kind in type(call.service).__mro__}
    assert {kind.__name__ for kind in kinds - tried} == NOT_MADE


@pytest.mark.parametrize("door", ["holder", "peer", "remote"])
def test_the_owner_is_let_in(grid, door):
    link = link_of(grid, door, grid.users["alice"])
    query = "<o:queryByServiceDataNames><o:name>interface</o:name></o:queryByServiceDataNames>"
    for service in grid.made["alice"].values():
        request = request_of(Call(None, service, "findServiceData", f"<o:queryExpression>{query}</o:queryExpression>"))
        assert link.call(service.handle, request).findall(".//{*}interface")


def request_of(call):
    return etree.fromstring(calls.envelope(call.body))[0][0]


@pytest.mark.parametrize("who", WRONG_USERS)
@pytest.mark.parametrize("server", ["holder", "peer"])
def test_soap_at_the_edge(grid, server, who):
    attempts = [(call, partial(by_soap, grid.http, getattr(grid, server), call)) for call in wrong_calls(grid, who)]
    assert_each_is_refused(grid, attempts)


@pytest.mark.parametrize("who", WRONG_USERS)
@pytest.mark.parametrize("door", ["holder", "peer", "remote"])
def test_calls_by_a_link(grid, door, who):
    def attempt(call):
        return is_refused(link_of(grid, door, call.user).call, call.service.handle, request_of(call))

    # A link speaks OGSI, and so cannot read the faults that WS-DAIR sends to another site.
    made = [call for call in wrong_calls(grid, who) if door != "remote" or call.service.path != addresses.WS_DAIR]
    assert_each_is_refused(grid, [(call, partial(attempt, call)) for call in made])


@pytest.mark.parametrize("who", WRONG_USERS)
@pytest.mark.parametrize("door", ["holder", "peer"])
def test_streams_by_a_link(grid, door, who):
    def attempts(call):
        link, handle = link_of(grid, door, call.user), call.service.handle
        yield partial(is_refused, lambda: list(link.rows(handle, "in", Cancellation())))
        for send in (link.put, link.upload):
            yield partial(is_refused, send, handle, "in", iter([b"n\n1\n"]), Cancellation())

    tried = one_call_for_each_private_service(grid, who)
    assert_each_is_refused(grid, [(call, attempt) for call in tried for attempt in attempts(call)])


@pytest.mark.parametrize("server", ["holder", "peer"])
def test_files(grid, server, tmp_path):
    """Bob may only read them."""
    factory = getattr(grid, server).own_url + addresses.factory("tree")
    for name in ("carol", "anonymous", "dave"):
        assert is_refused(partial(gds.Files, factory, token=grid.users[name].token))
    writes = {
        "writeFile": lambda files: files.put(io.BytesIO(), "b"),
        "writeFiles": lambda files: files.put(tmp_path, "b"),
        "moveFile": lambda files: files.mv("a", "b"),
        "copyFile": lambda files: files.cp("a", "b"),
        "removeFile": lambda files: files.rm("a"),
    }
    (making := gds.Document()).make_directory("b")
    known = {it.element for it in plugins.load_all("activities") if it.needs is TreeResource and it.writes}
    assert known == {*writes, "makeDirectory"}
    with (
        gds.Files(factory, token=(token := grid.users["bob"].token)) as files,
        gds.connect(factory, token=token) as raw,
    ):
        assert all(is_refused(write, files) for write in writes.values())
        assert is_refused(raw.perform, making)
        assert [(entry.path, b"".join(files.read(entry.path))) for entry in files.ls()] == [("a", b"secret")]


def by_http(http, method, url, call, **options):
    headers = calls.bearer(call.user.token) | {"Origin": url.partition("/console")[0].partition("/ogsa")[0]}
    return http.request(method, url, headers=headers, timeout=30, **options).status_code in (401, 403)


@pytest.mark.parametrize("who", WRONG_USERS)
@pytest.mark.parametrize("server", ["holder", "peer"])
def test_plain_stream_urls(grid, server, who):
    attempts = [
        (
            call,
            partial(
                by_http,
                grid.http,
                method,
                f"{address_at(getattr(grid, server), call.service)}/streams/in",
                call,
                data=body,
            ),
        )
        for call in one_call_for_each_private_service(grid, who)
        for method, body in (("GET", None), ("PUT", b"n\n1\n"))
    ]
    assert_each_is_refused(grid, attempts)


@pytest.mark.parametrize("who", WRONG_USERS)
@pytest.mark.parametrize("server", ["holder", "peer"])
def test_plain_addresses_of_rows(grid, server, who):
    site, user = getattr(grid, server).own_url, grid.users[{"another user": "carol", "revoked": "dave"}.get(who, who)]
    tables = {"data": "t", "all": "data.t"}
    readable = [query_url(site, name, "json", "select 1") for name in (*tables, "tree")]
    readable += [table_url(site, name, "csv", table) for name, table in tables.items()]
    for url in readable:
        assert grid.http.get(url, headers=calls.bearer(grid.users["bob"].token), timeout=30).ok
    tried = [Call(user, url, method) for url in readable for method in ("GET", "HEAD", "POST", "PUT", "DELETE")]
    tried += [Call(user, request_url(site, "data", "csv", "any"), method) for method in ("GET", "POST")]

    def attempt(call):
        reply = grid.http.request(call.operation, call.service, headers=calls.bearer(user.token), timeout=30)
        return reply.status_code in (401, 403)

    assert_each_is_refused(grid, [(call, partial(attempt, call)) for call in tried])


@pytest.mark.parametrize("server", ["holder", "peer"])
def test_shared_links(grid, server):
    """Only the address counts, whoever sends it. Dave's ended with him."""

    def get(link, user):
        address = link.address.replace(grid.holder.url, getattr(grid, server).own_url)
        return grid.http.get(address, headers=calls.bearer(grid.users[user].token), timeout=30)

    assert [get(grid.links["alice"], user).status_code for user in ("anonymous", "carol", "dave")] == [200] * 3
    call = Call(grid.users["dave"], "Dave's link", "GET")
    assert_each_is_refused(grid, [(call, lambda: get(grid.links["dave"], "alice").status_code == 403)])

    link = gds.share(grid.holder.factory, table="t", token=(token := grid.users["bob"].token))
    assert get(link, "anonymous").ok
    assert [listed.id for listed in gds.shared_links(grid.peer.own_url, token=token)] == [link.id]
    gds.revoke_link(grid.peer.own_url, link, token=token)
    assert get(link, "bob").status_code == 403


@pytest.mark.parametrize("who", WRONG_USERS)
@pytest.mark.parametrize("server", ["holder", "peer"])
def test_files_by_address_and_webdav(grid, server, who):
    """Bob may only read them."""

    def ask(call):
        headers = calls.bearer(call.user.token) | {"Destination": "/data/tree/moved"}
        return grid.http.request(call.operation, call.service, headers=headers, timeout=30)

    top, bob = f"{getattr(grid, server).own_url}/data/tree/", grid.users["bob"]
    user = grid.users[{"another user": "carol", "revoked": "dave"}.get(who, who)]
    before = ask(Call(bob, top, "PROPFIND"))
    methods = {method for route in (FileRoute, WebDavRoute, WebDavUploadRoute) for method in route.methods}
    tried = [Call(user, top + path, method) for method in methods for path in ("", "a", "new")]
    if who == "another user":
        tried += [Call(bob, f"{top}a", method) for method in methods - {"GET", "HEAD", "OPTIONS", "PROPFIND"}]
    assert_each_is_refused(grid, [(call, lambda call=call: ask(call).status_code in (401, 403)) for call in tried])
    assert (before.status_code, before.content) == (207, ask(Call(bob, top, "PROPFIND")).content)


@pytest.mark.parametrize("who", WRONG_USERS)
def test_the_console(grid, who):
    def attempts(call):
        page = grid.holder.url + addresses.CONSOLE + call.service.path
        yield partial(by_http, grid.http, "GET", page, call)
        yield partial(by_http, grid.http, "GET", page, call, params={"download": "csv"})
        for action in CONSOLE_ACTIONS:
            yield partial(
                by_http, grid.http, "POST", page, call, data={"action": action, "sql": "insert into t values (1)"}
            )

    tried = one_call_for_each_private_service(grid, who)
    assert_each_is_refused(grid, [(call, attempt) for call in tried for attempt in attempts(call)])


@pytest.mark.parametrize("who", WRONG_USERS)
@pytest.mark.parametrize("noun", ["replication", "subscription"])
def test_the_consoles_forms_for_new_jobs(grid, noun, who):
    page = f"{grid.holder.url}{addresses.CONSOLE}/jobs/new-{noun}"
    call = Call(grid.users[{"another user": "carol", "revoked": "dave"}.get(who, who)], page, "create")
    form = {"source": "data", "table": "t", "table:t": "on", "target": "data", "into": "v", "key": "n"}
    attempts = [partial(by_http, grid.http, "GET", page, call, params=form)]
    attempts += [
        partial(by_http, grid.http, "POST", page, call, data=form | {"action": it}) for it in ("edit", "create")
    ]
    assert_each_is_refused(grid, [(call, attempt) for attempt in attempts])


@pytest.mark.parametrize("door", ["holder", "peer"])
def test_a_link_cleans_up_only_what_is_its_callers(grid, door):
    attempts = [
        (call, partial(is_refused, link_of(grid, door, call.user).clean_up, call.service.handle))
        for call in one_call_for_each_private_service(grid, "another user")
        if isinstance(call.service, Instance)
    ]
    assert_each_is_refused(grid, attempts)


def test_a_link_cleans_up_after_a_user_who_is_revoked(start_site):
    site = start_site()
    container, token = site.site.container, site.token_for("erin")
    link, session = Link(container, container.access.by_token(token, "")), calls.create(site.factory, token=token)
    container.access.users.revoke("erin")
    link.clean_up(session)
    assert not container.find(container.path_of(site.factory)).instances
