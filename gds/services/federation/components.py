"""Makes the parts of one request's federation: its members, its functions and its engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from gds.core import settings
from gds.resources.duckdb.process import Bounds, Spare
from gds.services.federation.engines.duckdb import DuckDb
from gds.services.federation.engines.spark import loader as spark
from gds.services.federation.evaluation import QueryEngine, Room
from gds.services.federation.functions.library import Library
from gds.services.federation.schema import Member
from gds.services.federation.sources.connections import Reach
from gds.services.federation.sources.registry import GlobalTables
from gds.services.federation.sources.service import Published
from gds.soap import addresses


class Kind(StrEnum):
    SOURCE = "source"
    GLOBAL_SCHEMA = "globalSchema"
    WEB_SERVICE = "webService"
    TABLE = "table"


@dataclass(frozen=True)
class Import:
    """What an owner has listed, or a caller has imported. A web service's name is its address."""

    kind: Kind
    name: str
    address: str
    token: str = field(default="", repr=False)


def listed_in(resource: settings.Resource) -> list[Import]:
    listed = ((name, address.rstrip("/")) for name, address in (resource.federates or {}).items())
    return [
        *(
            Import(Kind.GLOBAL_SCHEMA if it.endswith(addresses.REGISTRY) else Kind.SOURCE, name, it)
            for name, it in listed
        ),
        *(Import(Kind.WEB_SERVICE, it, it) for it in resource.functions),
    ]


def member(imported: Import, reach: Reach) -> Member:
    """It contacts nobody until it is asked."""
    if imported.kind is Kind.GLOBAL_SCHEMA:
        services, scope = reach.listed_by(imported.address, imported.token), reach.scope
        return GlobalTables(
            imported.name, imported.address, services, scope.container.clock, scope.settings.replica_seconds
        )
    return Published(imported.name, reach.service(imported.address, imported.token))


def library(wsdls: Sequence[str], reach: Reach, lost: Sequence[str] = ()) -> Library:
    """It contacts nobody until it is asked."""
    scope = reach.scope
    place = partial(scope.container.shares.places("decoder_processes").held, scope.caller.name)
    return Library(wsdls, scope.remotes, scope.limits, reach.services.wsdls, lost, place)


def engine(resource: settings.Resource, limits: settings.Limits, room: Room, spare: Spare | None) -> QueryEngine:
    bounds = Bounds(limits.federated_query_megabytes, "limits.federated_query_megabytes", limits.spool_megabytes)
    if resource.spark:
        return spark.engine(resource.spark.get_secret_value(), bounds, room, spare, in_ranges=resource.spark_ranges)
    return DuckDb(bounds, room, spare)
