"""What the console shows of jobs and their deliveries, and what it does to lifetimes."""

import json
import time
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

import gds
from gds.cli.main import app
from gds.client import rules
from gds.client.http import Credentials
from gds.client.link import HttpLink
from gds.container.audit import search
from gds.container.audit.record import AuditFilter
from gds.errors import AddressRefused, BadMessage
from gds.soap import addresses
from gds.soap.proxies import Lease, ServiceProxy
from tests import calls
from tests.console.browsing import Visitor, cells
from tests.servers.programs import eventually


def seconds_left(handle):
    window = calls.service_data(handle, "terminationTime")[0]
    after, now = (datetime.fromisoformat(window.get(f"{{{calls.OGSI}}}{it}")) for it in ("after", "timestamp"))
    return (after - now).total_seconds()


def test_a_clients_keep_alive_leaves_a_renewal_alone_and_resumes_when_the_end_is_near(site):
    lease = Lease.of_new_session(ServiceProxy(HttpLink(gds.Job(site.factory).http), site.factory), 600)
    Visitor(site.url).get("/console/sessions").press("Renew")
    lease.try_to_renew()
    assert seconds_left(lease.handle) > 3000
    ServiceProxy(lease.link, lease.handle).renew(time.time() + 100)
    lease.try_to_renew()
    assert 100 < seconds_left(lease.handle) <= 600


def test_a_renewal_in_the_middle_of_a_keep_alive_stays(site):
    link = HttpLink(gds.Job(site.factory).http)
    session = ServiceProxy(link, site.factory).create(ends=time.time() + 60)

    class Overtaken:
        def call(self, handle, request, cancellation=None):
            reply = link.call(handle, request)
            if request.tag.endswith("findServiceData"):
                session.renew(time.time() + 7200)
            return reply

    ServiceProxy(Overtaken(), session.handle).extend(600)
    assert seconds_left(session.handle) > 7100


def page_about(visitor, job):
    return visitor.get(job.id.replace("/ogsa", "/console/ogsa", 1))


def test_a_subscription_into_a_table_needs_a_mode_before_it_can_recur(pond):
    subscription = pond.distribution.subscribe(table="frogs", schedule=gds.Schedule(), name="census")
    propagation = subscription.propagate(pond.site.factory_of("copy"), table="once")
    subscription.alter(schedule=gds.Schedule(at=datetime.now(UTC)))
    propagation.wait()
    page = page_about(pond.alice, subscription).press("Set the schedule", cron="@daily")
    assert (page.status, "needs a mode" in page.problem, subscription.state().next_run) == (400, True, None)
    with pytest.raises(BadMessage, match="needs a mode"):
        subscription.alter(schedule=gds.Schedule(on_change=True))
    page.follow("To once in copy").press("Set the mode", mode="append")
    assert page.press("Set the schedule", cron="@daily").status == 200
    assert subscription.state().next_run
    with pytest.raises(BadMessage, match="append only adds rows"):
        subscription.alter(changes=True)


def test_changes_are_refused_to_a_subscription_whose_recipient_is_one_file(pond):
    subscription = pond.distribution.subscribe(table="frogs")
    propagation = subscription.propagate(f"{pond.out.as_uri()}/one.csv")
    with pytest.raises(AddressRefused, match="would be lost"):
        subscription.alter(changes=True)
    propagation.cancel()
    subscription.alter(changes=True)


def test_a_factory_is_not_copied_as_a_file(pond):
    files = {f"{pond.down}ogsa/services/ogsadai/data": f"{pond.out.as_uri()}/data"}
    for create in (pond.jobs.transfer, pond.jobs.replicate_files):
        with pytest.raises(AddressRefused, match="a service, not a file"):
            create(files)


