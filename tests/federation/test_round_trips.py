"""What a federation's fetches cost on the network, and that a shortcut loses no row."""

import pytest

import gds
from gds.errors import SourceFailed
from gds.services.federation.sources import data_service
from gds.services.session import raw_response
from tests import calls
from tests.audit import records
from tests.federation.serving import FROGS, lines
from tests.servers.programs import eventually, free_port
from tests.servers.relays import cutting_relay, round_trip_relay

MANY = """create view many as with recursive n(i) as (select 1 union all select i + 1 from n where i < 300000)
          select i, 'row ' || i || char(10) as label from n;
          create view failing as select i, label, abs(-9223372036854775807 - (i = 300000)) as n from many;"""


@pytest.fixture(scope="module")
def far(start_module_site, make_sqlite):
    return start_module_site(f"sqlite:///{make_sqlite(FROGS + MANY)}")


@pytest.fixture
def through(far, federate):
    """A session of a federation that reaches `far` at that port."""
    return lambda port: gds.connect(federate({"zoo": far.factory.replace(far.url, f"http://127.0.0.1:{port}")}).factory)


def port_of(site):
    return int(site.url.rpartition(":")[2])


@pytest.mark.parametrize("knows_raw_results", [True, False])
def test_a_fetch_takes_one_round_trip_on_a_kept_connection(far, through, monkeypatch, knows_raw_results):
    monkeypatch.setattr(data_service, "_SCHEMA_SECONDS", 600)
    if not knows_raw_results:
        monkeypatch.setattr(raw_response, "is_wanted", lambda *_: False)
    with round_trip_relay(port_of(far)) as relay, through(relay.port) as session:
        assert lines(session, "select name from zoo.frog") == ["Ann", "Bo", "Cy"]
        # The schema, a session, and the query.
        assert relay.turns == ["connect", "call", "call", "call"]
        relay.turns.clear()
        assert lines(session, "select name from zoo.pond") == ["mill"]
        assert session.query("select * from zoo.many").table().num_rows == 300_000
        assert relay.turns == ["call", "call"]


def test_a_query_that_fails_late_gives_its_fault_and_is_not_run_again(far, through):
    with through(port_of(far)) as session:
        lines(session, "select name from zoo.pond")
        before = len(records.of(far))
        with pytest.raises(SourceFailed, match="overflow"):
            session.query("select * from zoo.failing").table()
        assert len(records.of(far)) == before + 1


@pytest.mark.parametrize("table", ["zoo.frog", "world.frogs"])
def test_a_sources_limit_is_passed_on_and_no_more_rows_are_asked_for(start_site, federate, make_sqlite, table):
    resource = {"url": f"sqlite:///{make_sqlite(FROGS)}", "holds": {"frogs.all": "frog"}}
    far = start_site(resources={"data": resource}, tables={"frogs": {"fragments": {"all": ""}}}, query_rows=1)
    eventually(lambda: len(calls.service_data(far.registry, "replicaCatalogue")[0]))
    with gds.connect(federate({"zoo": far.factory, "world": far.registry}).factory) as session:
        with pytest.raises(SourceFailed, match="query_rows"):
            lines(session, f"select name, count(*) + 1 from {table} group by name")
        assert len(records.of(far)) == 1


@pytest.mark.parametrize("ending", [b"", b"0\r\n\r\n"])
def test_a_reply_that_is_cut_fails_the_query(far, through, ending):
    with cutting_relay(port := free_port(), port_of(far), ending), through(port) as session:
        assert lines(session, "select name from zoo.pond") == ["mill"]
        with pytest.raises(SourceFailed):
            session.query("select * from zoo.many").table()
