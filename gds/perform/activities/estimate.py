"""The cost of a query, without running it."""

from typing import cast

import pyarrow as pa

from gds.perform.activities.sql import SqlQueryStatement
from gds.perform.activity import Context
from gds.resources.relational import Estimates
from gds.rows import Column, Kind, schema_of

# A planner's count for a large join outgrows 64 bits.
_COLUMNS = (
    Column("rows", Kind.DECIMAL, "numeric"),
    Column("bytes", Kind.DECIMAL, "numeric"),
    Column("plan", Kind.TEXT, "text"),
    Column("note", Kind.TEXT, "text"),
)


class SqlEstimate(SqlQueryStatement):
    """The activity that estimates a query without running it. It gives a row for each set of parameters."""

    element = "sqlEstimate"
    needs = Estimates  # type: ignore[assignment]

    def run(self, context: Context) -> None:
        statement, runs = self._read(context)
        result, schema = context.rows(self.outputs[0]), schema_of(_COLUMNS)
        with context.turn() as view:
            # A snapshot need not estimate: it holds no writes that the resource would miss.
            database = view if isinstance(view, Estimates) else cast(Estimates, self.scope.resource)
            result.begin(_COLUMNS)
            for parameters in runs.each:
                found = vars(database.estimate(statement, parameters, context.cancellation))
                texts = {name: [None if value is None else str(value)] for name, value in found.items()}
                result.write(pa.RecordBatch.from_pydict(texts, schema=schema))
