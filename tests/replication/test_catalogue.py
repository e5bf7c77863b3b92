"""Copies in the replica catalogue, and in federated queries."""

import tomllib
from dataclasses import dataclass

import pytest

import gds
from gds import errors
from gds.soap import lifetime
from tests import calls
from tests.federation.explaining import fetches, rows
from tests.manual import blocks
from tests.replication.following import FROGS, catalogue, refreshed
from tests.servers.programs import eventually, free_port

pytestmark = pytest.mark.slow

ALL = "pond.all"
TABLES = {"pond": {"fragments": {"all": ""}}}
IDS = "select id from world.pond order by id"


@dataclass
class World:
    hub: object
    source: object
    original: object
    mirror: object
    job: object
    federation: object


@pytest.fixture
def world(make_database, start_site, replicate, clock):
    """A registry, a site that holds a fragment, and a site with two databases that take copies of it."""
    hub, original = start_site(tables=TABLES, clock=clock), make_database("sqlite", FROGS)
    remotes = {"hub": {"url": hub.url, "registry": True}}
    source = start_site(resources={"data": original.settings | {"holds": {ALL: "frogs"}}}, remotes=remotes, clock=clock)
    remotes |= {"source": {"url": source.url}}
    takes = {it: make_database("sqlite", "").settings | {"replicators": {ALL: ["anyone"]}} for it in ("old", "new")}
    mirror = start_site(resources=takes, remotes=remotes, clock=clock)

    def job(target, origin=source.factory):
        rules = {"source": origin, "target": mirror.factory_of(target), "table": {"name": "frogs"}}
        (made := replicate(mirror, **rules, mode="update")).wait()
        eventually(lambda: (ALL, rules["target"]) in catalogue(hub, "of", "factory"))
        return made

    def federation(**settings):
        remotes = {f"site{number}": {"url": it.url} for number, it in enumerate([hub, source, mirror])}
        resources = {"all": {"federates": {"world": hub.registry}, **settings}}
        return start_site(resources=resources, remotes=remotes, clock=clock)

    return World(hub, source, original, mirror, job, federation)


def test_a_query_reads_the_original_and_when_that_is_down_the_youngest_copy(world, clock):
    world.job("old")
    clock.ahead = 20
    world.original.direct("delete from frogs where id = 1")
    world.job("new")
    world.original.direct("delete from frogs where id = 2")
    site = world.federation()
    assert (rows(site, IDS), fetches(site, IDS, "source", "age")) == ([(3,)], [(world.source.factory, None)])
    world.source.stop()
    clock.ahead = 30
    assert rows(site, IDS) == [(2,), (3,)]
    ((source, age),) = fetches(site, IDS, "source", "age")
    assert source == world.mirror.factory_of("new") and age >= 10
    with pytest.raises(errors.SourceFailed, match=r"is a copy that is \d+ s old.*replica_seconds is 5"):
        rows(world.federation(replica_seconds=5), IDS)


def test_a_refresh_that_finds_no_change_makes_a_copy_younger_but_a_copy_of_it_is_no_younger(world, clock):
    def times():
        listed = catalogue(world.mirror, "factory", "asOf")
        return {factory.rpartition("/")[2]: lifetime.parse_time(time) for factory, time in listed}

    job = world.job("old")
    clock.ahead = 20
    began = clock()
    refreshed(job)
    eventually(lambda: times().get("old", 0) >= began - 0.001)
    world.job("new", world.mirror.factory_of("old"))
    eventually(lambda: times().get("new") == times()["old"])


@pytest.fixture
def guarded(make_database, start_site):
    """Alice and Mallory may write to the target, and only Alice's copies may stand for the fragment."""
    users = {"readers": ["bob"], "writers": ["alice", "mallory"]}
    source = make_database("sqlite", FROGS).settings | {"holds": {ALL: "frogs"}, "readers": ["anyone"], "writers": []}
    target = make_database("sqlite", "").settings | users | {"replicators": {ALL: ["alice"]}}
    site = start_site(resources={"source": source, "target": target}, tables=TABLES, registration_seconds=0.6)
    return site, {it: site.token_for(it) for it in ("alice", "bob", "mallory", "eve")}


def copies_seen(site, token):
    query = "<queryByServiceDataNames><name>replicaCatalogue</name></queryByServiceDataNames>"
    request = f'<findServiceData xmlns="{calls.OGSI}"><queryExpression>{query}</queryExpression></findServiceData>'
    listed = calls.call(site.registry, request, token).iterfind(".//{*}replica[@copyOf]")
    return {it.get("heldIn"): it.get("of") for it in listed}


def test_only_the_copies_of_named_writers_stand_for_a_fragment_and_only_readers_see_them(guarded, replicate):
    site, tokens = guarded
    ends = {"source": site.factory_of("source"), "target": site.factory_of("target")}
    for user in ("alice", "mallory"):
        replicate(site, tokens[user], **ends, table={"name": "frogs", "as": user}).wait()
    eventually(lambda: copies_seen(site, tokens["bob"]) == {"alice": ALL, "mallory": None})
    assert copies_seen(site, tokens["eve"]) == copies_seen(site, None) == {}
    with pytest.raises(errors.NotPermitted, match="may not stand for the fragment"):
        replicate(site, tokens["mallory"], **ends, table={"name": "frogs", "fragment": ALL})
    with pytest.raises(errors.NotPermitted):
        replicate(site, tokens["bob"], **ends, table={"name": "frogs"})
    site.site.container.access.users.revoke("alice")
    eventually(lambda: copies_seen(site, tokens["bob"]) == {"alice": None, "mallory": None})


def test_the_manuals_settings_let_a_copy_of_any_table_be_a_fragment(start_site, make_sqlite, replicate, tmp_path):
    port, manual = free_port(), blocks("docs/running/fragments.md", "toml")[-1]
    resources = tomllib.loads(manual.replace("8080", str(port)))["resources"]
    resources["private"] = {"url": f"sqlite:///{make_sqlite(FROGS)}", "readers": ["alice"]}
    make_sqlite("pragma user_version = 1").rename(tmp_path / "mirror.db")
    tables = {"sightings": {"fragments": {"north": "id > 1"}}}
    site = start_site(resources=resources, tables=tables, folder=tmp_path, server={"port": port})
    ends = {"source": site.factory_of("private"), "target": site.factory}
    replicate(site, site.token_for("alice"), **ends, table={"name": "frogs", "fragment": "sightings.north"}).wait()
    eventually(lambda: catalogue(site, "of") == [("sightings.north",)])
    with gds.connect(site.factory_of("everything")) as session:
        assert list(session.query("select id from world.sightings order by id").rows()) == [(2,), (3,)]


def test_a_reader_cannot_list_a_copy(guarded):
    site, tokens = guarded
    copies = '<creationParameters><copies job="j" copyOf="c"/></creationParameters>'
    with pytest.raises(calls.Fault, match="may not write"):
        calls.create(site.factory_of("target"), copies, tokens["bob"])
