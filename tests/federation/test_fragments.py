"""Global tables: fragments, replicas, load and fail-over."""

import re
import tomllib
from contextlib import ExitStack, contextmanager
from datetime import date
from decimal import Decimal

import pytest

import gds
from gds import errors
from gds.services.federation import global_schema
from gds.services.federation.fetching import attempt, replicas, row_counts
from gds.services.federation.settings import GlobalTable
from tests import calls
from tests.federation.explaining import explained, fetches, rows
from tests.manual import blocks
from tests.servers.process import gds_serve
from tests.servers.programs import eventually, free_port
from tests.servers.relays import stalling_relay

pytestmark = pytest.mark.slow

HALVES = {"north": "latitude >= 0", "south": "Latitude < 0"}
NORTH, SOUTH = {"sightings.north": "seen"}, {"sightings.south": "seen"}
SEEN = """create table seen (id integer, latitude integer, bird text);
          insert into seen values (1, 60, 'auk'), (2, 0, 'ibis'), (3, -40, 'kea'), (4, null, 'dodo');
          create table wanted (latitude integer); insert into wanted values (60); create table secret (pay integer)"""
EVERY = "select id from world.sightings order by id"
MANY = 600_000
TOTALS = "select count(*), count(distinct id), mode(bird) from world.sightings"


@pytest.fixture(scope="module")
def seen(make_sqlite):
    return f"sqlite:///{make_sqlite(SEEN)}"


@pytest.fixture(scope="module")
def many(make_sqlite):
    script = f"""create table seen (id integer, latitude integer, bird text);
                 with recursive n(i) as (select 1 union all select i + 1 from n where i < {MANY})
                 insert into seen select i, 1, printf('%060d', 7) from n"""
    return f"sqlite:///{make_sqlite(script)}"


class World:
    """A registry, the sites that hold its fragments, and a federation of them."""

    def __init__(self, start_site, fragments=HALVES, **hub):
        self.start, self.sites = start_site, []
        self.hub = start_site(tables={"sightings": {"fragments": fragments}}, **hub)
        self.remote = {"url": self.hub.url, "registry": True}

    def holder(self, url, holds, **options):
        site = self.start(resources={"data": {"url": url, "holds": holds}}, remotes={"hub": self.remote}, **options)
        return self.joined(site)

    def joined(self, site):
        self.sites.append(site.factory.partition("/ogsa/")[0])
        eventually(lambda: site.factory in [it.get("factory") for it in self.catalogue()])
        return site

    def catalogue(self):
        return calls.service_data(self.hub.registry, "replicaCatalogue")[0]

    def federation(self, **others):
        remotes = {f"site{number}": {"url": url} for number, url in enumerate([self.hub.url, *self.sites])}
        return self.start(resources={"all": {"federates": {"world": self.hub.registry, **others}}}, remotes=remotes)


@pytest.fixture
def world(start_site):
    return World(start_site)


@pytest.fixture
def north(start_site):
    return World(start_site, {"north": "latitude >= 0"})


@contextmanager
def busy(site, requests=8):
    """So many requests wait for their streams to be read."""
    endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n"
    with ExitStack() as sessions:
        for _ in range(requests):
            calls.perform(
                sessions.enter_context(gds.connect(site.factory)).handle, calls.query(endless), calls.stream()
            )
        yield


@contextmanager
def behind_a_relay(world, url, holds):
    """A holder, all of whose callers come through a relay."""
    port = free_port()
    with stalling_relay(port, float("inf")) as relay:
        server = {"port": port, "public_url": f"http://127.0.0.1:{relay.port}"}
        resources = {"data": {"url": url, "holds": holds, "readers": ["anyone"]}}
        remotes = {"hub": world.remote | {"users": []}}
        relay.factory = world.joined(world.start(resources=resources, server=server, remotes=remotes)).factory
        yield relay


def test_a_table_is_the_union_of_fragments_in_three_databases(start_site, seen, postgres, mariadb):
    world = World(start_site, {"a": "bird = 'auk'", "b": "bird = 'Auk' or bird > 'j'", "c": "bird = 'ibis'"})
    script = "create table seen (bird varchar(9), id int, latitude bigint); insert into seen values {}"
    world.holder(seen, {"sightings.c": "seen"})
    theirs = mariadb.create_database(script.format("('auk', 1, 60), ('Auk', 5, 61), ('auk ', 6, 62)"))
    world.holder(mariadb.url(theirs), {"sightings.a": "seen"})
    ours = postgres.create_database(script.format("('Auk', 5, 61), ('kea', 3, -40); grant select on seen to reader"))
    world.holder(postgres.url(ours), {"sightings.b": "public.seen"})
    site = world.federation()
    assert rows(site, "select id, bird from world.sightings order by 1") == [
        (1, "auk"),
        (2, "ibis"),
        (3, "kea"),
        (5, "Auk"),
    ]
    assert rows(site, "select count(*) from world.sightings") == [(4,)]
    with gds.connect(site.factory) as session:
        assert [(it.schema, it.name, len(it.columns)) for it in session.schema()] == [("world", "sightings", 3)]


