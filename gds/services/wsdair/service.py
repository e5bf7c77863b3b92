"""The WS-DAIR service: all the standard's port types at one address."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import wraps
from typing import cast

from gds import markup
from gds.container.access.caller import Caller
from gds.container.audit.record import AuditRecord
from gds.container.calls.link import Link
from gds.container.ogsi.service import GridService, StreamedReply, argument
from gds.container.site import Site
from gds.errors import GdsError, NotPermitted
from gds.markup import Element, add
from gds.perform.activity import Scope
from gds.resources.relational import Database, is_relational
from gds.resources.sql.statement import Purpose
from gds.rows.formats.webrowset import WEB_ROW_SET
from gds.services.results.store import kept_policy
from gds.services.wsdair import binding, execution, expression, faults, items, properties
from gds.services.wsdair.binding import wsdair_operation
from gds.services.wsdair.datasets import Dataset
from gds.services.wsdair.deferred_reply import DeferredReply, Reply
from gds.services.wsdair.items import ResponseItem
from gds.services.wsdair.names import DAI, DAIR, SCHEME, add_address, root
from gds.services.wsdair.resources import DataResources, DerivedFacts, DerivedResource, StatementOutcome, name_in
from gds.soap import addresses
from gds.soap.proxies import ServiceProxy

_SQL_DATASET = "wsdair:SQLDataset"
_DATASET = "wsdai:Dataset"


def deploy(site: Site) -> None:
    site.container.deploy(WsDair(site.container))


def _streaming(
    method: Callable[["WsDair", Element, DeferredReply], Reply],
) -> Callable[["WsDair", Element, Caller], StreamedReply]:
    @wraps(method)
    def start(self: "WsDair", request: Element, caller: Caller) -> StreamedReply:
        return DeferredReply(self.container, caller).streamed(lambda work: method(self, request, work))

    return start


class WsDair(DataResources):
    """The operations of WS-DAI and WS-DAIR."""

    port = "WSDAIR"

    @classmethod
    def operations(cls) -> dict[str, str]:
        return {name: method for name, method in super().operations().items() if name not in GridService.operations()}

    def operation_for(self, request: Element, action: str) -> str:
        return binding.operation_for(request, action)

    def fault_for(self, error: GdsError) -> Element | None:
        return faults.to_xml(error)

    @wsdair_operation("GetResourceList")
    def get_resource_list(self, request: Element, caller: Caller) -> Element:
        own = [resource.name for resource in self.all_derived() if resource.admits(caller)]
        return self._addresses(DAI("GetResourceListResponse"), *self.readable(caller), *own)

    @wsdair_operation("Resolve")
    def resolve(self, request: Element, caller: Caller) -> Element:
        self.named(request, caller)
        return self._addresses(DAI("ResolveResponse"), name_in(request))

    @wsdair_operation("GetDataResourcePropertyDocument")
    def get_property_document(self, request: Element, caller: Caller) -> Element:
        found, tag = self.named(request, caller), DAI("PropertyDocument")
        if isinstance(found, DerivedResource):
            return properties.of_derived(tag, found)
        return self._properties(tag, found, caller)

    @wsdair_operation("DestroyDataResource")
    def destroy_data_resource(self, request: Element, caller: Caller) -> Element:
        if not isinstance(derived := self.named(request, caller), DerivedResource):
            raise NotPermitted(f"'{name_in(request)}' is published by the site's owner, and cannot be destroyed.")
        self.container.end(derived, "was destroyed")
        kept = derived.facts.outcome.kept
        if kept and all(other.facts.outcome.kept != kept for other in self.all_derived()):
            execution.discard(DeferredReply(self.container, caller), kept)
        return root(DAI("DestroyDataResourceResponse"))

    @wsdair_operation("GenericQuery")
    @_streaming
    def generic_query(self, request: Element, work: DeferredReply) -> Reply:
        with self._recording_refusal(request, work):
            scope = self.database(request, work.caller)
            query, dataset = expression.of_generic_request(request), Dataset(request)
        with execution.rows(work, scope.name, query, dataset.format_name) as rows:
            yield from dataset.reply("wsdai", _DATASET, rows)

    @wsdair_operation("GetSQLPropertyDocument")
    def get_sql_property_document(self, request: Element, caller: Caller) -> Element:
        scope = self.database(request, caller)
        link = Link(self.container, caller, audits=False)
        factory = ServiceProxy(link, self.host.public_url + addresses.factory(scope.name))
        document = self._properties(DAIR("SQLPropertyDocument"), scope, caller)
        add(document, DAIR("SchemaDescription"), *factory.service_data("databaseSchema"))
        return document

    @wsdair_operation("SQLExecute")
    @_streaming
    def sql_execute(self, request: Element, work: DeferredReply) -> Reply:
        with self._recording_refusal(request, work):
            scope = self.database(request, work.caller)
            asked, dataset = expression.of_sql_request(request, cast(Database, scope.resource)), Dataset(request)
        if asked.purpose is Purpose.QUERY:
            with execution.rows(work, scope.name, asked, dataset.format_name) as rows:
                yield from dataset.reply("wsdair", _SQL_DATASET, rows)
            return
        outcome = execution.outcome(work, scope.name, asked)
        try:
            yield from _dataset_of(work, outcome, items.of(work, outcome), dataset, _SQL_DATASET)
        finally:
            if outcome.kept:
                execution.discard(work, outcome.kept)

    @wsdair_operation("SQLExecuteFactory")
    @_streaming
    def sql_execute_factory(self, request: Element, work: DeferredReply) -> Reply:
        with self._recording_refusal(request, work):
            scope = self.database(request, work.caller)
            asked = expression.of_sql_request(request, cast(Database, scope.resource))
            description = properties.description_in(request, "SQLResponse")
            # An update should not commit if its count can have no resource.
            self.check_quota(work.caller)
        outcome, container = execution.outcome(work, scope.name, asked), self.container
        window = kept_policy(container.limits).first(None, container.clock())
        facts = DerivedFacts("SQLResponse", scope.name, name_in(request), description, outcome)
        try:
            derived = self.make(work.caller, facts, container.find(outcome.kept).window if outcome.kept else window)
        except GdsError:
            if outcome.kept:
                execution.discard(work, outcome.kept)
            raise
        yield markup.serialise(self._addresses(DAIR("SQLExecuteFactoryResponse"), derived.name))

    @wsdair_operation("GetSQLResponsePropertyDocument")
    def get_response_property_document(self, request: Element, caller: Caller) -> Element:
        derived = self.derived(request, caller, "SQLResponse")
        document = properties.of_derived(DAIR("SQLResponsePropertyDocument"), derived)
        properties.add_items(document, self._items(request, caller))
        return document

    @wsdair_operation("GetSQLResponseItem")
    def get_response_item(self, request: Element, caller: Caller) -> StreamedReply:
        return self._dataset(request, caller, None, _SQL_DATASET)

    @wsdair_operation("GetSQLRowset")
    def get_rowset(self, request: Element, caller: Caller) -> StreamedReply:
        return self._dataset(request, caller, "Rowset", _DATASET)

    @wsdair_operation("GetSQLUpdateCount")
    def get_update_count(self, request: Element, caller: Caller) -> Element:
        reply = root(DAIR("GetSQLUpdateCountResponse"))
        for item in items.requested(request, self._items(request, caller), "UpdateCount"):
            add(reply, DAIR("UpdateCount"), item.value)
        return reply

    @wsdair_operation("GetSQLReturnValue")
    def get_return_value(self, request: Element, caller: Caller) -> Element:
        reply = root(DAIR("GetSQLReturnValueResponse"))
        for item in self._items(request, caller):
            if item.name == "ReturnValue":
                add(reply, DAIR("ReturnValue"), item.value)
        return reply

    @wsdair_operation("GetSQLOutputParameter")
    def get_output_parameter(self, request: Element, caller: Caller) -> Element:
        reply = root(DAIR("GetSQLOutputParameterResponse"))
        for item in items.requested(request, self._items(request, caller), "OutputParameter"):
            reply.append(item.to_xml())
        return reply

    @wsdair_operation("GetSQLCommunicationArea")
    def get_communication_area(self, request: Element, caller: Caller) -> Element:
        """There never is one: a statement that fails makes no resource, and its fault has the database's message."""
        self.derived(request, caller, "SQLResponse")
        items.span(request, 0, "CommunicationsArea item(s)", may_be_empty=True)
        return root(DAIR("GetSQLCommunicationAreaResponse"))

    @wsdair_operation("GetSQLRowsetFactory")
    def get_rowset_factory(self, request: Element, caller: Caller) -> Element:
        response = self.derived(request, caller, "SQLResponse")
        items.span(request, int(bool(response.facts.outcome.kept)), "Rowset item(s)")
        description = properties.description_in(request, "SQLRowset")
        facts = replace(response.facts, interface="SQLRowset", parent=response.name, description=description)
        return self._addresses(DAIR("GetSQLRowsetFactoryResponse"), self.make(caller, facts, response.window).name)

    @wsdair_operation("GetSQLRowsetPropertyDocument")
    def get_rowset_property_document(self, request: Element, caller: Caller) -> Element:
        derived = self.derived(request, caller, "SQLRowset")
        work, outcome = DeferredReply(self.container, caller), derived.facts.outcome
        with execution.page(work, outcome.kept or "", 0, 0, WEB_ROW_SET.element) as empty:
            metadata = argument(markup.parse(b"".join(empty)), "metadata")
        document = properties.of_derived(DAIR("SQLRowsetPropertyDocument"), derived)
        properties.add_rowset(document, metadata, outcome.row_count)
        return document

    @wsdair_operation("GetTuples")
    def get_tuples(self, request: Element, caller: Caller) -> StreamedReply:
        outcome, dataset = self.derived(request, caller, "SQLRowset").facts.outcome, Dataset(request)
        asked = items.span(request, outcome.row_count, "row(s)", may_be_empty=True)

        def reply(work: DeferredReply) -> Reply:
            with execution.page(work, outcome.kept or "", asked.start, len(asked), dataset.row_output) as rows:
                yield from dataset.reply("wsdair", _DATASET, rows)

        return DeferredReply(self.container, caller).streamed(reply)

    def _addresses(self, tag: str, *names: str) -> Element:
        reply = root(tag)
        for name in names:
            add_address(reply, self.handle, name)
        return reply

    def _properties(self, tag: str, scope: Scope, caller: Caller) -> Element:
        may_write = bool(scope.settings.urls_of(caller.name)[1]) and self.host.access.may_write(caller, scope.name)
        may_write = may_write and is_relational(scope.resource)
        return properties.of_published(tag, SCHEME + scope.name, scope.resource.product.name, may_write)

    def _items(self, request: Element, caller: Caller) -> list[ResponseItem]:
        outcome = self.derived(request, caller, "SQLResponse").facts.outcome
        return items.of(DeferredReply(self.container, caller), outcome)

    def _dataset(self, request: Element, caller: Caller, name: items.Name | None, tag: str) -> StreamedReply:
        outcome = self.derived(request, caller, "SQLResponse").facts.outcome
        work = DeferredReply(self.container, caller)
        requested, dataset = items.requested(request, items.of(work, outcome), name), Dataset(request)
        return work.streamed(lambda work: _dataset_of(work, outcome, requested, dataset, tag))

    @contextmanager
    def _recording_refusal(self, request: Element, work: DeferredReply) -> Iterator[None]:
        """For the checks before a statement runs. The edge does not see what a streamed reply raises."""
        try:
            yield
        except GdsError as error:
            resource = scope.name if (scope := self.published.get(name_in(request))) else None
            record = AuditRecord(
                work.caller.name, work.caller.address, resource, self.path, self.operation_for(request, "")
            )
            self.container.audit.refuse(record, error, None)
            raise


def _dataset_of(
    work: DeferredReply, outcome: StatementOutcome, requested: Sequence[ResponseItem], dataset: Dataset, tag: str
) -> Reply:
    kept = outcome.kept if ResponseItem("Rowset") in requested else None
    with execution.page(work, kept, 0, outcome.row_count, dataset.row_output) if kept else nullcontext() as rows:
        yield from dataset.reply("wsdair", tag, rows, [item.to_xml() for item in requested if item.name != "Rowset"])
