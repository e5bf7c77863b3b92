"""The site goes on after a backup, and is then restored. No subscriber or copy silently misses or doubles a row."""

import sqlite3
from contextlib import closing

import pytest

import gds
from gds.errors import JobStopped
from tests.backup.sites import Restorable
from tests.distribution.producing import change, failure, run
from tests.servers.programs import eventually

FROGS = "select * from frogs order by id"


@pytest.fixture
def site(guarded, make_sqlite, tmp_path):
    return Restorable(guarded, make_sqlite, tmp_path)


def propagation(site, subscription, table, **terms):
    target = site.running.factory_of("copy")
    return site.producer.create("Propagation", subscription=subscription.id, recipient=target, table=table, **terms)


def has_rows(site, table, rows):
    tables = [name for (name,) in site.select("select name from sqlite_master")]
    return table in tables and site.select(f"select * from {table} order by 1") == rows


def test_readers_of_changes_get_all_the_rows_again_under_a_number_that_none_has_seen(site):
    producer = site.producer
    consumption = producer.consumption(subscription := producer.changes())
    propagation(site, subscription, "mirror", mode="replace")
    cautious = propagation(site, subscription, "plain")

    def publish(script, *tables):
        change(site.source, script)
        run(subscription)
        eventually(lambda: all(has_rows(site, table, site.select(FROGS, site.source)) for table in tables))

    publish("", "mirror", "plain")
    saved = site.back_up()
    seen = 0
    for name in ("cy", "di"):
        # The row comes and goes unknown to the backup, so its baseline would find no change.
        publish(f"insert into frogs values (3, '{name}')", "mirror")
        while page := producer.get(consumption, after=seen):
            seen = page.number
        if name == "cy":
            eventually(lambda: has_rows(site, "plain", site.select(FROGS, site.source)))
        site.restore(saved)
        publish("delete from frogs where id = 3", "mirror")
        page = producer.get(consumption, after=seen)
        assert (page.facts["isWhole"], [row[1] for row in page.rows]) == ("true", ["1", "2"])
        assert "any that are gone there would stay" in failure(cautious).message


def test_rows_that_are_appended_wait_until_their_subscriber_has_looked(site, clock):
    subscription = site.producer.create("Subscription", query=FROGS, schedule={"cron": "0 0 * * *"})
    propagation(site, subscription, "log", mode="append")
    saved = site.back_up()
    clock.ahead += 86400
    once = site.select(FROGS, site.source)
    eventually(lambda: has_rows(site, "log", once))
    assert "1 subscriptions or publications could repeat or miss rows" in site.restore(saved)
    assert "restored from a backup" in failure(subscription).message
    assert has_rows(site, "log", once)
    subscription.start()
    eventually(lambda: has_rows(site, "log", sorted(once * 2)))


def test_a_publisher_hears_that_its_rows_and_request_ids_may_be_forgotten(site):
    publication = site.producer.create("Publication", name="readings")
    saved = site.back_up()
    site.producer.publish(publication, "n\n1\n", request_id="first")
    site.restore(saved)
    with pytest.raises(JobStopped):
        site.producer.publish(publication, "n\n1\n", request_id="first")
    assert "restored from a backup" in publication.state().last_error.message


def test_a_dated_copy_that_was_being_made_at_the_backup_is_neither_doubled_nor_overwritten(site, clock):
    jobs, target = gds.Jobs(site.running.url, token=site.tokens["bob"]), site.running.factory_of("copy")
    job = jobs.replicate(site.factory, target, tables=["frogs"], mode="new-copy", schedule=gds.Schedule())
    running = site.running.site.container.quotas.semaphore("open_transactions", "copy")
    with closing(sqlite3.connect(site.copy)) as lock:
        lock.execute("begin immediate")
        job.run()
        eventually(lambda: running.in_use()[0])
        saved = site.back_up()
    eventually(lambda: job.state().runs == 1)
    then = site.select(FROGS, site.source)
    change(site.source, "delete from frogs where id = 1")
    clock.ahead += 60
    site.restore(saved)
    eventually(lambda: job.state().runs == 1)
    names = site.select("select name from sqlite_master where name like 'frogs%' order by 1")
    assert [site.select(f"select * from {name} order by id") for (name,) in names] == [then, then[1:]]


def test_a_request_id_is_still_applied_once(site):
    saved = site.back_up()
    for _ in range(2):
        with gds.connect(site.factory, token=site.tokens["alice"]) as alice:
            alice.update("insert into frogs (name) values ('cy')", request_id="once")
        site.restore(saved)
    assert len(site.select(FROGS, site.source)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("restored", ["source", "job", "both"])
def test_a_copy_equals_its_source_after_the_next_run(guarded, make_sqlite, tmp_path, restored):
    source = holder = Restorable(guarded, make_sqlite, tmp_path / "source")
    if restored != "both":
        remote = {"url": source.running.url, "users": ["bob"], "token": source.tokens["bob"]}
        holder = Restorable(guarded, make_sqlite, tmp_path / "job", {"source": remote})
    jobs = gds.Jobs(holder.running.url, token=holder.tokens["bob"])
    target, on_demand = holder.running.factory_of("copy"), gds.Schedule()
    job = jobs.replicate(source.factory, target, tables=["frogs"], mode="update", schedule=on_demand)

    def copy(script):
        change(source.source, script)
        run(job)
        assert holder.select(FROGS) == source.select(FROGS, source.source)

    copy("")
    site = holder if restored == "job" else source
    saved = site.back_up()
    copy("insert into frogs values (3, 'cy')")
    copy("update frogs set name = 'an' where id = 1")
    site.restore(saved)
    copy("delete from frogs where id = 3; update frogs set name = 'ann' where id = 1")
    copy("insert into frogs values (4, 'di')")
