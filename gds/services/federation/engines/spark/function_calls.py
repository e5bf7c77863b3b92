"""What Spark's workers do for a query's calls of web services."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.errors import LimitExceeded
from gds.services.federation.engines.spark import faults
from gds.services.federation.plan import Arguments, Function


@dataclass(frozen=True)
class FunctionCaller:
    function: Function
    # One task's share of the query's limit.
    most_calls: int

    def results(self, batches: Iterator[Any]) -> Iterator[pa.Array]:
        """Each batch is a column that only counts its rows, then the arguments."""
        known: dict[Arguments, str | None] = {}
        with faults.reported():
            for batch in batches:
                columns = batch if isinstance(batch, tuple) else (batch,)
                rows = [row[1:] for row in zip(*(it.to_pylist() for it in columns), strict=True)]
                new = [row for row in dict.fromkeys(rows) if row not in known and None not in row]
                if len(known) + len(new) > self.most_calls:
                    raise LimitExceeded(
                        f"The query calls {self.function.name}() more often than one of Spark's tasks may: "
                        f"{self.most_calls} times, which is its share of limits.function_calls."
                    )
                known.update(zip(new, self.function.call(new, Cancellation()), strict=True))
                yield pa.array(map(known.get, rows), pa.string())


def register(spark: Any, name: str, caller: FunctionCaller) -> None:
    from pyspark.sql.types import StringType
    from pyspark.util import PythonEvalType

    # Spark moves no filter past a function that is not deterministic.
    kind = PythonEvalType.SQL_SCALAR_ARROW_ITER_UDF
    spark.client.register_udf(caller.results, StringType(), name, kind, deterministic=False)
