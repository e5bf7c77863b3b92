"""The Grid Distributed Query Service: a session whose database is a federation of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gds.access.caller import Caller
from gds.cancellation import Cancellation
from gds.federation.database import Federation
from gds.federation.engines.duck import DuckDb
from gds.federation.schema import Schema
from gds.federation.sources.links import Guarded, InProcess, Link
from gds.federation.sources.service import Published, Service
from gds.kept.store import Store
from gds.perform.activity import Scope
from gds.perform.engine import Engine
from gds.resources.duckdb.process import Bounds
from gds.settings import Limits


def _bounds(limits: Limits) -> Bounds:
    return Bounds(limits.federated_query_megabytes, "limits.federated_query_megabytes", limits.spool_megabytes)


def unbound(limits: Limits, store: Store) -> Federation:
    """What the factory's own scope holds: a federation of nothing."""
    return Federation(Schema({}), DuckDb(_bounds(limits), lambda _: store.scratch()))


class FederatingEngine(Engine):
    """Each request gets a federation that reads as its caller."""

    def __init__(self, scope: Scope, store: Store) -> None:
        super().__init__(scope, {})
        self._store = store

    def scope_for(self, caller: Caller) -> Scope:
        scope = super().scope_for(caller)

        def link(address: str) -> Link:
            return InProcess(scope.container, caller) if scope.container.path_of(address) else Guarded(scope.remotes)

        @contextmanager
        def room(cancellation: Cancellation) -> Iterator[Path]:
            place = scope.container.shares.places("federated_queries").held(caller.name, cancellation)
            with place, self._store.scratch() as folder:
                yield folder

        members = {
            name: Published(name, Service(it, link(it))) for name, it in (scope.settings.federates or {}).items()
        }
        return replace(
            scope,
            resource=Federation(
                Schema(members), DuckDb(_bounds(scope.limits), room), push_down=scope.settings.push_down
            ),
        )
