"""Scenarios 2, 3a, 3b and 3c of Grid Data Distribution, through stubs that zeep makes from the served WSDL."""

from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
import requests
import zeep
from lxml import etree

from tests import calls
from tests.distribution.deliveries import sql, writable
from tests.servers.mail import mail_server
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

SEARCH = f'<queryRegistry xmlns="{calls.GDS}"><table>{{}}</table></queryRegistry>'
QUERY = "select id, name from frogs where len < 100 order by id"
# Robin is added before 3 PM, and Fozzie after it.
AT_THREE = [("1", "Kermit & <friends>"), ("3", "Robin")]


class User:
    def __init__(self, site, name, stack):
        self.site, self._http = site, stack.enter_context(requests.Session())
        self._http.headers.update(calls.bearer(site.token_for(name)))
        self._stubs = {}

    def stub(self, handle):
        if handle not in self._stubs:
            self._stubs[handle] = zeep.Client(f"{handle}?wsdl", transport=zeep.Transport(session=self._http)).service
        return self._stubs[handle]

    def look_up(self, table):
        """The handle of the factory that has the table, and that of its GDDProducer and GDDConsumer."""
        entries = self.stub(self.site.registry).findServiceData({"_value_1": etree.fromstring(SEARCH.format(table))})
        factory = entries.findtext(".//{*}memberServiceLocator/{*}handle")
        return factory, self._service_data(factory, "distribution").text

    def job(self, handle):
        return {etree.QName(it).localname: it.text for it in self._service_data(handle, "job")}

    def _service_data(self, handle, name):
        query = f'<queryByServiceDataNames xmlns="{calls.OGSI}"><name>{name}</name></queryByServiceDataNames>'
        return self.stub(handle).findServiceData({"_value_1": etree.fromstring(query)})[0]


class Day:
    """Tomorrow, on the clock of both sites."""

    def __init__(self, clock):
        self._clock, self._start = clock, datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)

    def at(self, hour):
        return {"at": self._time(hour).isoformat()}

    def reach(self, hour):
        self._clock.ahead += self._time(hour).timestamp() - self._clock()

    def pass_until(self, hour, user, service):
        """An hour before it, the scheduler has shown that it is awake: it has run a job that is due then."""
        witness = user.stub(service).createSubscription(query="select 1", schedule=self.at(hour - 1))
        self.reach(hour - 1)
        eventually(lambda: user.job(witness.id)["runs"] == "1")

    def _time(self, hour):
        return self._start + timedelta(days=1, hours=hour)


@pytest.fixture
def day(clock):
    return Day(clock)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def g1(start_site, make_sqlite, clock, stack, day):
    """Starts the first site, where the analyst subscribes for 3 PM. The consumer has no right to read its database."""

    def start(**remotes):
        frogs = make_sqlite(
            """create table frogs (id integer primary key, name text, len integer);
               insert into frogs values (1, 'Kermit & <friends>', 60), (2, 'Goliath', 320)"""
        )
        resources = {"frogs": {"url": f"sqlite:///{frogs}", "readers": ["analyst"]}}
        site = start_site(resources=resources, remotes=remotes, clock=clock)
        analyst, consumer = User(site, "analyst", stack), User(site, "consumer", stack)
        _, service = analyst.look_up("frogs")
        terms = {"name": "QueryPublication", "query": QUERY, "schedule": day.at(15), "consumer": ["consumer"]}
        subscription = analyst.stub(service).createSubscription(**terms).id

        def publish():
            day.pass_until(15, analyst, service)
            assert analyst.job(subscription)["runsAsked"] == "0"
            sql(frogs, "insert into frogs values (3, 'Robin', 20)")
            day.reach(15)
            eventually(lambda: analyst.job(subscription)["runs"] == "1")
            sql(frogs, "insert into frogs values (4, 'Fozzie', 30)")

        return analyst, consumer, service, subscription, publish

    return start


def rows_in(web_row_set):
    root = etree.fromstring(web_row_set)
    assert root.tag == "{http://java.sun.com/xml/ns/jdbc}webRowSet"
    return [tuple(value.text for value in row) for row in root.iterfind(".//{*}currentRow")]


def await_completion(user, propagation):
    eventually(lambda: user.job(propagation)["status"] in ("COMPLETED", "FAILED"), 60)
    assert user.job(propagation)["status"] == "COMPLETED"