def test_fragments_in_three_databases_give_a_column_one_type(start_site, make_sqlite, postgres, mariadb):
    world = World(start_site, dict.fromkeys("abc", ""))
    script = """create table seen (id int, day date, price decimal(9, 2), ringed boolean, eggs int);
                insert into seen values ({0}, '2024-01-0{0}', {0}.5, true, {1});"""
    ours = postgres.create_database(script.format(1, 4) + "grant select on seen to reader")
    world.holder(postgres.url(ours), {"sightings.a": "seen"})
    world.holder(mariadb.url(mariadb.create_database(script.format(2, 5))), {"sightings.b": "seen"})
    loose = make_sqlite(script.format(3, 6) + "insert into seen (id, eggs) values (4, 'many')")
    world.holder(f"sqlite:///{loose}", {"sightings.c": "seen"})
    with gds.connect(world.federation().factory) as session:
        table = session.query("select id, day, price, ringed from world.sightings where ringed order by 1").table()
        assert table.to_pylist() == [
            {"id": it, "day": date(2024, 1, it), "price": Decimal(f"{it}.5"), "ringed": 1} for it in (1, 2, 3)
        ]
        mixed = "select eggs from world.sightings order by id"
        assert list(session.query(mixed)) == [(4,), (5,), (6,), ("many",)]
        assert b"<columnValue>4</columnValue>" in b"".join(session.export(mixed, format="webrowset"))


def test_an_enum_keeps_its_order_across_fragments_and_is_not_cut_by_its_text(start_site, seen, mariadb):
    world = World(start_site, {"low": "bird = 'kea'", "high": "bird = 'auk'"})
    script = """create table seen (id int, latitude int, bird enum('kea', 'ibis', 'auk'));
                insert into seen values (3, -40, 'kea')"""
    world.holder(url := mariadb.url(mariadb.create_database(script)), {"sightings.low": "seen"})
    world.holder(seen, {"sightings.high": "seen"})
    assert rows(world.federation(), "select bird from world.sightings where bird > 'ibis'") == [("auk",)]
    world = World(start_site, {"low": "bird < 'ibis'"})
    world.holder(url, {"sightings.low": "seen"})
    with pytest.raises(errors.SourceFailed, match="with IN"):
        rows(world.federation(), EVERY)


def test_one_table_can_hold_two_fragments_unless_they_overlap(start_site, world, seen):
    world.holder(seen, NORTH | SOUTH)
    assert rows(world.federation(), EVERY) == [(1,), (2,), (3,)]
    world = World(start_site, {"north": "latitude >= 0", "south": ""})
    world.holder(seen, NORTH | SOUTH)
    with pytest.raises(errors.SourceFailed, match=r"'south'.*also holds the fragment 'north'"):
        rows(world.federation(), EVERY)


def test_one_table_can_hold_two_fragments_that_meet_at_a_float(world, make_sqlite):
    script = "create table seen (id int, latitude double); insert into seen values (1, 0), (2, -1e-30), (3, 1e-30)"
    world.holder(f"sqlite:///{make_sqlite(script)}", NORTH | SOUTH)
    assert rows(world.federation(), EVERY) == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    "conditions",
    [
        ("n < 0.5", "N >= 0.5", "n is null"),
        ("day < date '2020-01-01'", "day >= '2020-01-01'"),
        ("seen < '2020-01-01 12:00'", "seen >= '2020-01-01 12:00'"),
        ("bird in ('auk', 'kea')", "bird not in ('auk', 'kea') and n < 0", "bird = 'ibis' and n >= 0"),
    ],
)
def test_conditions_that_exclude_each_other_are_taken(conditions):
    fragments = dict(zip("abc", conditions, strict=False))
    global_schema.check_tables({"t": GlobalTable(fragments=fragments)})
    with pytest.raises(errors.BadSetting, match="both 'a' and 'again'"):
        global_schema.check_tables({"t": GlobalTable(fragments=fragments | {"again": conditions[0]})})


