"""A job has its creator's present rights, and the audit record says what it does."""

import hashlib
from contextlib import suppress

import pytest

from gds.client.job import Job
from gds.container.audit import search
from gds.errors import NotAuthenticated, NotPermitted, TransferFailed
from gds.soap import lifetime
from tests.jobs.chores import reaches
from tests.servers.programs import eventually

YEARLY = {"schedule": {"cron": "@yearly"}, "ends": "infinity"}


@pytest.fixture
def site(desk, guarded, tmp_path):
    remotes = {"box": {"url": f"{tmp_path.as_uri()}/", "users": ["bob"]}}
    return guarded(server={"owners": ["carol"]}, remotes=remotes)


def failed(desk, site):
    return {it.id: it.last_error for it in desk.listed(site.tokens["carol"]) if it.status == "FAILED"}


def test_revoking_a_user_fails_their_running_and_their_sleeping_jobs_but_a_new_token_does_not(desk, gate, site):
    jobs = {desk.running(site.tokens["bob"]).id, desk.job(site.tokens["bob"], **YEARLY).id}
    alices = desk.running(site.tokens["alice"])
    token = site.site.container.access.users.add("alice", replace=True)
    site.revoke("bob")
    eventually(lambda: failed(desk, site).keys() == jobs and len(gate.inside) == 1)
    assert all("revoked" in it.message for it in failed(desk, site).values())
    gate.is_open = True
    assert Job(alices.id, desk.http(token)).wait().last_error is None


def test_a_name_that_is_given_out_again_inherits_no_job_until_it_starts_that(desk, gate, site):
    handle, users = desk.job(site.tokens["bob"], **YEARLY).id, site.site.container.access.users
    with site.site.jobs.scheduler._changing:
        users.revoke("bob")
        job = Job(handle, desk.http(users.add("bob")))
    assert "revoked" in reaches(job, "FAILED").last_error.message
    gate.is_open = True
    job.start()
    job.run()
    assert job.wait().runs == 1


def test_a_sleeping_job_fails_when_its_resource_or_its_remote_is_withdrawn(desk, site, tmp_path):
    bob = site.tokens["bob"]
    reading, writing = desk.job(bob, source=site.factory), desk.job(bob, target=f"{tmp_path.as_uri()}/a")
    (moved := desk.job(bob, source=site.factory)).alter(source="")
    site.table["resources"]["data"]["readers"] = site.table["remotes"]["box"]["users"] = []
    site.rewrite()
    assert "read 'data'" in reaches(reading, "FAILED").last_error.message
    assert "remote 'box'" in reaches(writing, "FAILED").last_error.message
    with pytest.raises(NotPermitted):
        reading.start()
    moved.run()
    assert moved.wait().runs == 1


def test_only_its_creator_steers_a_job_but_an_owner_can_see_and_stop_it(desk, site):
    job = desk.job(site.tokens["bob"])
    as_alice, as_owner = (Job(job.id, desk.http(site.tokens[it])) for it in ("alice", "carol"))
    for refused in (as_alice.state, as_alice.stop, as_alice.drop, as_owner.run, as_owner.start):
        with pytest.raises(NotPermitted):
            refused()
    assert (desk.listed(site.tokens["alice"]), as_owner.stop().status) == ([], "STOPPED")


def test_callers_without_a_token_cannot_list_each_others_jobs_or_leave_them_for_years(desk, site, clock):
    job = desk.job(ends="infinity")
    with pytest.raises(NotAuthenticated, match="list jobs"):
        desk.listed()
    assert lifetime.parse_time(job.service_data("job")[0].findtext("{*}ends")) <= clock() + 30 * 86400


def records(site):
    return search.page(site.site.container.state, search.AuditFilter())[::-1]


def test_the_audit_record_says_who_steers_a_job_and_what_it_moves(desk, site):
    def work(attempt):
        with suppress(TransferFailed), attempt.audited_transfer("transfer", "ftp://a/x", "ftp://b/x") as movement:
            movement.size = 1
            raise TransferFailed("Cut.")
        with attempt.audited_transfer("transfer", "ftp://a/x", "ftp://b/x") as movement:
            list(movement.passing(iter([b"ab", b"c"])))

    desk.work = work
    (job := desk.job(site.tokens["bob"])).run()
    job.wait()
    job.alter(name="n")
    Job(job.id, desk.http(site.tokens["carol"])).stop()
    for steer in (job.start, job.cancel, job.drop):
        steer()
    created, cut, whole, *steered = found = records(site)
    assert [(it["user"], it["operation"]) for it in [created, *steered]] == [
        *(("bob", "createJob"), ("bob", "alterJob"), ("carol", "stopJob")),
        *(("bob", "startJob"), ("bob", "cancelJob"), ("bob", "dropJob")),
    ]
    assert {it["service"] for it in found[1:]} == {created["parts"][0]["place"]}
    assert job.id[-32:] not in str(found)
    facts = [(it["outcome"], it["bytes_out"], it["parts"][1]["place"], it["parts"][1]["sha256"]) for it in (cut, whole)]
    assert facts == [
        ("failed", 1, "ftp://b/x", None),
        ("completed", 3, "ftp://b/x", hashlib.sha256(b"abc").hexdigest()),
    ]


def test_a_jobs_looks_push_no_other_record_out(desk, guarded):
    site = guarded(limits={"audit_megabytes": 1})

    def work(attempt):
        with attempt.context.data_service(site.factory) as service:
            for _ in range(20):
                with service.rows(f"select n from t -- {'x' * 40_000}", (), attempt.cancellation) as rows:
                    list(rows.batches)

    desk.work, ended = work, []
    site.site.container.audit.listeners.append(ended.append)
    list(site.connect("bob").export("select 1"))
    (job := desk.job(site.tokens["bob"])).run()
    job.wait()
    site.site.container.audit.trim()
    query, created, *looks = records(site)
    assert (query["operation"], query["address"], created["operation"]) == ("perform", "127.0.0.1", "createJob")
    assert len(looks) < 5
    assert {it.address for it in ended} == {"127.0.0.1", f"job {created['parts'][0]['place']}"}
