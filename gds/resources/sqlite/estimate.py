"""Asks SQLite how it would run a query."""

import sqlite3
from collections.abc import Sequence

from gds.resources.relational import Parameter
from gds.resources.sql.statement import Statement
from gds.resources.sqlite import statements
from gds.rows.catalog import Estimate


def estimate(connection: sqlite3.Connection, statement: Statement, parameters: Sequence[Parameter]) -> Estimate:
    """Leaves the connection unable to write, until `query_only` is turned off."""
    bound = statements.SqliteQuery(connection, statement).bind(parameters)
    depths, lines = {0: -1}, []
    for step, parent, _, detail in connection.execute(f"explain query plan {bound.sql}", bound.values):
        depths[step] = depths.get(parent, -1) + 1
        lines.append("  " * depths[step] + detail.encode(errors="backslashreplace").decode())
    connection.set_authorizer(None)
    return Estimate(plan="\n".join(lines), note="Rows and bytes are unknown: SQLite does not estimate them.")
