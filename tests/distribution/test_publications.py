"""Explicit publications, and what becomes of their subscriptions."""

import pytest

from gds.client.job import Job
from gds.errors import BadInput, BadMessage, JobStopped, NotPermitted, QueueFull, RequestIdTaken, ServiceHasTerminated
from gds.services.distribution.jobs import publication as publication_job
from tests.distribution.deliveries import sql, writable
from tests.distribution.producing import FROGS, Producer, backlog, failure, run
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

USERS = ("ann", "bo", "cy")


@pytest.fixture
def start(start_site, make_sqlite, tmp_path):
    resources, tokens = {"data": {"url": f"sqlite:///{make_sqlite(FROGS)}", "readers": USERS}}, {}

    def start():
        site = start_site(resources=resources, folder=tmp_path, backlog_deliveries=2)
        tokens.update({it: site.token_for(it) for it in USERS if it not in tokens})
        return site, *(Producer(site, tokens[it]) for it in USERS)

    return start


def test_those_who_are_listed_find_it_and_subscribe_by_its_name_or_id(start):
    _, ann, bo, cy = start()
    publication = ann.create("Publication", name="news", table="frogs", subscriber="bo")
    with pytest.raises(BadMessage, match="already a publication"):
        cy.create("Publication", name="news")
    (offer,) = Job(bo.address, bo.http).service_data("publication")
    assert (offer.get("id"), offer.get("owner"), offer.findtext("{*}name")) == (publication.id, "ann", "news")
    assert Job(cy.address, cy.http).service_data("publication") == []
    with pytest.raises(NotPermitted, match="subscribe to the publication 'news'"):
        cy.create("Subscription", publication=publication.id)
    by_name = bo.create("Subscription", publication="news", filter="id = 2")
    by_id = bo.changes(publication=publication.id, filter="id = 1")
    with pytest.raises(NotPermitted):
        bo.publish(publication)
    with pytest.raises(BadMessage, match="takes no data"):
        ann.publish(publication, "id\n1\n")
    ann.publish(publication)
    for subscription, row in ((by_name, ("2", "bo")), (by_id, ("insert", "1", "ann"))):
        subscription.wait()
        page = bo.get(bo.consumption(subscription))
        assert (page.facts["name"], page.rows) == ("news", [row])


def test_stopping_dropping_or_revoking_the_publisher_stops_its_subscriptions(start):
    site, ann, bo, _ = start()
    publications = [ann.create("Publication", name=it, table="frogs") for it in "abc"]
    stopped, dropped, revoked = (bo.create("Subscription", publication=it) for it in "abc")
    publications[0].stop()
    assert failure(stopped).message == "The publication 'a' is STOPPED."
    with pytest.raises(JobStopped):
        stopped.start()
    publications[0].start()
    stopped.start()
    assert run(stopped).rows_moved == 2
    run(dropped)
    publications[1].drop()
    assert failure(dropped).message == "The publication 'b' was destroyed."
    assert len(bo.get(bo.consumption(dropped)).rows) == 2
    site.site.container.access.users.revoke("ann")
    assert "publisher of 'c' may no longer read" in failure(revoked).message


def test_rows_that_are_handed_in_reach_each_subscription_once_also_across_a_restart(start):
    site, ann, bo, _ = start()
    publication = ann.create("Publication", name="counts", key="id")
    filtered = bo.create("Subscription", publication="counts", filter="n > 5")
    changes = bo.changes(publication="counts", schedule=None)
    consumptions = [bo.consumption(it) for it in (filtered, changes)]
    changes.stop()
    with pytest.raises(BadInput):
        ann.publish(publication, 'id,n\n1,"cut')
    for text, request_id in (("id,n\n1,5\n2,6\n", "a"), ("id,n\n1,5\n2,6\n", "a"), ("id,n\n2,7\n", "b")):
        ann.publish(publication, text, request_id=request_id)
    with pytest.raises(QueueFull, match="holds up 2"):
        ann.publish(publication, "id,n\n3,8\n")
    site.stop()
    _, ann, bo, _ = start()
    bo.same(changes).start()
    eventually(lambda: backlog(ann.same(publication)).get("deliveries") == "0", 60)
    assert [bo.drain(bo.same(it)) for it in consumptions] == [
        [[("2", "6")], [("2", "7")]],
        [[("insert", "1", "5"), ("insert", "2", "6")], [("delete", "1", ""), ("update", "2", "7")]],
    ]


SPELLINGS = [
    ("4.3.2024", "TRUE", "1,234.5", "t", "2024-03-04T10:00", "12.50", "2024-03-04"),
    ("25.3.2024", "FALSE", "2.5", "f", "2024-03-05", "7", "2024-03-05"),
]
TYPED = [
    ("2024-03-04", "true", "1234.5", "true", "2024-03-04 10:00:00", "12.50", "2024-03-04"),
    ("2024-03-25", "false", "2.5", "false", "2024-03-05 00:00:00", "7", "2024-03-05"),
]


@pytest.mark.parametrize(
    ("reading", "expected"), [(None, SPELLINGS), ({"as_text": "false"}, TYPED), ({"date_order": "dmy"}, TYPED)]
)
def test_text_that_is_handed_in_is_respelled_only_if_its_publisher_asks(start_site, make_sqlite, reading, expected):
    database = make_sqlite("create table copy (a text, b text, c text, d text, e text, f text, g text);")
    producer = Producer(site := start_site(resources={"data": writable(database)}))
    publication = producer.create("Publication", name="notes")
    # The filter needs f to be a number and g a date.
    subscription = producer.create("Subscription", publication="notes", filter="f + 1 > 7.5 and year(g) = 2024")
    producer.create("Propagation", subscription=subscription.id, recipient=site.factory, table="copy", mode="append")
    lines = [",".join(f'"{it}"' for it in row) for row in SPELLINGS]
    producer.publish(publication, "\n".join(["a,b,c,d,e,f,g", *lines, ""]), reading=reading)
    eventually(lambda: sql(database, "select * from copy"), 30)
    assert sql(database, "select * from copy") == expected


@pytest.mark.parametrize("value", ["3/4/2024", "1,234"])
def test_text_that_could_be_read_in_two_ways_is_published_as_it_is(start, value):
    _, ann, *_ = start()
    publication = ann.create("Publication", name="notes")
    consumption = ann.consumption(ann.create("Subscription", publication="notes"))
    ann.publish(publication, f'id,a\n1,"{value}"\n2,\n')
    assert eventually(lambda: ann.drain(consumption), 30) == [[("1", value), ("2", "")]]


def test_other_rows_under_a_used_request_id_are_refused(start):
    _, ann, _, _ = start()
    publication = ann.create("Publication", name="nightly")
    for _ in range(2):
        ann.publish(publication, "n\n1\n2\n", request_id="nightly")
        with pytest.raises(RequestIdTaken, match="Other data has been published"):
            ann.publish(publication, "n\n3\n4\n5\n", request_id="nightly")
    ann.publish(publication, "n\n1\n2\n")
    assert backlog(publication).get("published") == "2"


def test_dropping_it_while_rows_are_handed_in_says_so(start, monkeypatch):
    _, ann, *_ = start()
    publication, copy = ann.create("Publication", name="counts"), publication_job.copy

    def copy_and_drop(rows, writer, check):
        copy(rows, writer, check)
        publication.drop()
        eventually(lambda: not writer.path.exists())

    monkeypatch.setattr(publication_job, "copy", copy_and_drop)
    with pytest.raises(ServiceHasTerminated, match="was destroyed"):
        ann.publish(publication, "id\n1\n")
