"""A recipient that is a table of a data service."""

from dataclasses import dataclass, replace

from gds.container.access.control import refusal
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.container.jobs.rules import JobRules
from gds.errors import NotPermitted
from gds.services.distribution.delivery import Delivery
from gds.services.distribution.table_load import TableLoad
from gds.soap import addresses


@dataclass(frozen=True)
class TableRecipient:
    factory: str
    loading: TableLoad

    @classmethod
    def at(cls, factory: str, rules: JobRules, context: JobContext, has_changes: bool) -> "TableRecipient":
        check_writable(factory, context)
        (loading := replace(TableLoad.of(rules), in_order=True)).check_takes(has_changes)
        return cls(factory, loading)

    def deliver(self, parcel: Delivery, attempt: JobAttempt) -> None:
        # Another table needs all the rows again, perhaps from a delivery that the last one has had.
        sender = f"{attempt.path} {self.loading.table}" if parcel.has_changes else attempt.path
        with (
            attempt.audited_transfer("propagate", f"delivery {parcel.id}", self.factory) as movement,
            attempt.context.data_service(self.factory) as service,
        ):
            moved = self.loading.load(parcel, service, sender, attempt.cancellation)
            movement.size, movement.rows = moved.size, moved.rows
        attempt.count(size=moved.size, rows=moved.rows)


def check_writable(factory: str, context: JobContext) -> None:
    """As far as this site can tell."""
    container, caller = context.container, context.caller
    if not (path := container.path_of(factory)):
        context.remotes.locate(f"{factory}/session", write=True)
        return
    context.link().check_admits(factory, "createService")
    name = path.removeprefix(addresses.factory(""))
    if not container.access.settings.resources[name].urls_of(caller.name)[1]:
        raise NotPermitted(
            f"The resource '{name}' is read-only.", hint=f"The site's owner can set write_url in [resources.{name}]."
        )
    if not container.access.may_write(caller, name):
        raise refusal(caller, f"write to '{name}'", f"writers in [resources.{name}]")
