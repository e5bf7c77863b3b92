"""The mode update, and runs that are broken off."""

import pytest

from gds import errors
from gds.client.job import Job
from gds.services.replication import copy_listing
from gds.services.replication.refresh import Transaction
from gds.soap import addresses
from tests import calls
from tests.replication.following import COPIES, EVERY_FROG, FROGS, catalogue, items, refreshed
from tests.servers.programs import eventually, free_port

MANY = """create table frogs (id integer primary key, name text);
          with recursive n(i) as (select 1 union all select i + 1 from n where i < 5000)
          insert into frogs select i, hex(i) from n"""


def subscriptions(site):
    jobs = calls.service_data(site.url + addresses.JOBS, "job")
    return [it.findtext("{*}id") for it in jobs if it.findtext("{*}kind") == "subscription"]


@pytest.mark.parametrize("place", ["source", "target", "third"])
def test_only_changes_travel_wherever_the_job_runs(make_database, start_site, replicate, place):
    databases = {"source": make_database("sqlite", MANY), "target": make_database("sqlite", "")}
    sites = {name: start_site(resources={"data": it.settings}) for name, it in databases.items() if name != place}
    remotes = {name: {"url": it.url, "write": name == "target"} for name, it in sites.items()}
    own = {"data": databases[place].settings} if place in databases else None
    sites[place] = start_site(resources=own, remotes=remotes)
    ends = {name: sites[name].factory for name in databases}
    whole = (job := replicate(sites[place], **ends, table={"name": "frogs"}, mode="update")).wait()
    for change in ("delete from frogs where id = 1", "update frogs set name = null where id = 2"):
        databases["source"].direct(change)
    databases["source"].direct("insert into frogs values (0, '')")
    state = refreshed(job)
    assert databases["target"].rows(EVERY_FROG) == databases["source"].rows(EVERY_FROG)
    assert (whole.status, state.rows_moved) == ("COMPLETED", 5003)
    assert state.bytes_moved - whole.bytes_moved < whole.bytes_moved / 20
    eventually(lambda: catalogue(sites["target"], "copyOf", "original") == [(ends["source"], "frogs")])
    job.drop()
    assert subscriptions(sites["source"]) == []
    eventually(lambda: catalogue(sites["target"]) == [])


@pytest.mark.parametrize("damage", ["drop table frogs", "delete from frogs", None])
def test_it_starts_again_whole_if_the_target_or_the_subscription_has_gone(pair, damage):
    both = pair(FROGS)
    (job := both.job("frogs", mode="update")).wait()
    if damage:
        both.target.direct(damage)
    else:
        Job(*subscriptions(both.site), job.http).drop()
    both.source.direct("delete from frogs where id = 1")
    refreshed(job)
    assert both.target.rows(EVERY_FROG) == [(2, "bull"), (3, None)]
    assert len(subscriptions(both.site)) == 1


@pytest.mark.parametrize("rules", [{"mode": "update"}, {"schedule": {"on_change": True, "seconds": 3600}}])
def test_a_table_that_another_job_has_filled_with_as_many_rows_is_sent_whole(pair, rules):
    both = pair(f"{FROGS}; create table toads as select id + 10 as id, name from frogs")
    (job := both.job("frogs", **rules)).wait()
    both.job({"name": "toads", "as": "frogs"}).wait()
    refreshed(job)
    assert both.target.rows(EVERY_FROG) == both.source.rows(EVERY_FROG)
    refreshed(job)
    assert items(job, "rows") == [("0",)]


@pytest.mark.parametrize(("bad", "error"), [("null", errors.ValueDoesNotFit), ("-1", errors.SqlError)])
def test_a_row_that_was_refused_does_not_hold_up_the_job_once_it_is_mended(pair, bad, error):
    table = "create table weights (id integer primary key, grams integer {})"
    both = pair(f"{table.format('')}; insert into weights values (1, 5)", table.format("not null check (grams > 0)"))
    (job := both.job("weights", mode="update")).wait()
    both.source.direct(f"update weights set grams = {bad}")
    with pytest.raises(error, match="grams"):
        refreshed(job)
    both.source.direct("update weights set grams = 6")
    job.start()
    job.wait()
    assert both.target.rows("select * from weights") == [(1, 6)]


def test_a_table_without_a_primary_key_takes_the_key_that_is_given(pair):
    both = pair(FROGS.replace("primary key", ""))
    (job := both.job({"name": "frogs", "key": "ID"}, mode="update")).wait()
    both.source.direct("update frogs set name = 'glass' where id = 3")
    refreshed(job)
    assert (both.target.rows(EVERY_FROG)[2], items(job, "rows")) == ((3, "glass"), [("1",)])


