"""The form for `gds subscribe --to`."""

from contextlib import suppress
from types import MappingProxyType

from gds.builder import suffixes
from gds.client import rules
from gds.client.schedule import Schedule
from gds.errors import GdsError, NotFound, SqlError
from gds.soap import addresses
from gds.soap.job_proxy import JobProxy
from gds_registry.console.new_jobs.form import JobForm, Options


class SubscriptionForm(JobForm):
    """The form that creates a subscription with one recipient."""

    noun = "subscription"
    defaults = MappingProxyType({"rows": "table", "send": "changes", "to": "table", "when": "change"})

    def is_in_use(self, name: str) -> bool:
        is_for_a_table = self["to"] == "table"
        chosen = {"table": self["rows"] == "table", "query": self["rows"] != "table"}
        chosen |= dict.fromkeys(("target", "target_address", "into", "mode"), is_for_a_table)
        chosen |= dict.fromkeys(("address", "format"), not is_for_a_table)
        return chosen.get(name, True) and super().is_in_use(name)

    def given(self, name: str) -> str | None:
        """A table's name may begin or end with a blank."""
        text = self.fields.get(name, "") if name == "table" else self[name]
        return text if text and self.is_in_use(name) else None

    @property
    def row_format(self) -> str | None:
        """People who fill in a form expect CSV, where the service's own default is WebRowSet."""
        address = (self.given("address") or "").partition("?")[0].lower()
        is_implied = not address or address.endswith(tuple(suffixes.WRITTEN))
        return self.given("format") or (None if is_implied else "csv")

    def schedule_options(self) -> dict[str, str | bool]:
        return super().schedule_options() or {"at": "now"}

    def check(self) -> None:
        if self.is_in_use("table"):
            self.require("table", "Choose a table.")
        else:
            self.require("query", "Write a query.")
        if self.is_in_use("address"):
            self.require("address", "Say where the rows are to go.")
        else:
            self.require_target()
            if self.is_in_use("query"):
                self.require("into", "Name the table that gets the query's rows.")

    def create(self, schedule: Schedule | None) -> str:
        """As the command does, it schedules the subscription last, so that the recipient misses nothing."""
        request, table, address = self.request, self.given("table"), self.given("address")
        recipient, into = (address, None) if address else (self.target(), self.given("into") or table)
        service = JobProxy(request.calls, request.handle(addresses.distribution(self["source"])))
        sql_field = "query" if not table else "where" if self["where"] else "table"
        with self.blaming(
            "", {"key": "key", "filter": "where", SqlError: sql_field, NotFound: "table" if table else "query"}
        ):
            terms = rules.subscription(
                self.given("query"),
                table=table,
                where=self.given("where"),
                changes=self["send"] == "changes",
                key=self.key,
                schedule=Schedule(),
                name=self.given("name"),
            )
            subscription = JobProxy(request.calls, service.state_after(terms).id)
        try:
            with self.blaming("address" if address else self.target_field, {"mode": "mode"}):
                terms = rules.propagation(
                    subscription.handle, recipient, format=self.row_format, table=into, mode=self.given("mode")
                )
                service.state_after(terms)
            with self.blaming("", {"mode": "mode"}):
                subscription.steer("alter", rules.to_xml("subscription", {"schedule": schedule}))
        except BaseException:
            with suppress(GdsError):
                subscription.destroy()
            raise
        return subscription.handle

    def command_line(self) -> tuple[str, list[str], Options]:
        factory = self.request.handle(addresses.factory(""))
        if self.is_in_use("address"):
            recipient = self["address"] or "ADDRESS"
        else:
            recipient = target if "/" in (target := self[self.target_field] or "TARGET") else factory + target
        query = [self["query"] or "SQL"] if self.is_in_use("query") else []
        options: Options = [("table", not query and (self.given("table") or "TABLE")), ("where", self["where"])]
        options += [("changes", self["send"] == "changes"), *(("key", name) for name in self.key), ("to", recipient)]
        options += [("into", self.given("into")), ("mode", self.given("mode")), ("format", self.row_format)]
        return "subscribe", [factory + self["source"], *query], options
