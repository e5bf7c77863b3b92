"""Kinds of job whose work is a test's own function, and a service that makes them."""

import os
import time
from pathlib import Path

from gds.container.jobs.job import Job
from gds.container.jobs.rules import JobRules
from gds.container.jobs.service import JobService
from gds.container.ogsi.service import argument, operation, relayed
from gds.core.cancellation import Cancellation
from gds.soap.queries import by_names
from tests.servers.programs import eventually

PATH = "/ogsa/services/tests/Chores"
CREATE, CREATE_ERRAND = "createReplicationJob", "createSubscription"


class Chore(Job):
    # It borrows the rules of a replication.
    noun = "replication"

    @classmethod
    def validate(cls, parent, rules, context):
        parent.check(rules, context)
        return rules

    def work(self, attempt):
        self.factory.work(attempt)

    def clean_up(self):
        self.factory.cleaned.append(self.handle)


class Errand(Chore):
    noun = "subscription"


class Chores(JobService):
    port = "Replication"
    kinds = (Chore, Errand)

    def __init__(self, context, work):
        super().__init__(context, PATH)
        self.work, self.cleaned = work, []

    def check(self, rules, context):
        """A source is a factory, and a target is at a remote."""
        if (source := rules.text("source")).startswith("http"):
            with context.data_service(source) as service:
                service.find(by_names("dataResource"), Cancellation())
        if target := rules.text("target"):
            context.remotes.locate(target)

    @operation(CREATE)
    def create(self, request, caller):
        return self.create_job(Chore, JobRules.parse("replication", request), caller).reply(request)

    @operation(CREATE_ERRAND)
    def create_errand(self, request, caller):
        return self.create_job(Errand, JobRules.parse("subscription", request), caller).reply(request)

    @operation("cancelReplicationJob")
    @relayed
    def cancel(self, request, caller):
        return self.job(argument(request, "id").text, Chore).cancel(request, caller)


class Gate:
    """Work that lasts until the gate is opened, or it is cancelled."""

    def __init__(self):
        self.attempts, self.inside, self.is_open = [], [], False

    def __call__(self, attempt):
        self.attempts.append(attempt)
        self.inside.append(attempt.path)
        try:
            until(lambda: self.is_open, attempt)
        finally:
            self.inside.remove(attempt.path)


def until(condition, attempt):
    while not condition():
        attempt.cancellation.check()
        time.sleep(0.01)


def deploy(site):
    """For a server in a process of its own. A job writes a diary in the folder `source`, until `go` is there."""

    def work(attempt):
        def write(event):
            with (folder / "diary").open("a") as diary:
                print(event, os.getpid(), attempt.run, file=diary)

        folder = Path(attempt.rules.text("source"))
        write("began")
        try:
            until((folder / "go").exists, attempt)
        finally:
            write("ended")

    site.container.deploy(Chores(site.jobs, work))


def installed(folder):
    """The environment of a server that has the service."""
    (package := folder / "chores-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: chores\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[gds.services]\nchores = {__name__}:deploy\n")
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parents[2])])}


def reaches(job, status):
    """Its state then."""
    return eventually(lambda: (state := job.state()).status == status and state)
