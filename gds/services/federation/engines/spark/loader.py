"""Loads the engine, and with it the `spark` extra, only for a federation that names a cluster."""

from gds.core.process import SpareProcess
from gds.errors import BadSetting
from gds.resources.duckdb.process import DuckDbLimits
from gds.services.federation.evaluation import QueryEngine, Workspace


def engine(
    url: str, bounds: DuckDbLimits, room: Workspace, spare: SpareProcess | None, *, in_ranges: bool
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
    return Spark(url, bounds, room, spare, in_ranges)
