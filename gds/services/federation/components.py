"""Makes the parts of one request's federation: its members, its functions and its engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from gds.core import settings
from gds.core.process import SpareProcess
from gds.resources.duckdb.process import DuckDbLimits
from gds.services.federation.engines.duckdb import DuckDb
from gds.services.federation.engines.spark import loader as spark
from gds.services.federation.evaluation import QueryEngine, Workspace
from gds.services.federation.functions.library import FunctionLibrary
from gds.services.federation.schema import Member
from gds.services.federation.settings import FederationLimits, FederationResource
from gds.services.federation.sources.connections import SourceAccess
from gds.services.federation.sources.registry import GlobalTables
from gds.services.federation.sources.service import ServiceTables
from gds.soap import addresses


class ImportKind(StrEnum):
    SOURCE = "source"
    GLOBAL_SCHEMA = "globalSchema"
    WEB_SERVICE = "webService"
    TABLE = "table"


@dataclass(frozen=True)
class Import:
    """What an owner has listed, or a caller has imported. A web service's name is its address."""

    kind: ImportKind
    name: str
    address: str
    token: str = field(default="", repr=False)


def listed_in(section: settings.Resource) -> list[Import]:
    resource = FederationResource.of(section)
    listed = ((name, address.rstrip("/")) for name, address in (resource.federates or {}).items())
    return [
        *(
            Import(ImportKind.GLOBAL_SCHEMA if it.endswith(addresses.REGISTRY) else ImportKind.SOURCE, name, it)
            for name, it in listed
        ),
        *(Import(ImportKind.WEB_SERVICE, it, it) for it in resource.functions),
    ]


def member(imported: Import, reach: SourceAccess) -> Member:
    """It contacts nobody until it is asked."""
    if imported.kind is ImportKind.GLOBAL_SCHEMA:
        services, scope = reach.listed_by(imported.address, imported.token), reach.scope
        return GlobalTables(
            imported.name,
            imported.address,
            services,
            scope.container.clock,
            FederationResource.of(scope.settings).replica_seconds,
        )
    return ServiceTables(imported.name, reach.service(imported.address, imported.token))


def library(wsdls: Sequence[str], reach: SourceAccess, lost: Sequence[str] = ()) -> FunctionLibrary:
    """It contacts nobody until it is asked."""
    scope = reach.scope
    place = partial(scope.container.quotas.semaphore("decoder_processes").held, scope.caller.name)
    return FunctionLibrary(wsdls, scope.remotes, scope.limits, reach.services.wsdls, lost, place)


def engine(
    section: settings.Resource, all_limits: settings.Limits, room: Workspace, spare: SpareProcess | None
) -> QueryEngine:
    resource, limits = FederationResource.of(section), FederationLimits.of(all_limits)
    bounds = DuckDbLimits(limits.federated_query_megabytes, "limits.federated_query_megabytes", limits.spool_megabytes)
    if resource.spark:
        return spark.engine(resource.spark.get_secret_value(), bounds, room, spare, in_ranges=resource.spark_ranges)
    return DuckDb(bounds, room, spare)
