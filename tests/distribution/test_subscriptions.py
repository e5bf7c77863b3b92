"""What a subscription reads, and what it publishes."""

import psycopg2
import pytest

from gds.client.job import Job
from gds.errors import BadMessage, NotFound, NotPermitted, SqlError
from tests.distribution.producing import FROGS, ON_DEMAND, Producer, backlog, change, run
from tests.servers.programs import eventually

WHOLE = [("insert", "1", "ann"), ("insert", "2", "bo")]


@pytest.fixture(scope="module")
def served(start_module_site, make_sqlite, tmp_path_factory):
    database = make_sqlite(f'{FROGS} create table heap (x); create table "Odd ""?"".x" (id integer primary key)')
    resources = {
        "data": {"url": f"sqlite:///{database}"},
        "files": {"url": f"xml:{tmp_path_factory.mktemp('files')}"},
    }
    return start_module_site(resources=resources, change_seconds=0.05), database


@pytest.fixture
def database(served):
    change(served[1], f"drop table frogs; {FROGS}")
    return served[1]


@pytest.fixture
def producer(served, database):
    return Producer(served[0])


def test_the_factory_says_where_to_subscribe(served, producer):
    assert Job(served[0].factory, producer.http).service_data("distribution")[0].text == producer.address


def test_changes_are_all_the_rows_and_then_what_differs(producer, database):
    consumption = producer.consumption(subscription := producer.changes())
    run(subscription)
    run(subscription)
    change(database, "delete from frogs where id = 1; update frogs set name = 'b'; insert into frogs values (3, 'cy')")
    assert run(subscription).rows_moved == 5
    assert producer.drain(consumption) == [WHOLE, [("delete", "1", ""), ("update", "2", "b"), ("insert", "3", "cy")]]
    assert (backlog(subscription).get("deliveries"), consumption.state().rows_moved) == ("0", 5)


def test_a_reader_that_joins_late_starts_with_all_the_rows_and_the_others_do_not(producer, database):
    early = producer.consumption(subscription := producer.changes())
    run(subscription)
    assert producer.drain(early) == [WHOLE]
    late = producer.consumption(subscription)
    for script in ("delete from frogs where id = 1", "update frogs set name = 'b'"):
        change(database, script)
        run(subscription)
    assert producer.get(late).facts["isWhole"] == "true"
    assert producer.drain(late) == [[("insert", "2", "bo")], [("update", "2", "b")]]
    assert producer.drain(early) == [[("delete", "1", "")], [("update", "2", "b")]]


@pytest.mark.parametrize("terms", [{"changes": True}, {"schedule": {"on_change": True}}])
def test_on_change_it_publishes_only_when_something_has_changed(producer, database, terms):
    subscription = producer.create("Subscription", table="frogs", **terms)
    eventually(lambda: subscription.state().runs >= 2)
    assert backlog(subscription).get("published") == "1"
    change(database, "delete from frogs where id = 2")
    eventually(lambda: backlog(subscription).get("published") == "2")
    assert [len(it) for it in producer.drain(producer.consumption(subscription))] == [2, 1]
    subscription.drop()


def test_an_altered_filter_gives_changes_and_altered_columns_or_key_give_all_the_rows(producer):
    consumption = producer.consumption(subscription := producer.changes(query="select * from frogs", key="id"))
    for terms in ({}, {"filter": "id > 1"}, {"key": "name"}, {"query": "select name, id from frogs"}):
        subscription.alter(**terms)
        run(subscription)
    assert producer.drain(consumption) == [WHOLE, [("delete", "1", "")], WHOLE[1:], [("insert", "bo", "2")]]


@pytest.mark.parametrize("end", ["", ";", " -- all; of them", "; -- all\n ;", " where name <> ';?' /* ; */ ;"])
def test_a_filter_holds_however_the_query_ends(producer, end):
    subscription = producer.create("Subscription", query=f"select * from frogs{end}", filter="id = 9 or id = 2 -- bo")
    producer.publish(subscription)
    subscription.wait()
    assert producer.drain(producer.consumption(subscription)) == [[("2", "bo")]]