def test_a_subscription_shows_that_its_recipient_is_down(pond):
    subscription = pond.distribution.subscribe(table="frogs")
    propagation = subscription.propagate(f"{pond.down}in?token=hush")
    subscription.run()
    message = eventually(lambda: propagation.state().last_error).message.partition("?")[0]
    subscription.wait()
    listing = pond.alice.get("/console/jobs")
    parent, child = cells(listing, "Jobs")
    assert (parent[0], parent[2].split()) == ("frogs in private", ["waiting", "not", "delivering"])
    assert child[0].startswith(f"To {pond.down}in")
    assert message in child[0]
    page = listing.follow("frogs in private")
    ((shown, *_),) = cells(page, "Recipients")
    assert (message in shown, "1 delivery waits" in shown) == (True, True)
    below = page.follow(f"To {pond.down}in?token=(hidden)")
    assert below.follow("frogs in private").url == page.url
    for each in (listing, page, below):
        assert "100%" not in each.text
        assert "hush" not in each.response.text
    for words in ([pond.site.url], [subscription.id]):
        printed = CliRunner().invoke(app, ["jobs", *words], env={"GDS_TOKEN": pond.tokens["alice"]}).stdout
        assert (message in printed, "100%" in printed) == (True, False)


@pytest.mark.parametrize("mode", ["replace", "update"])
def test_a_replication_records_where_its_rows_went_without_adding_to_the_usage(pond, mode):
    state, since = pond.site.site.container.state, time.time()
    ends = (f"{pond.site.factory_of(name)}/" for name in ("private", "copy"))
    request = rules.replication(*ends, [gds.TableCopy("frogs", f"by_{mode}")], mode, None, None)
    gds.Job.create_by(Credentials(pond.tokens["alice"]).http(), pond.site.url + addresses.REPLICATION, request).wait()
    records = search.page(state, AuditFilter(resource="private", since=since))
    (sent,) = (record for record in records if record["operation"] == "replicate")
    assert (sent["rows"], sent["parts"][1]["place"]) == (2, f"table by_{mode} of {pond.site.factory_of('copy')}")
    read = sum(record["rows"] for record in records if record is not sent)
    assert search.usage_since(state, since).by_resource["private"]["rows"] == read


def test_the_audit_record_of_a_resource_says_what_was_delivered_and_where(pond, monkeypatch):
    since, sql = datetime.now(UTC).isoformat(), "select name from frogs"
    subscription = pond.distribution.subscribe(sql, where="name < 'B'")
    recipients = [
        subscription.propagate(f"{pond.out.as_uri()}/names.csv"),
        subscription.propagate(pond.site.factory_of("copy"), table="names"),
    ]
    subscription.run()
    for job in (*recipients, pond.jobs.replicate("private", "copy", [gds.TableCopy("frogs", "whole")])):
        job.wait()

    page = pond.olive.get("/console/audit", resource="private", since=since)
    assert "perform" in [row[4] for row in cells(page, "Records")]
    rows = cells(page.press("Filter", polls="false"), "Records")
    # Alice's own calls made the jobs, and had the database check their SQL.
    by_jobs = [row for row in rows if row[4] != "createJob" and "where 1 = 0" not in row[8]]
    assert sorted((row[4], " ".join(row[8].split())) for row in by_jobs) == [
        ("propagate", f"{sql} (where name < 'B') to {pond.out.as_uri()}/names.csv"),
        ("propagate", f"{sql} (where name < 'B') to table names of copy"),
        ("replicate", 'select "id", "name" from "frogs" to table whole of copy'),
    ]
    monkeypatch.setenv("GDS_TOKEN", pond.tokens["olive"])
    words = ["audit", pond.site.url, "--resource", "private", "--since", since, "--no-polls"]
    listed = CliRunner().invoke(app, [*words, "--jsonl"]).stdout.splitlines()
    assert [str(json.loads(line)["id"]) for line in listed] == [row[0] for row in rows]
    assert f"/names.csv; {sql}" in CliRunner().invoke(app, words).stdout