def test_2_the_result_of_3_pm_is_mailed_to_a_third_party_at_9_pm(g1, day, stack):
    mailbox = stack.enter_context(mail_server())
    analyst, _, service, subscription, publish = g1(mail=mailbox.remote | {"encrypt": False, "users": ["analyst"]})
    terms = {"recipient": "mailto:alice@partner.test", "protocol": "SMTP", "format": "WebRowSet"}
    propagation = analyst.stub(service).createPropagation(subscription=subscription, schedule=day.at(21), **terms).id
    publish()
    day.pass_until(21, analyst, service)
    assert (analyst.job(propagation)["runsAsked"], mailbox.envelopes) == ("0", [])
    day.reach(21)
    await_completion(analyst, propagation)
    (message,) = mailbox.messages()
    assert (message["To"], message["Subject"]) == ("alice@partner.test", "Delivery 1 of QueryPublication")
    assert [rows_in(it.get_content()) for it in message.iter_attachments()] == [AT_THREE]


def test_3a_a_third_party_pulls_the_result(g1):
    analyst, consumer, service, subscription, publish = g1()
    consumption = (stub := consumer.stub(service)).createConsumption(subscription=subscription, format="WebRowSet").id
    assert stub.getData(consumption).delivery is None
    publish()
    with pytest.raises(zeep.exceptions.Fault, match="may not"):
        analyst.stub(service).getData(consumption)
    reply = stub.getData(consumption)
    assert (rows_in(reply.data), reply.more) == (AT_THREE, None)
    assert stub.getData(consumption, after=reply.delivery.number).delivery is None


def test_3b_a_third_party_has_the_result_sent_by_ftp_at_11_pm(g1, day, new_store):
    store = new_store("ftp")
    analyst, consumer, service, subscription, publish = g1(ftp=store.remote | {"users": ["consumer"]})
    publish()
    terms = {"recipient": store.url("frogs.xml"), "protocol": "FTP", "format": "WebRowSet", "schedule": day.at(23)}
    with pytest.raises(zeep.exceptions.Fault, match="remotes that you may use"):
        analyst.stub(service).createPropagation(subscription=subscription, **terms)
    propagation = consumer.stub(service).createPropagation(subscription=subscription, **terms).id
    day.pass_until(23, analyst, service)
    assert (consumer.job(propagation)["runsAsked"], store.names()) == ("0", [])
    day.reach(23)
    await_completion(consumer, propagation)
    assert {name: rows_in(content) for name, content in store.files().items()} == {"frogs.xml": AT_THREE}


@pytest.mark.parametrize("recipient", ["factory", "consumption"])
def test_3c_the_result_is_pushed_to_a_second_site_at_11_pm_where_a_consumer_subscribes(
    g1, day, start_site, make_sqlite, clock, stack, recipient
):
    database = make_sqlite("create table ponds (name text)")
    rights = {"readers": ["c"], "writers": ["g1" if recipient == "factory" else "keeper"]}
    g2 = start_site(resources={"ponds": writable(database) | rights}, clock=clock)
    c = User(g2, "c", stack)
    factory, service_at_g2 = c.look_up("ponds")
    terms = {"recipient": factory, "table": "small_frogs"}
    if recipient == "consumption":
        keeper = User(g2, "keeper", stack).stub(service_at_g2)
        terms = {"recipient": keeper.createConsumption(table="small_frogs", sender=["g1"]).id}
    remote = {"url": f"{g2.url}/", "write": True, "token": g2.token_for("g1"), "users": ["analyst"]}
    analyst, _, service, subscription, publish = g1(g2=remote)
    terms |= {"subscription": subscription, "schedule": day.at(23), "format": "WebRowSet"}
    propagation = analyst.stub(service).createPropagation(**terms).id
    publish()
    day.pass_until(23, analyst, service)
    assert sql(database, "select name from sqlite_master") == [("ponds",)]
    day.reach(23)
    await_completion(analyst, propagation)
    assert sql(database, "select * from small_frogs") == [(1, "Kermit & <friends>"), (3, "Robin")]

    at_g2 = c.stub(service_at_g2)
    own = at_g2.createSubscription(name="QueryPublication", query="select * from small_frogs order by id").id
    consumption = at_g2.createConsumption(subscription=own, format="WebRowSet").id
    at_g2.publishData(own)
    assert rows_in(eventually(lambda: at_g2.getData(consumption).data)) == AT_THREE