def test_the_site_of_a_fragment_that_is_ruled_out_is_never_contacted(world, seen, monkeypatch):
    monkeypatch.setattr(row_counts, "COUNT_SECONDS", 30)
    oslo = world.holder(seen, NORTH)
    with behind_a_relay(world, seen, SOUTH) as south:
        site = world.federation(oslo=oslo.factory)
        for rest in ("where latitude > 10", "join oslo.wanted w on w.latitude = s.latitude"):
            sql = f"select id from world.sightings s {rest}"
            assert rows(site, sql) == [(1,)]
            steps = [(it["fragment"], it["state"]) for it in explained(site, sql) if it["fragment"]]
            assert sorted(steps) == [("north", "completed"), ("south", "skipped")]
        assert rows(site, "select id from world.sightings where latitude is null") == []
        assert south.replied == 0
        assert rows(site, EVERY) == [(1,), (2,), (3,)] and south.replied


def test_a_limit_is_met_from_rows_of_the_fragment(start_site, seen):
    world = World(start_site, {"south": "latitude < 0"})
    world.holder(seen, SOUTH)
    assert rows(world.federation(), "select bird from world.sightings limit 1") == [("kea",)]


def test_a_fragment_that_nobody_holds_fails_by_name(world, seen):
    oslo, lima = world.holder(seen, NORTH), world.holder(seen, SOUTH)
    site = world.federation()
    lima.stop()
    with pytest.raises(errors.SourceFailed, match=r"No site .* holds the fragment 'south' of world.sightings"):
        rows(site, EVERY)
    assert rows(site, "select id from world.sightings where latitude = 0") == [(2,)]
    oslo.stop()
    with pytest.raises(errors.SourceFailed, match=r"'north'.*'south'"):
        rows(site, EVERY)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("seen (id integer, latitude integer)", "has nothing where the global table has bird TEXT"),
        ("seen (id text, latitude integer, bird text)", "has id TEXT where the global table has id INTEGER"),
        ("unseen (id integer)", "is not there"),
    ],
)
def test_a_replica_that_does_not_match_is_passed_over_or_named(world, seen, make_sqlite, table, cause):
    odd = world.holder(f"sqlite:///{make_sqlite(f'create table {table}')}", SOUTH)
    world.holder(seen, NORTH)
    with pytest.raises(errors.SourceFailed, match=f"fragment 'south'.*'seen' of {odd.factory}.*{cause}"):
        rows(world.federation(), EVERY)
    world.holder(seen, SOUTH)
    assert len(rows(world.federation(), EVERY)) == 3


def test_a_condition_on_a_missing_column_fails_by_name(start_site, seen):
    world = World(start_site, {"north": "", "south": "lat < 0"})
    world.holder(seen, NORTH | SOUTH)
    with pytest.raises(errors.SourceFailed, match=r"'south'.*column 'lat'"):
        rows(world.federation(), EVERY)


def test_the_least_loaded_replica_that_the_caller_may_use_is_read(north, seen, monkeypatch):
    monkeypatch.setattr(replicas, "LOAD_SECONDS", 30)
    first, second = (north.holder(seen, NORTH, running_requests=2) for _ in range(2))
    site = north.federation()
    north.holder(seen, NORTH)
    for loaded, idle in ((first, second), (second, first)):
        with busy(loaded, 3):
            (load,) = calls.service_data(loaded.factory, "load")
            assert int(load.get("running")) + int(load.get("queued")) == 3
            assert calls.our_schemas().validate(load)
            assert fetches(site, EVERY, "source") == [(idle.factory,)]


def test_a_replica_that_does_not_tell_its_load_goes_last(north, seen):
    steady = north.holder(seen, NORTH)
    with behind_a_relay(north, seen, NORTH) as silent, busy(steady, 1):
        silent.most = 0
        assert fetches(north.federation(), EVERY, "source") == [(steady.factory,)]


def test_a_replica_that_is_killed_in_mid_fetch_loses_and_doubles_no_row(north, many, tmp_path, monkeypatch):
    monkeypatch.setattr(replicas, "LOAD_SECONDS", 30)
    (config := tmp_path / "site.toml").write_text(
        f'resources.data = {{ url = "{many}", holds = {{ "sightings.north" = "seen" }} }}\n'
        f'remotes.hub = {{ url = "{north.hub.url}", registry = true }}'
    )
    spare, write = north.holder(many, NORTH), attempt.FetchAttempt.write
    with gds_serve(config, "--port", 0) as doomed, busy(spare):
        north.joined(doomed)
        monkeypatch.setattr(attempt.FetchAttempt, "write", lambda *given: (write(*given), doomed.process.kill()))
        steps = explained(north.federation(), "select distinct id, bird from world.sightings")
        assert [(it["source"], it["state"]) for it in steps[:2]] == [
            (doomed.factory, "failed"),
            (spare.factory, "completed"),
        ]
        assert 0 < steps[0]["rows"] < steps[1]["rows"] == steps[2]["rows"] == MANY


