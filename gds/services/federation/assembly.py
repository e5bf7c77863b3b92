"""Gives each request a federation of its own, which reads as its caller."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from gds.container.access.caller import Caller
from gds.container.audit.record import AuditedStream
from gds.core import settings
from gds.core.cancellation import Cancellation
from gds.errors import SourceFailed
from gds.markup import Element
from gds.perform.activity import Scope
from gds.perform.document import PerformDocument
from gds.perform.engine import Engine
from gds.perform.plan import Plan
from gds.services.federation import components, uploads
from gds.services.federation.components import ImportKind
from gds.services.federation.database import Federation
from gds.services.federation.engines.duckdb import new_spare
from gds.services.federation.evaluation import Evaluation, FetchState
from gds.services.federation.functions.library import FunctionLibrary
from gds.services.federation.schema import FederatedSchema
from gds.services.federation.session_imports import Members, SessionImports
from gds.services.federation.settings import FederationLimits, FederationResource
from gds.services.federation.sources.connections import SourceAccess
from gds.services.results.store import ResultStore

Showing = Callable[[Evaluation], AbstractContextManager[object]]


def unbound(resource: settings.Resource, limits: settings.Limits) -> Federation:
    """What the factory's own scope holds, and so what it registers: a federation of nothing."""
    return Federation(FederatedSchema({}), components.engine(resource, limits, lambda _: nullcontext(Path()), None))


@dataclass(frozen=True)
class FederatedScope(Scope):
    library: FunctionLibrary = field(kw_only=True)
    takes_uploads: bool = False
    # The names of the site's own resources that the request has read.
    used: set[str] = field(default_factory=set)
    fetched: dict[tuple[str, str], AuditedStream] = field(default_factory=dict)

    def check_writable(self) -> None:
        """Any reader may upload, because that changes nothing but their own session."""
        if not self.takes_uploads:
            raise uploads.read_only()

    def check_rights(self, *, writes: bool) -> None:
        super().check_rights(writes=writes)
        for resource in self.used.copy():
            self.container.access.check_read(self.caller, resource)

    def sources_read(self) -> list[AuditedStream]:
        return list(self.fetched.values())

    def note(self, evaluation: Evaluation) -> None:
        for fetch in evaluation.fetches.copy():
            if fetch.state is not FetchState.SKIPPED:
                key = fetch.table, fetch.source
                was = self.fetched.get(key, AuditedStream("input", *key, whole=True))
                rows, size = (was.rows or 0) + fetch.rows, (was.bytes or 0) + fetch.bytes
                self.fetched[key] = replace(
                    was, whole=was.whole and fetch.state is FetchState.COMPLETED, rows=rows, bytes=size
                )


class FederatingEngine(Engine):
    """The factory's own serves its service data and its detached requests, which keep no session on a source."""

    def __init__(self, scope: Scope, store: ResultStore) -> None:
        super().__init__(scope, {})
        self.listed = components.listed_in(scope.settings)
        # Its owner closes it.
        self.spare = new_spare()
        self._store = store
        self._additions: SessionImports | None = None
        self._showing: Showing = nullcontext
        self._via: Sequence[str] = ()

    def of_session(self, additions: SessionImports, showing: Showing) -> Self:
        engine = copy(self)
        engine._additions, engine._showing = additions, showing
        return engine

    def asked_via(self, factory: str, via: Sequence[str]) -> Self:
        """For a question on which those federations are waiting."""
        if (mark := hashlib.sha256(factory.encode()).hexdigest()[:16]) in via:
            raise SourceFailed(
                f"The federation '{self.scope.name}' is among its own sources.",
                hint="An owner must take a source out of `federates`, to break the circle.",
            )
        engine = copy(self)
        engine._via = [*via, mark]
        return engine

    def trial(self, caller: Caller) -> SourceAccess:
        """To try sources with. Nothing of them is kept."""
        return SourceAccess(super().scope_for(caller), Members([]).services)

    def scope_for(self, caller: Caller) -> Scope:
        scope = super().scope_for(caller)
        members = self._additions.members() if self._additions else Members(self.listed)
        reach = SourceAccess(scope, members.services, self._via)

        @contextmanager
        def room(cancellation: Cancellation) -> Iterator[Path]:
            place = scope.container.quotas.semaphore("federated_queries").held(caller.name, cancellation)
            with place, self._store.scratch() as folder:
                yield folder

        @contextmanager
        def showing(evaluation: Evaluation) -> Iterator[None]:
            try:
                with self._showing(evaluation):
                    yield
            finally:
                federated.note(evaluation)

        wsdls = [it.address for it in members.imports if it.kind is ImportKind.WEB_SERVICE]
        library = components.library(
            wsdls, reach, [name for name, kind in members.lost if kind is ImportKind.WEB_SERVICE]
        )
        federation = (uploads.UploadDatabase if self._additions else Federation)(
            _schema(members, reach),
            components.engine(scope.settings, scope.limits, room, self.spare),
            showing=showing,
            functions=library.called_by,
            push_down=FederationResource.of(scope.settings).push_down,
            most_scans=FederationLimits.of(scope.limits).federated_scans,
        )
        if self._additions and isinstance(federation, uploads.UploadDatabase):
            tables = {it.name: it for it in members.uploads}
            federation.loading = uploads.UploadWrites(self._additions, self._store, scope, tables)
        common = vars(replace(scope, resource=federation))
        federated = FederatedScope(**common, takes_uploads=bool(self._additions), used=reach.used, library=library)
        return federated

    def prepare(
        self, operation: Element, stored: Mapping[str, Element], caller: Caller, service: str
    ) -> tuple[PerformDocument, Plan | None]:
        asked, plan = super().prepare(operation, stored, caller, service)
        if asked.control:
            raise uploads.read_only()
        if plan:
            uploads.check_writes(plan)
        return asked, plan


def _schema(members: Members, reach: SourceAccess) -> FederatedSchema:
    return FederatedSchema(
        {it.name: components.member(it, reach) for it in members.imports if it.kind is not ImportKind.WEB_SERVICE},
        [it.relation() for it in members.uploads],
        [(name, kind is ImportKind.TABLE) for name, kind in members.lost if kind is not ImportKind.WEB_SERVICE],
    )