def test_a_table_goes_by_its_exact_name_and_no_rows_still_have_their_columns(producer):
    run(subscription := producer.changes(table='Odd "?".x'))
    assert producer.get(producer.consumption(subscription)).data.split() == [b"gds_change,id"]


@pytest.mark.parametrize(
    ("terms", "error", "words"),
    [
        ({}, BadMessage, "one of publication, query and table"),
        ({"query": "select 1", "table": "frogs"}, BadMessage, "not both"),
        ({"query": "select nope from frogs"}, SqlError, "nope"),
        ({"query": "delete from frogs"}, SqlError, "not a query"),
        ({"query": "select ?"}, SqlError, "no parameters"),
        ({"table": "frog"}, NotFound, "Did you mean 'frogs'"),
        ({"table": "heap", "changes": True}, BadMessage, "no primary key"),
        ({"query": "select * from frogs", "changes": True}, BadMessage, "no key"),
        ({"table": "frogs", "changes": True, "key": "idd"}, BadMessage, "Did you mean 'id'"),
        ({"table": "frogs", "filter": "nope = 1"}, SqlError, "nope"),
        ({"table": "frogs", "filter": '"nope" <> 1'}, SqlError, "no such column: nope"),
        ({"table": "frogs", "filter": "id = 1) or (1 = 1"}, SqlError, "brackets"),
        ({"table": "frogs", "filter": "name = 'a"}, SqlError, "quotes"),
        ({"table": "frogs", "filter": "id = 1; select 2"}, SqlError, "not one condition"),
        ({"publication": "news"}, NotFound, "no publication 'news'"),
    ],
)
def test_what_is_wrong_is_refused_at_creation(producer, terms, error, words):
    with pytest.raises(error, match=words):
        producer.create("Subscription", **terms)


def test_a_resource_without_rows_or_free_sql_is_refused(served, start_site, database):
    with pytest.raises(BadMessage, match="holds no tables"):
        Producer(served[0], resource="files").changes()
    site = start_site(resources={"data": {"url": f"sqlite:///{database}", "free_sql": False}})
    with pytest.raises(NotPermitted, match="free_sql"):
        Producer(site).changes()


def test_a_late_commit_is_delivered_once(postgres, start_site):
    name = postgres.create_database("create table frogs (id int primary key, j jsonb default '{\"a\": 1}')")
    postgres.execute("grant select on frogs to reader", name)
    producer = Producer(start_site(postgres.url(name)))
    query = "select id from frogs where j ?? 'a';"
    subscription = producer.create(
        "Subscription", query=query, filter="id > 0", changes=True, key="id", schedule=ON_DEMAND
    )
    consumption = producer.consumption(subscription)
    slow = psycopg2.connect(postgres.url(name, "postgres"))
    try:
        slow.cursor().execute("insert into frogs values (1)")
        postgres.execute("insert into frogs values (2)", name)
        run(subscription)
        slow.commit()
    finally:
        slow.close()
    run(subscription)
    run(subscription)
    assert producer.drain(consumption) == [[("insert", "2")], [("insert", "1")]]


def test_mariadb_has_its_own_quotes_and_comments(mariadb, start_site):
    name = mariadb.create_database("create table `a``b` (id int primary key); insert into `a``b` values (1), (2)")
    producer = Producer(start_site(mariadb.url(name)))
    for terms, row in (
        ({"table": "a`b", "changes": True, "filter": "id > 1 # )"}, ("insert", "2")),
        ({"query": "select 1 as id, 2 as id; # both"}, ("1", "2")),
    ):
        run(subscription := producer.create("Subscription", schedule=ON_DEMAND, **terms))
        assert producer.drain(producer.consumption(subscription)) == [[row]]
