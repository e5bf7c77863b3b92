"""Publications, subscriptions and consumptions from Python."""

import gzip
import io

import pyarrow as pa
import pytest

import gds
from gds.errors import BadMessage, JobStopped, SqlError


def test_a_delivery_comes_again_until_the_next_is_asked_for(pond, tmp_path):
    table = pond.new_table()
    subscription = gds.Distribution(pond.factory()).subscribe(table=table, changes=True)
    pull = subscription.pull(format="csv", where="id < 3")
    first = next(iter(pull))
    assert (first.is_whole, sorted(first.read())) == (True, [("insert", 1, "Ada"), ("insert", 2, "")])
    deliveries = iter(gds.Pull(pull.id))
    assert next(deliveries) == first
    pond.sql(f"delete from {table} where id = 1")
    (second := next(deliveries)).save(tmp_path / "changes.csv")
    assert (second.deletes, (tmp_path / "changes.csv").read_text()) == (1, "gds_change,id,name\ndelete,1,\n")
    second.acknowledge()
    assert list(pull.deliveries(idle_seconds=0)) == []
    subscription.stop()
    with pytest.raises(JobStopped):
        next(deliveries)


def test_a_large_delivery_streams_in_batches(pond):
    sql = "with recursive n(i) as (select 1 union all select i + 1 from n limit 150000) select i from n"
    subscription = gds.Distribution(pond.factory()).subscribe(sql)
    pull = subscription.pull()
    subscription.run()
    sizes = [len(it) for it in next(iter(pull)).read().batches()]
    assert (sum(sizes), len(sizes) > 1) == (150000, True)


def test_a_subscription_that_fails_raises_its_error_in_the_reader(pond):
    subscription = gds.Distribution(pond.factory()).subscribe(f"select * from {(table := pond.new_table())}")
    pull = subscription.pull()
    pond.sql(f"drop table {table}")
    subscription.run()
    with pytest.raises(SqlError, match=table):
        list(pull)


def test_published_rows_reach_the_table_of_an_intake_and_a_reader(pond):
    source = gds.Distribution(pond.factory())
    publication = source.publication(name="sightings")
    subscription = source.subscribe(publication=publication)
    pond.sql("create table seen (n integer)", "copy")
    intake = gds.Distribution(pond.factory("copy")).intake("seen", mode="append")
    propagation, pull = subscription.propagate(intake.id), subscription.pull()
    publication.publish(pa.table({"n": [1, 2, 2**62 + 1]}))
    assert list(next(iter(pull)).read()) == [(1,), (2,), (2**62 + 1,)]
    propagation.wait()
    for _ in range(2):
        intake.deliver(io.BytesIO(b"n\n7\n"), "by-hand")
    assert pond.rows("seen") == [(1,), (2,), (7,), (2**62 + 1,)]


def test_a_wait_can_be_bounded(pond):
    job = gds.Distribution(pond.factory()).subscribe("select 1 as n")
    with pytest.raises(TimeoutError, match="still WAITING"):
        job.wait(seconds=0.05)


def test_sql_is_never_changed_to_fit_xml(pond):
    with pytest.raises(BadMessage, match="cannot carry"):
        gds.Distribution(pond.factory()).subscribe("select '\x1b' as n")


def test_files_that_are_handed_in_are_read_as_a_load_reads_them(pond):
    copy, data = gds.Distribution(pond.factory("copy")), gzip.compress(b"day,code\n3/4/2024,4.3.2024\n")
    pull = copy.subscribe(publication=(publication := copy.publication(name="days"))).pull(format="csv")
    with pytest.raises(BadMessage, match="dateOrder"):
        publication.publish(io.BytesIO(data), date_ordre="mdy")
    publication.publish(io.BytesIO(data), date_order="mdy", as_text=["code"])
    assert b"".join(next(iter(pull)).export()).split()[1] == b"2024-03-04,4.3.2024"
    copy.intake("days").deliver(io.BytesIO(data), "one", date_order="dmy", as_text=["code"])
    assert pond.rows("days") == [("2024-04-03", "4.3.2024")]