@pytest.mark.parametrize("has_committed", [False, True])
@pytest.mark.parametrize("mode", ["replace", "update", "new-copy"])
def test_a_run_whose_commit_or_reply_is_lost_commits_once(pair, monkeypatch, mode, has_committed):
    both = pair(FROGS)
    (job := both.job("frogs", mode=mode)).wait()
    both.source.direct("insert into frogs values (4, 'glass')")
    perform = Transaction.perform

    def lose(transaction, document):
        if b"commitTransaction" not in document:
            return perform(transaction, document)
        monkeypatch.undo()
        if has_committed:
            perform(transaction, document)
        both.source.direct("insert into frogs values (5, 'late')")
        raise errors.TransferFailed("The line went dead.")

    monkeypatch.setattr(Transaction, "perform", lose)
    assert refreshed(job).last_error.message == "The line went dead."
    copies = both.target.rows(COPIES)
    assert len(copies) == 1 + (mode == "new-copy")
    # Only an update goes on to what has come since.
    last = 4 if has_committed and mode != "update" else 5
    assert both.target.rows(f"select count(*), max(id) from {copies[-1][0]}") == [(last, last)]


def test_the_service_updates_and_cancels_a_job_and_its_subscriptions_follow(pair):
    both = pair(f"{FROGS}; create table ponds (id integer primary key); insert into ponds values (7)")
    (job := both.job("frogs", mode="update", schedule={"cron": "@yearly"})).run()
    job.wait()
    first, service = subscriptions(both.site), both.site.url + addresses.REPLICATION
    rules = "<replication><table><name>ponds</name></table></replication>"
    calls.call(service, f'<updateReplicationJob xmlns="{calls.GDS}"><id>{job.id}</id>{rules}</updateReplicationJob>')
    refreshed(job)
    assert (both.target.rows("select * from ponds"), items(job, "source")) == ([(7,)], [("ponds",)])
    assert len(subscriptions(both.site)) == 1 and subscriptions(both.site) != first
    calls.call(service, f'<cancelReplicationJob xmlns="{calls.GDS}"><id>{job.id}</id></cancelReplicationJob>')
    assert (job.state().status, subscriptions(both.site)) == ("CANCELLED", [])
    eventually(lambda: catalogue(both.site) == [])


def test_a_listing_whose_reply_was_lost_goes_with_the_job(pair, monkeypatch):
    class Losing(copy_listing.ServiceProxy):
        def create(self, *parameters, **options):
            monkeypatch.undo()
            super().create(*parameters, **options)
            raise errors.NotPermitted("No further.")

    both = pair(FROGS)
    monkeypatch.setattr(copy_listing, "ServiceProxy", Losing)
    with pytest.raises(errors.NotPermitted):
        (job := both.job("frogs")).wait()
    eventually(lambda: catalogue(both.site))
    job.drop()
    eventually(lambda: catalogue(both.site) == [])


def test_a_job_that_lapses_leaves_only_its_copies(make_database, start_site, replicate, clock):
    source, target = make_database("sqlite", FROGS), make_database("sqlite", "")
    other = start_site(resources={"source": source.settings, "target": target.settings})
    site = start_site(clock=clock, remotes={"other": {"url": other.url, "write": True}}, job_seconds=9000)
    ends = {it: other.factory_of(it) for it in ("source", "target")}
    replicate(site, **ends, table={"name": "frogs"}, mode="update").wait()
    eventually(lambda: catalogue(other))
    clock.ahead = 10000
    eventually(lambda: subscriptions(other) == catalogue(other) == [])
    assert len(target.rows(EVERY_FROG)) == 3


def test_after_a_restart_the_copy_is_listed_and_only_changes_travel(pair, start_site, tmp_path):
    options = {"folder": tmp_path, "server": {"port": free_port()}}
    both = pair(FROGS, **options)
    (job := both.job("frogs", mode="update")).wait()
    listed = eventually(lambda: catalogue(both.site, "heldIn", "asOf"))
    both.site.stop()
    site = start_site(resources={"source": both.source.settings, "target": both.target.settings}, **options)
    assert catalogue(site, "heldIn", "asOf") == listed
    both.source.direct("delete from frogs where id = 1")
    refreshed(job)
    assert items(job, "rows", "totalRows") == [("1", "4")]