def test_a_replica_that_falls_silent_in_mid_fetch_is_overtaken(north, many, monkeypatch):
    monkeypatch.setattr(replicas, "LOAD_SECONDS", 30)
    monkeypatch.setattr(replicas, "SILENT_SECONDS", 1)
    spare = north.holder(many, NORTH)
    with behind_a_relay(north, many, NORTH) as stalling, busy(spare):
        stalling.most = 5_000_000
        assert rows(north.federation(), TOTALS) == [(MANY, MANY, f"{7:060d}")]
        assert stalling.replied >= stalling.most


def test_when_all_replicas_fail_each_is_named_with_its_cause(north, seen):
    limited = north.holder(seen, NORTH, query_rows=1)
    site = north.federation()
    unlisted = north.holder(seen, NORTH)
    with pytest.raises(errors.SourceFailed, match=r"fragment 'north' of world.sightings") as raised:
        rows(site, EVERY)
    assert re.search(f"{limited.factory} failed.*limits.query_rows", raised.value.message)
    assert f"may not use the source {unlisted.factory}" in raised.value.message


def test_a_private_holder_shows_only_the_held_table_and_only_to_its_readers(start_site, seen):
    world = World(start_site, server={"registrars": ["oslo"], "owners": ["olga"]})
    tokens = {name: world.hub.token_for(name) for name in ("oslo", "olga", "alice", "bob")}
    holder = start_site(
        resources={"data": {"url": seen, "holds": NORTH, "readers": ["alice"]}},
        remotes={"hub": world.remote | {"token": tokens["oslo"]}},
    )

    def shown(user, name):
        query = f"<o:queryByServiceDataNames><o:name>{name}</o:name></o:queryByServiceDataNames>"
        request = f"<o:findServiceData><o:queryExpression>{query}</o:queryExpression></o:findServiceData>"
        return calls.call(world.hub.registry, request, tokens.get(user))[0][0]

    (replica,) = eventually(lambda: list(shown("alice", "replicaCatalogue")[0]))
    assert (replica.get("of"), replica.get("factory")) == ("sightings.north", holder.factory)
    assert [len(shown(it, "replicaCatalogue")[0]) for it in ("bob", None)] == [0, 0]
    (entry,) = (it for it in shown("olga", "entry") if it[1][0].text == holder.factory)
    assert [it.get("name") for it in entry.iter("{*}table")] == ["seen"]
    for node in (shown("alice", "replicaCatalogue")[0], shown("bob", "globalSchema")[0], entry[2][0]):
        calls.our_schemas().assertValid(node)


@pytest.mark.parametrize(
    ("fragments", "holds", "message"),
    [
        ({}, {}, "tables.t.fragments: .*at least one"),
        ({"a.b": ""}, {}, "'a.b' .*dot"),
        ({"a": "abs(n) < 1"}, {}, "tables.t.fragments.a: .*cannot hold"),
        ({"a": "n <"}, {}, "tables.t.fragments.a: "),
        ({"a": "n >= 0", "b": "n < -1", "c": "N between -1 and 0"}, {}, "both 'a' and 'c'"),
        ({"a": "n < 1", "b": "n > 0"}, {}, "both 'a' and 'b'"),
        ({"a": "n < 0", "b": "bird = 'kea'"}, {}, "both 'a' and 'b'"),
        ({"a": "n < 0 or n is null", "b": "n is null"}, {}, "both 'a' and 'b'"),
        ({"a": "day <= date '2020-01-01'", "b": "day >= '2020-01-01'"}, {}, "both 'a' and 'b'"),
        ({"a": ""}, {"t": "seen"}, "resources.data.holds: 't' names no fragment"),
    ],
)
def test_a_wrong_declaration_stops_the_start(start_site, seen, fragments, holds, message):
    with pytest.raises(errors.BadSetting, match=message):
        start_site(resources={"data": {"url": seen, "holds": holds}}, tables={"t": {"fragments": fragments}})


def test_the_manuals_settings_make_a_global_table(start_site, make_sqlite, tmp_path):
    declared, held, federated = blocks("docs/running/fragments.md", "toml", "Setting it up")
    hub = start_site(**tomllib.loads(declared))
    make_sqlite(SEEN).rename(tmp_path / "oslo.db")
    oslo = start_site(folder=tmp_path, **tomllib.loads(held.replace("http://127.0.0.1:8081", hub.url)))
    eventually(lambda: len(calls.service_data(hub.registry, "replicaCatalogue")[0]))
    remotes = {"hub": {"url": hub.url}, "oslo": {"url": oslo.url}}
    site = start_site(remotes=remotes, **tomllib.loads(federated.replace("http://127.0.0.1:8081", hub.url)))
    assert rows(site, "select bird from world.sightings where latitude > 0") == [("auk",)]
