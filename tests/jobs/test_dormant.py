"""A server that starts without a resource that has jobs."""

import pytest

import gds
from gds.errors import NotPermitted, ServerUnavailable, ServiceHasTerminated
from gds.soap import lifetime
from tests.distribution.producing import FROGS, Producer, run
from tests.servers.programs import free_port


def test_jobs_and_their_queues_wait_for_their_resource(start_site, make_sqlite, tmp_path, clock):
    resource = {"url": f"sqlite:///{make_sqlite(FROGS)}", "readers": ["alice", "bob"]}
    options = {"folder": tmp_path, "server": {"port": free_port()}, "clock": clock}
    site = start_site(resources={"data": resource}, **options)
    alice, bob = map(site.token_for, ("alice", "bob"))
    producer, jobs = Producer(site, alice), gds.Jobs(site.url, token=alice)
    kept, dropped = producer.changes(), producer.changes()
    lapsing = producer.changes(ends=lifetime.format_time(clock() + 1000))
    consumption = producer.consumption(kept)
    run(kept)
    site.stop()

    site = start_site(resources={"dta": resource}, **options)
    assert [(it.status, it.last_error.code) for it in (*jobs.states(), kept.state())] == [
        ("FAILED", "server-unavailable")
    ] * 5
    assert kept.service_data("rules")[0].findtext(".//{*}table") == "frogs"
    for call in (kept.run, consumption.start, kept.renew):
        with pytest.raises(ServerUnavailable, match="resource"):
            call()
    with pytest.raises(NotPermitted):
        gds.Job(kept.id, token=bob).drop()
    dropped.drop()
    clock.ahead = 1001
    with pytest.raises(ServiceHasTerminated, match="expired"):
        lapsing.state()
    site.stop()

    start_site(resources={"data": resource}, **options)
    assert [(it.id, it.status) for it in jobs.states()] == [(kept.id, "WAITING"), (consumption.id, "WAITING")]
    assert [[row[-2:] for row in rows] for rows in producer.drain(consumption)] == [[("1", "ann"), ("2", "bo")]]
