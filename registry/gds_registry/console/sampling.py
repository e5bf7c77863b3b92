"""A table's first rows, by a query that the console writes."""

from gds.container.calls.data_service import DataService
from gds.core.cancellation import Cancellation
from gds.errors import TimeLimitExceeded
from gds.resources.sql.names import quote_mark, quote_name
from gds.rows.catalog import Table
from gds_registry.console.cells import Grid
from gds_registry.console.request import ConsoleRequest

ROWS = 20
_SECONDS = 10
_WITH_LIMIT = ("SQLite", "PostgreSQL", "Federation", "MariaDB", "MySQL")


def select_from(table: Table, product: str, count: int) -> str:
    schema = [] if table.in_default_schema or not table.schema else [table.schema]
    if product == "Federation":
        schema = [part for it in schema for part in it.split(".", 1)]
    end = f"limit {count}" if product in _WITH_LIMIT else f"fetch first {count} rows only"
    return f"select * from {quote_name(*schema, table.name, mark=quote_mark(product))} {end}"


def sample(visit: ConsoleRequest, sql: str) -> Grid:
    too_slow = TimeLimitExceeded(f"The first rows took more than {_SECONDS} s.", hint="A query may take longer.")
    with (
        DataService.opened(visit.handle(visit.factory), visit.calls) as service,
        Cancellation().or_after(_SECONDS, too_slow) as in_time,
        service.rows(sql, (), in_time) as rows,
    ):
        return Grid.of(rows, ROWS)
