"""Works around DuckDB where it takes one value for another that is equal to it, though a function can tell them apart.

Such pairs are 0.0 and -0.0, a month and 30 days, and 'ABC' and 'abc' under `collate nocase`.
"""

from collections.abc import Iterable, Iterator, Sequence

from duckdb import DuckDBPyConnection

from gds.errors import ValueDoesNotFit
from gds.resources.duckdb import plans
from gds.resources.duckdb.column_types import abbreviate
from gds.resources.duckdb.plans import BoundPlan, Node
from gds.resources.duckdb.restricted import nodes
from gds.resources.duckdb.tables import TypedTable

# They move a filter past a set operation, DISTINCT, GROUP BY, a window or a join, whatever it makes of the keys.
_FILTER_MOVERS = "filter_pushdown,filter_pullup,cte_filter_pusher"
_TYPES = frozenset({"FLOAT", "DOUBLE", "INTERVAL"})
_EQUALITIES = ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM")


def restrain_optimiser(connection: DuckDBPyConnection, plan: BoundPlan) -> None:
    """Filters stay where they are written, if the query both equates such values and computes with them."""
    has_collation = any(node.get("class") == "COLLATE" for node in nodes(plan.parsed))
    at_risk = (_TYPES & _computed_with(plan)) | ({"VARCHAR"} if has_collation else set())
    is_unsafe = at_risk and at_risk & _type_ids(_keys_near_filters(plan.tree))
    connection.execute(f"set disabled_optimizers = '{_FILTER_MOVERS if is_unsafe else ''}'")


def check_correlations(connection: DuckDBPyConnection, plan: BoundPlan, tables: Sequence[TypedTable]) -> None:
    """With or without its optimiser, DuckDB runs a correlated subquery once for all outer values that are equal."""
    outer = (column for node in nodes(plan.tree) for column in node.get("duplicate_eliminated_columns", ()))
    at_risk = _TYPES & _type_ids(outer)
    for table in tables if at_risk & _computed_with(plan) else ():
        for name in (name for name, exact in table.types.items() if (exact.element or exact).sql_type in at_risk):
            one, other = (f"{aggregate}(cast(v as varchar))" for aggregate in ("min", "max"))
            asked = f"select {one}, {other} from {table.values_sql(name)} group by v having {one} <> {other} limit 1"
            for pair in connection.execute(asked).fetchall():
                raise ValueDoesNotFit(
                    f"{table.describe(name)} holds {' and '.join(map(abbreviate, pair))}, "
                    "which DuckDB would take for one value in a correlated subquery.",
                    hint="Write the subquery as a join.",
                )


def _computed_with(plan: BoundPlan) -> set[str]:
    """The types that go to a function or a cast. A comparison gives the same for equal values."""
    calls = (node for node in nodes(plan.tree) if node.get("type") in ("BOUND_FUNCTION", "OPERATOR_CAST"))
    return _type_ids(operand for call in calls for operand in plans.operands(call))


def _keys_near_filters(tree: Node) -> Iterator[Node]:
    """The expressions whose equal values an operator takes for one, where a filter could be moved past that."""
    waiting = [(operator, False) for operator in tree["plans"]]
    while waiting:
        operator, is_filtered = waiting.pop()
        kind = operator["type"]
        yield from plans.compared_outputs(operator)
        own = list(nodes({key: value for key, value in operator.items() if key != "children"}))
        for node in own:
            if str(node.get("comparison") or node.get("type")) in _EQUALITIES and _compares_columns(node):
                yield from plans.operands(node)
            if is_filtered:
                yield from (key for kind in ("groups", "distinct_targets", "partitions") for key in node.get(kind, ()))
        is_filtered = is_filtered or kind == "LOGICAL_FILTER" or kind.endswith(("_JOIN", "_CTE"))
        waiting += ((child, is_filtered) for child in operator["children"])


def _compares_columns(comparison: Node) -> bool:
    return all(any(node.get("type") == "BOUND_REF" for node in nodes(side)) for side in plans.operands(comparison))


def _type_ids(expressions: Iterable[Node]) -> set[str]:
    """Also of the members of lists and structs."""
    return {type_node["id"] for node in expressions for type_node in nodes(plans.type_of(node)) if "id" in type_node}
