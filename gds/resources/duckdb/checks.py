"""The checks that every query of our rows passes before DuckDB runs it, so that its answer is exact."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from duckdb import DuckDBPyConnection, Error
from duckdb.sqltypes import DuckDBPyType

from gds.errors import SqlError, ValueDoesNotFit
from gds.resources.duckdb import equal_values, json_checks, plans, rounding, values
from gds.resources.duckdb.comparisons import Comparisons, check_spellings
from gds.resources.duckdb.plans import BoundPlan
from gds.resources.duckdb.tables import TypedTable, show_arrays
from gds.resources.duckdb.text_types import ViewColumn
from gds.rows import Column, Kind


@dataclass(frozen=True)
class CheckedQuery:
    """A query that has passed the checks, and the columns of its result."""

    # To run in the place of the caller's. Its columns may have other names than these.
    sql: str
    columns: list[Column]


def check_query(connection: DuckDBPyConnection, sql: str, tables: Sequence[TypedTable]) -> CheckedQuery:
    """`sql` has passed `restricted.check`. The connection is then set up to run it.

    A query that needs no lists sees arrays as their source's text, which is what a cast to varchar then gives.
    """
    if any(exact.is_nested for table in tables for exact in table.types.values()):
        with suppress(SqlError, ValueDoesNotFit, Error):
            return _check(connection, sql, [show_arrays(connection, table, as_lists=False) for table in tables])
    return _check(connection, sql, [show_arrays(connection, table, as_lists=True) for table in tables])


def _check(connection: DuckDBPyConnection, sql: str, tables: Sequence[TypedTable]) -> CheckedQuery:
    columns = [
        ViewColumn(
            table.scan.name,
            table.scan.columns[name],
            table.describe(name),
            table.value_column(name),
            exact.text_type,
            is_list=exact.element is not None,
        )
        for table in tables
        for name, exact in table.types.items()
    ]
    plan, result = check_comparisons(connection, sql, [table.scan.name for table in tables], columns, tables)
    rounding.check(connection, plan, tables)
    json_checks.check(connection, plan, tables)
    equal_values.check_correlations(connection, plan, tables)
    equal_values.restrain_optimiser(connection, plan)
    return result


def check_comparisons(
    connection: DuckDBPyConnection,
    sql: str,
    views: Collection[str],
    columns: Sequence[ViewColumn],
    tables: Sequence[TypedTable] = (),
) -> tuple[BoundPlan, CheckedQuery]:
    """Only the checks in `comparisons`, which need no rows."""
    comparisons = Comparisons(columns)
    with plans.placeholder_views(connection, views, comparisons.types):
        typed_sql, plan = comparisons.with_typed_constants(connection, sql)
        if tables:
            typed_sql, plan = rounding.with_float_quantiles(connection, typed_sql, plan)
        types = [] if plan.error else connection.sql(typed_sql).types
    if plan.error:
        rounding.refuse_inexact(plan.error, tables)
    # It says best what is wrong with the SQL.
    names = connection.sql(sql).columns
    if plan.error:
        comparisons.refuse_unbound(plan.error)
        raise SqlError(f"The query cannot be checked for rounding: {plan.error}")
    check_spellings(connection, sql, plan, views, columns)
    comparisons.check(plan)
    result = [_column(name, sql_type, comparisons, tables) for name, sql_type in zip(names, types, strict=True)]
    return plan, CheckedQuery(typed_sql, result)


def _column(name: str, sql_type: DuckDBPyType, comparisons: Comparisons, tables: Sequence[TypedTable]) -> Column:
    """A type that the engine lacks keeps its name, so that a later query of these rows does not take it for text."""
    spelled = str(sql_type)
    inexact = [
        (table, column)
        for table in tables
        for column in table.inexact
        if sql_type.id != "enum" and table.inexact_marker(column) in spelled
    ]
    if inexact:
        (table, column), *others = inexact
        source = table.sources[column]
        is_alone = sql_type.id == "union" and not others and not source.loose
        return replace(source, name=name) if is_alone else Column(name, Kind.TEXT, values.TEXT)
    typed = values.column_of(name, sql_type)
    if text_type := comparisons.text_type(typed.labels):
        return text_type.column(name)
    return replace(typed, type_name=comparisons.as_text(typed.type_name))
