"""One query's own session on a Spark Connect cluster."""

import re
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager, suppress
from typing import Any

import grpc  # type: ignore[import-untyped]
import pyarrow as pa
from grpc_status import rpc_status  # type: ignore[import-untyped]
from pyspark.errors import PySparkException
from pyspark.sql.connect.client.retries import DefaultPolicy
from pyspark.sql.connect.session import SparkSession

from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import GdsError, ServiceUnreachable, SqlError
from gds.rows import BATCH_VALUES
from gds.services.federation.engines.spark import workers

# What the SQL means must not depend on how the cluster is set up.
_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
    "spark.sql.legacy.decimal.retainFractionDigitsOnTruncate": "true",
    "spark.sql.variable.substitute": "false",
    "spark.sql.runSQLOnFiles": "false",
    "spark.sql.groupByOrdinal": "false",
    "spark.sql.crossJoin.enabled": "true",
    "spark.sql.python.filterPushdown.enabled": "false",
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": str(BATCH_VALUES // 10),
}
_RELEASE_SECONDS = 3
_LONGEST_MESSAGE = 600


@contextmanager
def session(url: str, cancellation: Cancellation) -> Iterator[Any]:
    """When the block ends or is cancelled, so do the session's jobs, views and functions."""
    spark = SparkSession(url)
    # By default it would try for ten minutes.
    spark.client.set_retry_policies([DefaultPolicy(max_retries=3)])
    ending = threading.Event()
    closer = threads.start(lambda: _end_session(spark, ending), "spark")
    try:
        with cancellation.calling(ending.set):
            spark.conf._set_all(_SETTINGS, silent=False)
            yield spark
    except (PySparkException, grpc.RpcError, ValueError) as error:
        cancellation.check()
        raise _to_public_error(error) from None
    finally:
        ending.set()
        closer.wait()


def _end_session(spark: Any, ending: threading.Event) -> None:
    def release() -> None:
        with suppress(Exception):
            spark.client.interrupt_all()
            spark.client.release_session()

    ending.wait()
    threads.start(release, "spark").wait(_RELEASE_SECONDS)
    # This ends every call that still waits for a silent cluster.
    spark.client._channel.close()


def thread_pool(spark: Any, count: int) -> Executor:
    """In these it is Spark's "active" session, which a checkpoint needs. No other query's thread can find it."""
    return threads.executor(count, "spark", lambda: setattr(SparkSession._active_session, "session", spark))


def stream_tables(frame: Any) -> Generator[pa.Table, None, None]:
    """The rows as they arrive. Spark's public methods give them all at once, or one by one."""
    client = frame.sparkSession.client
    with closing(client.to_table_as_iterator(frame._plan.to_proto(client), {})) as answers:
        yield from (answer for answer in answers if isinstance(answer, pa.Table))


def _to_public_error(error: Exception) -> GdsError:
    if fault := workers.decode_fault(report := str(error)):
        return fault
    if isinstance(error, ValueError) and not isinstance(error, PySparkException):
        raise error
    hint = "Ask the site's owner to check the cluster that the federation's `spark` names."
    # A worker without this package runs none of our code, so only its traceback can tell.
    if "No module named" in report:
        return ServiceUnreachable("The Spark cluster's Python lacks this service's package.", hint=hint)
    # Spark attaches a status to each of its own errors. A call that fails without one has not got through.
    call = error if isinstance(error, grpc.RpcError) else error.__context__
    if isinstance(call, grpc.RpcError) and not rpc_status.from_call(call):
        return ServiceUnreachable("The Spark cluster cannot be reached, or does not admit this site.", hint=hint)
    # What follows is advice on Spark's settings, the generated SQL and a stack.
    message = re.split(r"\n|SQLSTATE| If necessary set| Use `try_| To return NULL", report.strip())[0]
    return SqlError(f"Spark says: {message[:_LONGEST_MESSAGE].strip()}")
