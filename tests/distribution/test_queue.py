"""A subscription's queue: its bounds, its files, and what a crash leaves of it."""

import pytest

from gds.container.state.database import StateDatabase
from gds.errors import QueueFull, StateUnavailable
from gds.services.distribution.jobs.subscription import Subscription
from gds.services.distribution.queue.delivery_queue import DeliveryQueue
from tests.distribution.producing import FROGS, Producer, backlog, change, failure, run
from tests.servers.programs import eventually


def rows_of(kilobytes):
    numbers = f"with recursive n(i) as (values (1) union all select i + 1 from n limit {kilobytes})"
    return f"{numbers} select i, hex(zeroblob(500)) from n"


@pytest.fixture
def database(make_sqlite):
    return make_sqlite(FROGS)


@pytest.fixture
def start(start_site, database, tmp_path, clock):
    def start(**limits):
        site = start_site(f"sqlite:///{database}", folder=tmp_path, clock=clock, retry_seconds=0.01, **limits)
        return site, Producer(site)

    return start


def files_of(site):
    return sorted(site.site.jobs.folder.glob("queues/*/*"))


def test_a_full_queue_stops_the_subscription_names_who_holds_it_up_and_loses_nothing(start, database):
    _, producer = start(backlog_deliveries=2)
    subscription = producer.changes()
    quick, slow = producer.consumption(subscription), producer.consumption(subscription)
    for number in (3, 4, 5):
        producer.drain(quick)
        change(database, f"insert into frogs values ({number}, 'x')")
        subscription.run()
        eventually(lambda: (state := subscription.state()).runs == state.runs_asked or state.status == "FAILED")
    error = failure(subscription)
    assert isinstance(error, QueueFull)
    assert f"(limits.backlog_deliveries). The reader {slow.id} holds up 2." in error.message
    assert [it.get("deliveries") for it in backlog(subscription)] == ["0", "2"]
    taken = producer.drain(slow)
    subscription.start()
    subscription.wait()
    assert [row[1] for rows in taken + producer.drain(slow) for row in rows] == ["1", "2", "3", "4", "5"]


@pytest.mark.parametrize(
    ("limit", "kilobytes", "fitting", "words"),
    [
        ("backlog_megabytes", 600, 1, "Nothing reads them"),
        ("backlog_megabytes", 1500, 0, "One delivery alone"),
        ("distribution_megabytes", 600, 1, "Nothing reads them"),
    ],
)
def test_the_disk_is_bounded(start, limit, kilobytes, fitting, words):
    site, producer = start(**{limit: 1})
    subscription = producer.create("Subscription", query=rows_of(kilobytes))
    for _ in range(fitting):
        run(subscription)
    with pytest.raises(QueueFull, match=words) as refusal:
        run(subscription)
    assert f"limits.{limit}" in refusal.value.message
    assert len(files_of(site)) == fitting


def test_one_user_has_a_share_of_the_disk_and_gets_it_back(start_site, database):
    resources = {"data": {"url": f"sqlite:///{database}", "readers": ["ann", "bo"]}}
    site = start_site(resources=resources, distribution_megabytes=2)
    ann, bo = (Producer(site, site.token_for(it)) for it in ("ann", "bo"))
    first, second, others = (it.create("Subscription", query=rows_of(600)) for it in (ann, ann, bo))
    run(first)
    with pytest.raises(QueueFull, match=r"Your subscriptions would take more than 1 MB \(half of"):
        run(second)
    run(others)
    first.drop()
    second.start()
    assert second.wait().rows_moved == 600


def test_a_run_that_is_tried_again_publishes_once(start, monkeypatch):
    wake, troubles = Subscription.wake_readers, [StateUnavailable("It died after its commit.")]

    def wake_or_die(subscription):
        if troubles:
            raise troubles.pop()
        wake(subscription)

    monkeypatch.setattr(Subscription, "wake_readers", wake_or_die)
    _, producer = start()
    state = run(subscription := producer.create("Subscription", table="frogs"))
    assert (state.last_error.message, backlog(subscription).get("published")) == ("It died after its commit.", "1")


def test_a_delivery_is_not_seen_until_its_commit_is_on_the_disk(start, monkeypatch):
    _, producer = start()
    consumption = producer.consumption(subscription := producer.changes())

    def fail(_):
        raise StateUnavailable("Not synced.")

    with monkeypatch.context() as patch:
        patch.setattr(StateDatabase, "sync", fail)
        subscription.run()
        eventually(lambda: subscription.state().failures)
        with pytest.raises(StateUnavailable):
            producer.get(consumption)
    subscription.wait()
    assert [len(it) for it in producer.drain(consumption)] == [2]


def test_deliveries_places_and_the_baseline_outlast_a_restart_and_drafts_do_not(start, database):
    site, producer = start()
    consumption = producer.consumption(subscription := producer.changes())
    run(subscription)
    change(database, "delete from frogs where id = 1")
    run(subscription)
    waiting, files = producer.get(consumption, after=1), files_of(site)
    site.stop()
    (files[0].parent / "draft").write_text("half a delivery")
    site, producer = start()
    consumption, subscription = producer.same(consumption), producer.same(subscription)
    assert (producer.get(consumption), files_of(site)) == (waiting, files)
    change(database, "delete from frogs")
    run(subscription)
    assert producer.drain(consumption) == [[("delete", "1", "")], [("delete", "2", "")]]


@pytest.mark.parametrize("how", ["dropped", "lapsed", "dropped just before a crash"])
def test_nothing_is_left_of_a_subscription_that_has_ended(start, clock, monkeypatch, how):
    site, producer = start()
    producer.consumption(subscription := producer.changes())
    run(subscription)
    assert len(files_of(site)) == 2
    if how == "lapsed":
        clock.ahead = 400 * 86400
    elif how == "dropped":
        subscription.drop()
    else:
        monkeypatch.setattr(DeliveryQueue, "remove", lambda _: None)
        subscription.drop()
        site.stop()
        site, _ = start()
    eventually(lambda: not list(site.site.jobs.folder.glob("queues/*")))

    def rows():
        with site.site.container.state.transaction() as state:
            tables = ("queue_heads", "deliveries", "queue_places", "jobs")
            return sum(state.exec_driver_sql(f"select count(*) from {it}").scalar() for it in tables)

    eventually(lambda: not rows())
