"""The service data that describes a resource, shared by its factory and its sessions."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from gds import markup
from gds.container.access.caller import Caller
from gds.container.ogsi.service_data import ServiceData
from gds.core.cancellation import Cancellation
from gds.core.files import FilePath
from gds.core.settings import MEGABYTE
from gds.errors import TimeLimitExceeded
from gds.markup import TYPES, Element, element
from gds.perform.activity import Scope
from gds.perform.engine import Engine
from gds.perform.quotas import ReadQuota
from gds.resources.relational import Database, FindsTables
from gds.resources.tree.base import format_path
from gds.resources.tree.store import TreeResource
from gds.soap import catalog, lifetime

_COUNTING_SECONDS = 30


def resource_data(engine: Engine, caller: Caller) -> ServiceData:
    scope = engine.scope_for(caller)
    name, resource = scope.name, scope.resource
    product = resource.product
    data: ServiceData = {
        TYPES("dataResource"): lambda tag: [element(tag, name)],
        TYPES("driverType"): lambda tag: [element(tag, product.driver)],
        TYPES("dataResourceManagementSystem"): lambda tag: [
            element(tag, product.name, attributes={"version": product.version})
        ],
        TYPES("remote"): lambda tag: [
            element(tag, attributes={"name": root.remote, "url": root, "write": writable})
            for root, writable in scope.remotes.usable()
        ],
        TYPES("limits"): lambda tag: [element(tag, *_limits(scope))],
        TYPES("load"): lambda tag: [element(tag, attributes=_load(scope))],
        TYPES("activitiesSupported"): lambda tag: [element(tag, name) for name in engine.language.activities],
        TYPES("performDocumentSchema"): lambda tag: [element(tag, markup.parse(engine.language.schema_text))],
    }
    if isinstance(resource, Database):
        data[TYPES("databaseSchema")] = lambda _: [_tables(scope)]
    if isinstance(resource, TreeResource):
        data[TYPES("collectionSchema")] = lambda tag: [
            element(tag, *_collections(scope, resource), attributes={"dataResource": name})
        ]
    return data


def _limits(scope: Scope) -> Iterator[Element]:
    """Each under the name of its setting. A quota also says how much of it the caller has used."""
    limits, quota = scope.container.quotas.in_force(), ReadQuota(scope.container, scope.caller.name)
    rows, size = quota.used()
    used = {"quota_rows": rows, "quota_megabytes": f"{size / MEGABYTE:.6f}"}
    for name, value in limits.items():
        usage = {"used": used[name], "renewed": lifetime.format_time(quota.renewal())} if name in used else {}
        yield element(TYPES("limit"), f"{value:.15g}", attributes={"name": name, **usage})


def _load(scope: Scope) -> dict[str, object]:
    semaphores = (
        scope.container.quotas.semaphore(limit, scope.name) for limit in ("running_requests", "running_transfers")
    )
    running, queued = map(sum, zip(*(semaphore.in_use() for semaphore in semaphores), strict=True))
    machine = f"{os.getloadavg()[0]:.2f}"
    return {"running": running, "queued": queued, "machine": machine, "processors": os.cpu_count() or 1}


@contextmanager
def _schema_slot(
    scope: Scope, seconds: float, too_slow: TimeLimitExceeded, cancellation: Cancellation
) -> Iterator[Cancellation]:
    """Service data uses the resource without being a request, so it has slots of its own."""
    with (
        scope.container.quotas.semaphore("schema_readings", scope.name).held(scope.caller.name, cancellation),
        cancellation.or_after(seconds, too_slow) as in_time,
    ):
        yield in_time


def tables_of(scope: Scope) -> list[catalog.Table]:
    with catalog_slot(scope, Cancellation()) as in_time:
        return scope.resource.tables(in_time) if isinstance(scope.resource, Database) else []


def tables_named(scope: Scope, name: str, cancellation: Cancellation) -> list[catalog.Table]:
    """Empty if the resource can only list all of its tables."""
    with catalog_slot(scope, cancellation) as in_time:
        return scope.resource.tables_named(name, in_time) if isinstance(scope.resource, FindsTables) else []


def catalog_slot(scope: Scope, cancellation: Cancellation) -> AbstractContextManager[Cancellation]:
    seconds = scope.limits.query_seconds
    too_slow = TimeLimitExceeded(f"Reading the schema took more than {seconds:g} s (limits.query_seconds).")
    return _schema_slot(scope, seconds, too_slow, cancellation)


def _tables(scope: Scope) -> Element:
    schema = catalog.to_xml(scope.name, tables_of(scope))
    if not scope.settings.free_sql:
        schema.set("freeSql", "false")
    return schema


def _collections(scope: Scope, store: TreeResource) -> Iterator[Element]:
    """Each collection or directory, with the number of documents or files directly in it."""
    counts: dict[FilePath, int] = {(): 0}
    too_slow = TimeLimitExceeded(f"The resource cannot be counted in {_COUNTING_SECONDS} s.", hint="List it in parts.")
    with _schema_slot(scope, _COUNTING_SECONDS, too_slow, Cancellation()) as in_time:
        for entry in store.walk(store.stat((), in_time).path, True, in_time):
            if entry.is_folder:
                counts[entry.path] = 0
            else:
                counts[entry.path[:-1]] += 1
    for path, count in counts.items():
        yield element(TYPES("collection"), attributes={"path": f"/{format_path(path)}", "resourceCount": count})
