"""Jobs take turns, and are bounded in number and size."""

from datetime import UTC, datetime

import pytest

from gds.errors import LimitExceeded, ServiceHasTerminated, SiteBusy
from tests.jobs import chores
from tests.servers.programs import eventually


def finished(desk, token=None, **terms):
    chores.reaches(job := desk.job(token, schedule={"at": datetime.now(UTC)}, **terms), "COMPLETED")
    return job


def test_one_user_cannot_take_every_place(desk, gate, guarded):
    site = guarded(limits={"running_jobs": 4})
    for job in (bobs := [desk.job(site.tokens["bob"]) for _ in range(5)]):
        job.run()
    desk.running(site.tokens["alice"])
    eventually(lambda: len(gate.inside) == 3)
    assert sorted(it.state().status for it in bobs) == ["RUNNING"] * 2 + ["WAITING"] * 3
    gate.is_open = True
    assert [it.wait().runs for it in bobs] == [1] * 5


def test_jobs_that_hold_every_place_can_wait_for_a_job_of_another_kind(desk, start_site):
    def work(attempt):
        if attempt.rules.text("name") == "waiting":
            run = errand.request_run()
            chores.until(lambda: errand.record.state.runs >= run, attempt)

    start_site(running_jobs=1)
    desk.work, errand = work, desk.state_machine(desk.job(operation=chores.CREATE_ERRAND))
    for job in (jobs := [desk.job(name="waiting") for _ in range(3)]):
        job.run()
    assert [it.wait().runs for it in jobs] == [1] * 3


def test_finished_jobs_make_way_the_oldest_first_and_live_ones_do_not(desk, guarded):
    site = guarded(limits={"jobs": 4, "user_jobs": 3})
    bob, alice = site.tokens["bob"], site.tokens["alice"]
    live, oldest, newer = desk.job(bob), finished(desk, bob), desk.job(bob)
    newer.cancel()
    third = desk.job(bob)
    with pytest.raises(ServiceHasTerminated):
        oldest.state()
    assert [it.id for it in desk.listed(bob)] == [live.id, newer.id, third.id]
    desk.job(alice)
    desk.job(alice).drop()
    assert desk.office.cleaned[:2] == [oldest.id, newer.id]
    desk.job(bob)
    with pytest.raises(SiteBusy, match=r"limits\.user_jobs"):
        desk.job(bob)
    with pytest.raises(SiteBusy, match=r"limits\.jobs"):
        desk.job(alice)


def test_a_users_rules_are_bounded_together(desk, start_site):
    start_site(job_rules_megabytes=1)
    big = "x" * 600_000
    done, small = finished(desk, mode=big), desk.job()
    desk.job(mode=big).alter(mode=big)
    assert desk.office.cleaned == [done.id]
    for refused in (lambda: desk.job(mode=big), lambda: small.alter(mode=big), lambda: desk.job(mode=big * 2)):
        with pytest.raises(LimitExceeded, match="job_rules_megabytes"):
            refused()
