"""Reads DuckDB's plan of a query, and refuses one that would round a value unasked or take it for its text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from itertools import islice, zip_longest
from typing import NoReturn

from duckdb import DuckDBPyConnection

from gds.errors import SqlError, ValueDoesNotFit
from gds.resources.duckdb import values
from gds.resources.duckdb.column_types import FLOAT_DIGITS, abbreviate, round_trips
from gds.resources.duckdb.names import folded
from gds.resources.duckdb.parse_tree import Select, without_locations
from gds.resources.duckdb.plans import (
    BoundPlan,
    Node,
    compared_outputs,
    function_name,
    operands,
    type_of,
    value_type_of,
)
from gds.resources.duckdb.restricted import nodes
from gds.resources.duckdb.tables import TypedTable
from gds.resources.sql.names import quote_name

# They work out a new number, which is as inexact as any float.
_ARITHMETIC = ("BOUND_FUNCTION", "BOUND_AGGREGATE", "WINDOW_AGGREGATE")
_INTERPOLATING = ("median", "quantile_cont", "mad")
_CUT, _MOST_CASTS = "a decimal that would be cut", 100


def check(connection: DuckDBPyConnection, plan: BoundPlan, tables: Sequence[TypedTable]) -> None:
    any_inexact, checked = any(table.inexact for table in tables), set[tuple[str, str, str]]()
    for parent in nodes(plan.tree):
        if any_inexact and (compared := compared_outputs(parent)):
            refuse_inexact(str(list(map(type_of, compared))), tables)
        _check_interpolation(parent, plan)
        for node in operands(parent):
            if any_inexact and not _may_take_inexact(parent, plan):
                refuse_inexact(str(type_of(node)), tables)
            if node["type"] != "OPERATOR_CAST" or plan.is_written(node):
                continue
            if (to := value_type_of(node)["id"]) not in FLOAT_DIGITS:
                _check_places(node["children"][0], value_type_of(node))
            elif parent.get("type") not in _ARITHMETIC or any(map(_is_list, operands(parent))):
                for table, name in _sources(node["children"][0], plan, tables):
                    key = (table.scan.name, name, to)
                    if table.types[name].digits > FLOAT_DIGITS[to] and key not in checked:
                        checked.add(key)
                        _check_floats(connection, table, name, to)


def _is_list(node: Node) -> bool:
    return bool(type_of(node)["id"] == "LIST")


def _may_take_inexact(parent: Node, plan: BoundPlan) -> bool:
    match parent:
        case {"type": "LOGICAL_PROJECTION" | "OPERATOR_IS_NULL" | "OPERATOR_IS_NOT_NULL"}:
            return True
        case {"type": "OPERATOR_CAST", "return_type": {"id": "VARCHAR"}}:
            return plan.is_written(parent)
        case {"aggregate_type": "NON_DISTINCT", "qname": {"path": [*_, "count"]}}:
            return True
    return False


def with_float_quantiles(connection: DuckDBPyConnection, sql: str, plan: BoundPlan) -> tuple[str, BoundPlan]:
    """DuckDB would cut the median of decimals to their scale, so it is made a double, as their mean is."""
    if _CUT not in _interpolated(plan):
        return sql, plan
    select = Select(connection, sql)
    if without_locations(Select(connection, select.sql_with()).node) != without_locations(select.node):
        return sql, plan
    # The plan does not say where a call is in the SQL, so the cast is tried on each argument, with its copies.
    copies: dict[str, list[Node]] = defaultdict(list)
    for call in nodes(select.node):
        if call.get("function_name", "").lower() in _INTERPOLATING and call.get("arguments"):
            copies[without_locations(call["arguments"][0])].append(call["arguments"][0])
    to_double = select.item("cast(null as double)")
    for arguments in islice(copies.values(), _MOST_CASTS):
        for argument in arguments:
            argument["expression"] = to_double | {"child": argument["expression"]}
        tried = BoundPlan.of(connection, tried_sql := select.sql_with())
        changes = {pair for pair in zip_longest(_interpolated(plan), _interpolated(tried)) if pair[0] != pair[1]}
        if changes == {(_CUT, "DOUBLE")}:
            sql, plan = tried_sql, tried
        else:
            for argument in arguments:
                argument["expression"] = argument["expression"]["child"]
    return sql, plan


def _interpolated(plan: BoundPlan) -> list[str]:
    """The type of what each median or quantile is taken of."""
    calls = (node for node in nodes(plan.tree) if function_name(node) in _INTERPOLATING and node.get("children"))
    return [_CUT if _cut_operand(call, plan) else type_of(call["children"][0])["id"] for call in calls]


def _cut_operand(node: Node, plan: BoundPlan) -> Node | None:
    if function_name(node) not in _INTERPOLATING or not node.get("children"):
        return None
    first: Node = node["children"][0]
    is_cast = first["type"] == "OPERATOR_CAST" and plan.is_written(first)
    return first if type_of(first)["id"] == "DECIMAL" and not is_cast else None


def _check_interpolation(node: Node, plan: BoundPlan) -> None:
    if first := _cut_operand(node, plan):
        raise ValueDoesNotFit(
            f"DuckDB would cut the {function_name(node)} of {_named(first, 'a decimal')} "
            f"to {_places(type_of(first))} places.",
            hint="Cast what is in its brackets to double, or to a decimal with the places that you want.",
        )


def refuse_inexact(types: str, tables: Sequence[TypedTable]) -> None:
    for table in tables:
        for name, why in table.inexact.items():
            if table.inexact_marker(name) in types:
                as_text = f"cast({quote_name(table.scan.columns[name])} as varchar)"
                raise ValueDoesNotFit(
                    f"{table.describe(name)} holds {why}, so the engine cannot compute with it exactly.",
                    hint=f"Select the column as it is, or write {as_text} to work with its text.",
                )


def _places(sql_type: Node) -> int | None:
    """After the point, if it is an exact number."""
    if sql_type["id"] == "DECIMAL":
        return int(sql_type["type_info"].get("scale", 0))
    return 0 if sql_type["id"].endswith(("INT", "INTEGER")) else None


def _spelled(sql_type: Node) -> str:
    if sql_type["id"] == "DECIMAL":
        return f"DECIMAL({sql_type['type_info']['width']},{_places(sql_type)})"
    return str(sql_type["id"])


def _check_places(node: Node, to: Node) -> None:
    if (kept := _places(to)) is None:
        return
    places, value = _places(value_type_of(node)), node.get("value", {})
    if value.get("is_null"):
        return
    if value_type_of(node)["id"] == "VARCHAR":
        if "value" not in value:
            raise SqlError(
                f"The query compares {_named(node, 'text')} with a number, and DuckDB would round the text to match.",
                hint="Cast one side: the text to a number type, or the number to varchar.",
            )
        # It may be the text of a list.
        if max(map(_places_of, re.split(r"[][,'\"]", str(value["value"])))) > kept:
            raise ValueDoesNotFit(f"DuckDB would round {abbreviate(value['value'])}.", hint="Write it without quotes.")
    elif places and places > kept:
        digits = value.get("value")
        if not isinstance(digits, int) or digits % 10 ** (places - kept):
            _refuse_rounding(node, to)


def _places_of(text: str) -> int:
    try:
        return len(f"{Decimal(text):f}".partition(".")[2].rstrip("0"))
    except InvalidOperation:
        return 0


def _refuse_rounding(node: Node, to: Node) -> NoReturn:
    raise ValueDoesNotFit(
        f"DuckDB would round {_named(node, 'a number')} from {_spelled(value_type_of(node))} to {_spelled(to)}, "
        f"because with the numbers beside it that might take more than {values.MOST_DIGITS} digits.",
        hint=f"Cast them all to one type, such as decimal({values.MOST_DIGITS}, {_places(value_type_of(node))}).",
    )


def _named(node: Node, otherwise: str) -> str:
    return next((f"'{child['alias']}'" for child in nodes(node) if child.get("alias")), otherwise)


def _sources(node: Node, plan: BoundPlan, tables: Sequence[TypedTable]) -> list[tuple[TypedTable, str]]:
    """The columns that an exact number may come from: those it names or, under another name, all of its type."""
    if _places(value_type_of(node)) is None:
        return []
    columns = [(table, name) for table in tables for name in table.types]
    said = " ".join(child.get("alias", "") for child in nodes(node) if child.get("type") == "BOUND_REF")
    named = [
        (table, name) for table, name in columns if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", said, re.IGNORECASE)
    ]
    is_column = node["type"] == "BOUND_REF" or any(
        child.get("type") == "BOUND_REF" and _is_list(child) for child in nodes(node)
    )
    if (named and folded(said) not in plan.aliases) or not is_column or "(" in said:
        return named
    spelled = _spelled(value_type_of(node))
    return [(table, name) for table, name in columns if table.types[name].view_type in (spelled, f"{spelled}[]")]


def _check_floats(connection: DuckDBPyConnection, table: TypedTable, name: str, to: str) -> None:
    if (exact := table.types[name].element or table.types[name]).sql_type in FLOAT_DIGITS:
        return
    column = quote_name(table.scan.columns[name])
    is_kept, most = round_trips("v", to), 10 ** FLOAT_DIGITS[to]
    if not exact.sql_type.startswith("DECIMAL"):
        is_kept = f"if(v between -{most} and {most}, true, {is_kept})"
    asked = f"select cast(v as varchar) from {table.values_sql(name)} where not ({is_kept}) limit 1"
    double = "double[]" if table.types[name].element else "double"
    for (value,) in connection.execute(asked).fetchall():
        raise ValueDoesNotFit(
            f"{table.describe(name)} holds {abbreviate(value)}, which DuckDB would round to set it beside a {to}.",
            hint=f"Cast the {to} to an exact type, or write cast({column} as {double}) if that is near enough.",
        )
