"""The form for `gds replicate` with tables."""

from types import MappingProxyType
from typing import Self

from gds.client import rules
from gds.client.schedule import Schedule
from gds.errors import (
    AddressRefused,
    BadMessage,
    NoSuchService,
    NotAuthenticated,
    NotFound,
    NotPermitted,
    ServiceUnreachable,
)
from gds.soap import addresses
from gds.soap.job_proxy import JobProxy
from gds_registry.console.new_jobs.choices import factory_address
from gds_registry.console.new_jobs.form import JobForm, Options
from gds_registry.console.request import ConsoleRequest

# Each table's checkbox has this before the table's name.
_TABLE = "table:"


class ReplicationForm(JobForm):
    """The form that creates a replication of tables."""

    noun = "replication"
    defaults = MappingProxyType({"mode": "replace", "when": "now"})

    @classmethod
    def linked(cls, request: ConsoleRequest, source: str, table: str) -> Self:
        return cls(request, {"source": source} | ({_TABLE + table: "on"} if table else {}))

    @property
    def tables(self) -> list[str]:
        return [name.removeprefix(_TABLE) for name in self.fields if name.startswith(_TABLE)]

    def check(self) -> None:
        if not self.tables:
            self.mistakes["tables"] = BadMessage("Tick at least one table.")
        self.require_target()

    def create(self, schedule: Schedule | None) -> str:
        request, target = self.request, self.target()
        with self.blaming("source"):
            source = factory_address(request, self["source"])
        tables = [rules.TableCopy(name, self["into"] or None, self.key) for name in self.tables]
        # The source has just listed its tables, so it is the target that cannot be reached or written to.
        refusals = (NotAuthenticated, NotPermitted, AddressRefused, NoSuchService, ServiceUnreachable)
        of_target: dict[object, str] = dict.fromkeys(refusals, self.target_field)
        with self.blaming("", {"key": "key", "as": "into", NotFound: "tables", **of_target}):
            terms = rules.replication(source, target, tables, self["mode"], schedule, self["name"] or None)
            return JobProxy(request.calls, request.handle(addresses.REPLICATION)).state_after(terms).id

    def command_line(self) -> tuple[str, list[str], Options]:
        options: Options = [("table", name) for name in self.tables or ["TABLE"]]
        options += [("into", self["into"]), *(("key", name) for name in self.key), ("mode", self["mode"])]
        site = self.request.container.public_url
        return "replicate", [site, self["source"], self[self.target_field] or "TARGET"], options
