"""A recipient that is a table of a data service."""

from dataclasses import dataclass, replace

from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.container.jobs.rules import JobRules
from gds.services.distribution.delivery import Delivery
from gds.services.distribution.loading.table_load import TableLoad
from gds.soap import addresses


@dataclass(frozen=True)
class TableRecipient:
    """A recipient that loads each delivery through a factory's session."""

    factory: str
    table_load: TableLoad

    @classmethod
    def at(cls, factory: str, rules: JobRules, context: JobContext, has_changes: bool) -> "TableRecipient":
        check_writable(factory, context)
        (table_load := replace(TableLoad.of(rules), in_order=True)).check_mode(has_changes)
        return cls(factory, table_load)

    def deliver(self, delivery: Delivery, attempt: JobAttempt) -> None:
        # Another table needs all the rows again, perhaps from a delivery that the last one has had.
        sender = f"{attempt.path} {self.table_load.table}" if delivery.has_changes else attempt.path
        target = f"table {self.table_load.table} of {self.factory}"
        with (
            attempt.audited_transfer("propagate", f"delivery {delivery.id}", target) as transfer,
            attempt.context.data_service(self.factory) as service,
        ):
            moved = self.table_load.load(delivery, service, sender, attempt.cancellation)
            transfer.size, transfer.rows = moved.size, moved.rows
        attempt.count(size=moved.size, rows=moved.rows)


def check_writable(factory: str, context: JobContext) -> None:
    """As far as this site can tell."""
    container, caller = context.container, context.caller
    if not (path := container.path_of(factory)):
        context.remotes.locate(f"{factory}/session", write=True)
        return
    context.link().check_admits(factory, "createService")
    name = path.removeprefix(addresses.factory(""))
    container.access.check_write(caller, name, container.access.settings.resources[name])
