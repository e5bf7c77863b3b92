"""A job's runs, retries and statuses, whatever its work."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from gds import errors
from gds.client.job import Job
from gds.container.jobs.attempt import is_transient
from gds.errors import BadMessage, BadSchedule, JobStopped, NotFound, ServiceHasTerminated, TransferFailed
from gds.soap import lifetime
from tests.jobs import chores
from tests.jobs.chores import reaches
from tests.servers.programs import eventually, free_port


def now():
    return {"at": datetime.now(UTC)}


def raising(error):
    def work(_):
        raise error

    return work


def test_a_run_keeps_its_number_until_an_attempt_succeeds(desk, open_site):
    runs = []

    def work(attempt):
        runs.append(attempt.run)
        if len(runs) < 3:
            raise TransferFailed("Not yet.")
        attempt.count(size=10, rows=2)

    desk.work = work
    (job := desk.job()).run()
    state = job.wait()
    assert (state.status, state.bytes_moved, state.last_error.message) == ("WAITING", 10, "Not yet.")
    job.run()
    assert (job.wait().runs, runs) == (2, [1, 1, 1, 2])


def test_a_job_fails_when_no_retry_can_help_or_its_attempts_are_spent(desk, open_site, caplog):
    for error, code, failures in [
        (NotFound("private"), "not-found", 1),
        (ServiceHasTerminated("private"), "service-has-terminated", 4),
        (TransferFailed("private \0 \ud800"), "transfer-failed", 6),
        (ZeroDivisionError(), "internal-error", 6),
    ]:
        desk.work = raising(error)
        state = reaches(job := desk.job(schedule=now()), "FAILED")
        assert (state.last_error.code, state.failures) == (code, failures)
        assert job.id[-32:] not in caplog.text
    assert "private" not in caplog.text
    desk.work = lambda _: None
    job.start()
    assert reaches(job, "COMPLETED").failures == 0


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (errors.SiteBusy("No place is free."), True),
        (errors.LimitExceeded("More than 5 MB would have to wait on disk (limits.spool_megabytes)."), False),
        (errors.QueueFull("Its queue is full (limits.backlog_deliveries)."), False),
        (errors.halted("consumption", "STOPPED"), True),
        (errors.halted("consumption", "CANCELLED"), False),
        (errors.SqlError("PostgreSQL says: Verklemmung entdeckt (SQLSTATE 40P01).", subcode="conflict"), True),
        (errors.SqlError("MariaDB says: Record has changed since last read (error 1020).", subcode="conflict"), True),
        (errors.SqlError("SQLite says: no such table: (SQLSTATE 40P01)"), False),
        (errors.SqlError("SQLite says: no such table: deadlocks"), False),
        (errors.ServerRestarted("It restarted."), True),
        (errors.NotPermitted("No."), False),
    ],
)
def test_only_some_errors_can_pass(error, expected):
    assert is_transient(error, 0) is expected


def test_a_fault_in_judging_an_error_fails_the_job(desk, open_site, monkeypatch):
    monkeypatch.setattr(chores.Chore, "is_transient", lambda *_: 1 / 0)
    desk.work = raising(TransferFailed("No."))
    assert reaches(desk.job(schedule=now()), "FAILED").last_error.code == "internal-error"


def test_the_times_that_a_cron_job_has_missed_count_as_one(desk, open_site, clock):
    job = desk.job(schedule={"cron": "0 3 * * *", "time_zone": "Asia/Kathmandu"})
    first = job.state().next_run
    assert (first.hour, first.minute) == (21, 15)
    clock.ahead = first.timestamp() - clock() + 5.5 * 86400
    eventually(lambda: job.state().runs)
    state = job.state()
    assert (state.runs, state.runs_asked, (state.next_run - first).days) == (1, 1, 6)


def test_ticks_during_a_long_run_ask_for_one_more_after_it(desk, gate, open_site, clock):
    job = desk.running(schedule={"cron": "@yearly"}, ends="infinity")
    state = lambda: desk.state_machine(job).record.state  # noqa: E731
    for _ in range(2):
        clock.ahead += state().scheduled - clock() + 1
        eventually(lambda: state().scheduled > clock())
    assert (len(gate.attempts), job.state().runs_asked) == (1, 2)
    gate.is_open = True
    assert (job.wait().runs, [it.run for it in gate.attempts]) == (2, [1, 2])


def test_a_schedule_holds_only_between_its_from_and_its_until(desk, open_site, clock):
    span = {"from": lifetime.format_time(clock() + 1000), "until": lifetime.format_time(clock() + 2000)}
    watching = desk.job(schedule={"on_change": True, "seconds": 5000, **span})
    asked = desk.job(schedule={"on_demand": True, **span})
    with pytest.raises(BadSchedule, match="only between"):
        asked.run()
    assert watching.state().runs_asked == 0
    clock.ahead = 1100
    asked.run()
    assert (asked.wait().runs, reaches(watching, "COMPLETED").runs) == (1, 1)


def test_stop_interrupts_an_attempt_and_start_takes_up_the_same_run(desk, gate, open_site):
    job = desk.running()
    assert (job.stop().status, gate.inside) == ("STOPPED", [])
    with pytest.raises(JobStopped):
        job.run()
    gate.is_open = True
    job.start()
    state = job.wait()
    assert (state.failures, state.last_error, [it.run for it in gate.attempts]) == (0, None, [1, 1])


def test_a_job_that_is_stopped_as_its_last_run_ends_is_complete_when_started(desk, open_site):
    desk.work = lambda attempt: eventually(lambda: attempt.cancellation.reason)
    reaches(job := desk.job(schedule=now()), "RUNNING")
    assert (job.stop().runs, job.start().status) == (1, "COMPLETED")
    assert (job.cancel().status, job.stop().status) == ("COMPLETED", "COMPLETED")


def test_cancel_is_for_good_and_drop_cleans_up_after_the_attempt(desk, gate, open_site):
    cancelled, dropped = desk.running(), desk.running()
    assert cancelled.cancel().status == "CANCELLED"
    for steer in (cancelled.start, cancelled.run, lambda: cancelled.alter(name="again")):
        with pytest.raises(JobStopped, match="CANCELLED"):
            steer()
    dropped.drop()
    assert (gate.inside, desk.office.cleaned) == ([], [dropped.id])
    assert [(it.id, it.status) for it in desk.listed()] == [(cancelled.id, "CANCELLED")]


def test_an_attempt_keeps_its_rules_and_the_next_has_the_new_ones(desk, gate, open_site):
    job = desk.running(name="old")
    job.alter(name="new")
    job.run()
    gate.is_open = True
    job.wait()
    assert [it.rules.text("name") for it in gate.attempts] == ["old", "new"]


def test_of_two_changes_at_once_neither_is_lost(desk, open_site):
    job, both = desk.job(), threading.Barrier(2)

    def check(*_):
        # They meet here only if nothing keeps them apart.
        with pytest.raises(threading.BrokenBarrierError):
            both.wait(0.2)

    desk.office.check = check
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda it: Job(job.id, desk.http()).alter(**it), [{"name": "n"}, {"mode": "m"}]))
    assert [it.text for it in job.service_data("rules")[0][1]] == ["n", "m"]


def test_a_jobs_end_can_be_altered_but_not_to_before_its_run(desk, open_site, clock):
    late = {"at": lifetime.format_time(clock() + 500 * 86400)}
    job, end = desk.job(), lifetime.format_time(int(clock()) + 600 * 86400)
    with pytest.raises(BadSchedule, match="but it ends"):
        job.alter(schedule=late)
    job.alter(schedule=late, ends=end)
    with pytest.raises(BadSchedule, match="but it ends"):
        job.alter(ends=lifetime.format_time(clock() + 86400))
    for refused in (job.alter, desk.job):
        with pytest.raises(BadMessage, match="has passed"):
            refused(ends="2001-01-01")
    assert job.service_data("job")[0].findtext("{*}ends") == end


def test_an_outcome_is_written_once_the_state_database_has_room_and_the_work_is_not_done_again(desk, gate, open_site):
    job, state = desk.running(), open_site.site.container.state

    def execute(sql):
        with state.transaction() as connection:
            return connection.exec_driver_sql(sql).scalar()

    # The outcome is made too long for the room that is left.
    gate.attempts[0].unit = "x" * 500_000
    gate.attempts[0].count(size=7)
    execute(f"pragma max_page_count = {execute('pragma page_count') + 20}")
    gate.is_open = True
    eventually(lambda: "full" in state._last_logged)
    assert job.state().status == "RUNNING"
    execute("pragma max_page_count = 1000000")
    assert (job.wait().bytes_moved, len(gate.attempts)) == (7, 1)


def test_a_server_that_stops_ends_its_attempts_and_goes_on_after_its_restart(desk, gate, start_site, tmp_path):
    options = {"folder": tmp_path, "server": {"port": free_port()}, "retry_seconds": 1000}
    site = start_site(**options)
    job = desk.running()
    site.stop()
    assert gate.inside == []
    gate.is_open = True
    start_site(**options)
    state = Job(job.id, desk.http()).wait()
    assert (state.runs, state.last_error, [it.run for it in gate.attempts]) == (1, None, [1, 1])


def test_work_that_ignores_its_cancellation_holds_up_no_server_and_changes_nothing_afterwards(
    desk, start_site, monkeypatch
):
    monkeypatch.setattr("gds.container.jobs.state_machine._RELEASE_SECONDS", 0.05)
    site, attempts, released = start_site(), [], threading.Event()
    desk.work = lambda attempt: (attempts.append(attempt), released.wait())
    desk.job().run()
    try:
        eventually(lambda: attempts)
        site.stop()
        with pytest.raises(errors.ServerRestarted):
            attempts[0].save_checkpoint("late")
    finally:
        released.set()


def test_a_job_ends_and_says_why_if_its_service_no_longer_has_its_kind(desk, start_site, tmp_path, monkeypatch):
    options = {"folder": tmp_path, "server": {"port": free_port()}}
    site = start_site(**options)
    job = desk.job()
    site.stop()
    monkeypatch.setattr(chores.Chores, "kinds", ())
    start_site(**options)
    with pytest.raises(ServiceHasTerminated, match="kind was withdrawn"):
        Job(job.id, desk.http()).state()
    assert desk.listed() == []
