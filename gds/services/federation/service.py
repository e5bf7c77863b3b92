"""The Grid Distributed Query Service: a session whose database is a federation of its own."""

from collections.abc import Callable, Iterator

from gds.container.access.caller import Caller
from gds.container.audit.record import AuditRecord
from gds.container.ogsi.instance import Parent
from gds.container.ogsi.service import GridService, operation
from gds.container.ogsi.service_data import ServiceData
from gds.errors import GdsError, NotPermitted, TimeLimitExceeded
from gds.markup import GDS, TYPES, Element, element
from gds.services.federation.perform_engine import FederatedScope, FederatingEngine
from gds.services.federation.session import import_schema
from gds.services.federation.session.evaluations import SessionEvaluations
from gds.services.federation.session.imports import SessionImports
from gds.services.federation.settings import FederationLimits
from gds.services.federation.sources.access import Import, ImportKind
from gds.services.session.service import Session


class QueryService(Session):
    """A session of a federation, which can also import sources and shows its running queries."""

    port = "GDQS"
    interfaces = (*Session.interfaces, GDS("GridDistributedQueryService"))
    _engine: Callable[[], FederatingEngine]

    def __init__(self, factory: Parent, path: str, engine: Callable[[], FederatingEngine]) -> None:
        container = engine().scope.container
        most = FederationLimits.of(container.limits).federated_sources
        self._imports = SessionImports(container.lease.fence, path, lambda: engine().listed, most)
        self._evaluations = SessionEvaluations(self)
        self._await_sources: Callable[[], object] = lambda: None
        super().__init__(factory, path, lambda: engine().for_session(self._imports, self._evaluations.observe))

    @operation("importSchema")
    def import_schema(self, request: Element, caller: Caller) -> Element:
        scope = self._engine().scope
        if not scope.settings.free_sql:
            raise NotPermitted(
                f"The resource '{scope.name}' runs only the requests that its owner has published.",
                hint="They are written for the owner's sources, so it takes no others.",
            )
        seconds = scope.limits.query_seconds
        too_slow = TimeLimitExceeded(f"The import took more than {seconds:g} s (limits.query_seconds).")
        record = AuditRecord(caller.name, caller.address, scope.name, self.path, "importSchema")
        with self.container.audit.recording(record, request), self._ending.or_after(seconds, too_slow) as in_time:
            access = self._engine().trial_access(caller)
            imports = import_schema.resolve_imports(request, access, self._imports.check, in_time)
            self._imports.add(imports)
        return element(GDS("importSchemaResponse"), *(_describe(GDS("imported"), imported) for imported in imports))

    def service_data(self, caller: Caller) -> ServiceData:
        if caller.name != self.owner:
            return super().service_data(caller)
        return super().service_data(caller) | {
            TYPES("federationMember"): self._members,
            TYPES("functions"): lambda tag: self._functions(tag, caller),
            TYPES("evaluation"): lambda tag: [element(tag, service.handle) for service in self._evaluations.live()],
        }

    def part(self, name: str) -> GridService | None:
        return self._evaluations.find(name)

    def _members(self, tag: str) -> Iterator[Element]:
        members = self._imports.members()
        yield from (_describe(tag, imported) for imported in members.imports)
        for upload in members.uploads:
            yield element(tag, attributes={"name": upload.name, "kind": ImportKind.TABLE})
        yield from (element(tag, attributes={"name": name, "kind": kind, "lost": True}) for name, kind in members.lost)

    def _functions(self, tag: str, caller: Caller) -> Iterator[Element]:
        scope = self._engine().scope_for(caller)
        assert isinstance(scope, FederatedScope)
        with self.container.quotas.semaphore("schema_readings", scope.name).held(caller.name, self._ending):
            yield from scope.library.service_data(tag, self._ending)

    def _close(self, refusal: GdsError, reason: GdsError) -> None:
        super()._close(refusal, reason)
        self._await_sources = self._imports.close(refusal)

    def _release_transaction(self, seconds: float | None = None) -> None:
        super()._release_transaction(seconds)
        self._await_sources()


def _describe(tag: str, imported: Import) -> Element:
    return element(tag, attributes={"name": imported.name, "kind": imported.kind, "address": imported.address})
