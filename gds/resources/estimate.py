"""What a database expects a query to cost, without running it."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from gds.core.cancellation import Cancellation
from gds.resources.relational import Parameter
from gds.resources.sql.statement import Statement
from gds.rows.catalog import Estimate

HIDDEN_ROWS = Estimate(
    note="Rows, bytes and the plan are unknown: they would tell of rows that this login may not read, "
    "behind a view or a row policy."
)


@runtime_checkable
class Estimates(Protocol):
    """A database, and each of its transactions."""

    def estimate(self, statement: Statement, parameters: Sequence[Parameter], cancellation: Cancellation) -> Estimate:
        """Plan the query. Planning can run parts of it, so it is contained as `query` is."""
