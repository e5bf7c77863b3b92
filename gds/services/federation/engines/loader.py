"""Chooses a federation's query engine. The `spark` extra is loaded only for one that names a cluster."""

from gds.core import settings
from gds.core.process import Template
from gds.errors import BadSetting
from gds.resources.duckdb.process import DuckDbLimits
from gds.services.federation.engines.duckdb import DuckDb
from gds.services.federation.query_state import QueryEngine, Workspace
from gds.services.federation.settings import FederationLimits, FederationResource


def query_engine(
    section: settings.Resource, all_limits: settings.Limits, workspace: Workspace, template: Template
) -> QueryEngine:
    resource, limits = FederationResource.of(section), FederationLimits.of(all_limits)
    bounds = DuckDbLimits(limits.federated_query_megabytes, "limits.federated_query_megabytes", limits.spool_megabytes)
    if resource.spark:
        url = resource.spark.get_secret_value()
        return spark_engine(url, bounds, workspace, template, in_ranges=resource.spark_ranges)
    return DuckDb(bounds, workspace, template)


def spark_engine(
    url: str, bounds: DuckDbLimits, workspace: Workspace, template: Template, *, in_ranges: bool
) -> QueryEngine:
    if not url.startswith("sc://"):
        raise BadSetting("A federation's `spark` is not a Spark Connect address.", hint="Write sc://HOST:PORT.")
    try:
        from gds.services.federation.engines.spark.engine import Spark
    except ModuleNotFoundError as error:
        raise BadSetting(
            f"A federation's `spark` needs the package {error.name}.",
            hint="Install the service with its extra: pip install '.[spark]'.",
        ) from None
    return Spark(url, bounds, workspace, template, in_ranges)
