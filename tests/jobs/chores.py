"""A kind of job whose work is a test's own function, and a service that makes it."""

from gds.jobs.job import Job
from gds.jobs.office import Office
from gds.jobs.rules import Rules
from gds.ogsi.service import operation

PATH = "/ogsa/services/tests/Chores"


class Chore(Job):
    # It borrows the rules of a replication.
    noun = "replication"

    @classmethod
    def checked(cls, parent, rules, means):
        return rules

    def work(self, attempt):
        self.factory.work(attempt)


class Chores(Office):
    port = "Replication"
    kinds = (Chore,)

    def __init__(self, means, work):
        super().__init__(means, PATH)
        self.work = work

    @operation("createReplicationJob")
    def create(self, request, caller):
        return self.make(Chore, Rules.given("replication", request), caller).reply(request)
