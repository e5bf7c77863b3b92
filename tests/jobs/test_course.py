"""A job's runs, retries and statuses, whatever its work."""

import pytest
import requests

from gds import plugins
from gds.client.job import Job
from gds.errors import NotFound, TransferFailed
from tests.jobs import chores
from tests.servers.programs import eventually


@pytest.fixture
def chore(start_site, monkeypatch, clock, tmp_path):
    """Starts a site whose jobs do `work`, and makes one."""
    load_all = plugins.load_all

    def start(work, **terms):
        def deploy(site):
            site.container.deploy(chores.Chores(site.jobs, work))

        monkeypatch.setattr(plugins, "load_all", lambda group: [*load_all(group), *[deploy] * (group == "services")])
        site = start_site(clock=clock, retry_seconds=0.01, job_attempts=4)
        return Job.create(http, site.url + chores.PATH, "createReplicationJob", **terms)

    with requests.Session() as http:
        yield start


def test_a_run_keeps_its_number_until_an_attempt_succeeds(chore):
    runs = []

    def work(attempt):
        runs.append(attempt.run)
        if len(runs) < 3:
            raise TransferFailed("Not yet.")
        attempt.moved(size=10, rows=2)

    (job := chore(work)).run()
    state = job.wait()
    assert (state.status, state.bytes_moved, state.last_error.message) == ("WAITING", 10, "Not yet.")
    job.run()
    assert (job.wait().runs, runs) == (2, [1, 1, 1, 2])


@pytest.mark.parametrize(("error", "failures"), [(NotFound, 1), (TransferFailed, 4)])
def test_a_job_fails_when_no_retry_can_help_or_its_attempts_are_spent(chore, error, failures):
    def work(_):
        raise error("No.")

    (job := chore(work)).run()
    with pytest.raises(error):
        job.wait()
    assert (job.state().status, job.state().failures) == ("FAILED", failures)


def test_the_times_that_a_cron_job_has_missed_count_as_one(chore, clock):
    job = chore(lambda _: None, schedule={"cron": "0 3 * * *", "time_zone": "Asia/Kathmandu"})
    first = job.state().next_run
    assert (first.hour, first.minute) == (21, 15)
    clock.ahead = first.timestamp() - clock() + 5.5 * 86400
    eventually(lambda: job.state().status == "WAITING" and job.state().runs)
    state = job.state()
    assert (state.runs, state.runs_asked, (state.next_run - first).days) == (1, 1, 6)
