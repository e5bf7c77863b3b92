from contextlib import ExitStack

import pytest
import requests

from gds.client.job import Job, JobState
from gds.core import plugins
from gds.soap import addresses
from tests.access.conftest import guarded  # noqa: F401
from tests.jobs import chores
from tests.servers.programs import eventually


class Desk:
    """Every site that a test starts gets the service of `chores`, whose jobs do `work`."""

    def __init__(self, stack):
        self.work, self.site, self.office, self._stack = lambda _: None, None, None, stack

    def deploy(self, site):
        self.site, self.office = site, chores.Chores(site.jobs, lambda attempt: self.work(attempt))
        site.container.deploy(self.office)

    def http(self, token=None):
        http = self._stack.enter_context(requests.Session())
        http.headers.update({"Authorization": f"Bearer {token}"} if token else {})
        return http

    def job(self, token=None, operation=chores.CREATE, **terms):
        return Job.create(self.http(token), self.office.handle, operation, **terms)

    def running(self, token=None, **terms):
        (job := self.job(token, **terms)).run()
        eventually(lambda: job.id.endswith(tuple(self.work.inside)))
        return job

    def listed(self, token=None):
        service = Job(self.site.container.public_url + addresses.JOBS, self.http(token))
        return [JobState.of(it) for it in service.service_data("job")]

    def state_machine(self, job):
        return self.office.job(job.id, chores.Chore).state_machine


@pytest.fixture
def desk(monkeypatch):
    load_all = plugins.load_all
    with ExitStack() as stack:
        desk = Desk(stack)
        monkeypatch.setattr(plugins, "load_all", lambda it: [*load_all(it), *[desk.deploy] * (it == "services")])
        yield desk


@pytest.fixture
def gate(desk):
    desk.work = chores.Gate()
    return desk.work


@pytest.fixture
def open_site(desk, start_site, clock):
    return start_site(clock=clock, retry_seconds=0.01, job_attempts=6)
