"""Reads DuckDB's plan of a query, and refuses one that would round a value unasked or take it for its text."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any, NoReturn

from gds.errors import SqlError, ValueDoesNotFit
from gds.federation.engines.duck_tables import Table
from gds.federation.engines.duck_types import FLOAT_DIGITS, shown, survives
from gds.resources.duckdb import values
from gds.resources.duckdb.contained import nodes

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Node = dict[str, Any]
Place = tuple[object, object]

# They work out a new number, which is as inexact as any float.
_ARITHMETIC = ("BOUND_FUNCTION", "BOUND_AGGREGATE", "WINDOW_AGGREGATE")


def check(connection: "DuckDBPyConnection", sql: str, tables: Sequence[Table]) -> None:
    (serialised,) = connection.execute("select json_serialize_plan($1), json_serialize_sql($1)", [sql]).fetchall()
    try:
        tree, parsed = map(json.loads, serialised)
    except RecursionError:
        raise SqlError("The SQL is nested too deeply.") from None
    written = {_place(it) for it in nodes(parsed) if it.get("class") == "CAST"}
    if tree["error"]:
        _refuse_unheld(tree["error_message"], tables)
        # It says best what is wrong with the SQL.
        connection.sql(sql)
        raise SqlError(f"The query cannot be checked for rounding: {tree['error_message']}")
    any_unheld, checked = any(it.unheld for it in tables), set[tuple[str, str, str]]()
    for parent in nodes(tree):
        if any_unheld and parent.get("type") in ("LOGICAL_EXCEPT", "LOGICAL_INTERSECT"):
            _refuse_unheld(str([_type(it) for side in parent["children"] for it in _outputs(side)]), tables)
        _check_interpolation(parent, written)
        for node in _operands(parent):
            if any_unheld and not _may_take_unheld(parent, written):
                _refuse_unheld(str(_type(node)), tables)
            if node["type"] != "OPERATOR_CAST" or _is_written(node, written):
                continue
            if (to := _type(node)["id"]) not in FLOAT_DIGITS:
                _check_places(node["children"][0], _type(node))
            elif parent.get("type") not in _ARITHMETIC:
                for table, name in _sources(node["children"][0], tables):
                    if (
                        table.held[name].digits > FLOAT_DIGITS[to]
                        and (key := (table.scan.name, name, to)) not in checked
                    ):
                        checked.add(key)
                        _check_floats(connection, table, name, to)


def _operands(parent: Node) -> Iterator[Node]:
    for value in parent.values():
        for it in value if isinstance(value, list) else [value]:
            if isinstance(it, dict) and "expression_class" in it:
                yield it


def _type(node: Node) -> Node:
    """A constant has only its value's."""
    sql_type: Node = node.get("return_type") or node.get("value", {}).get("type", {"id": ""})
    return sql_type


def _outputs(operator: Node) -> list[Node]:
    if operator["type"] == "LOGICAL_PROJECTION":
        return list(_operands(operator))
    return [it for child in operator["children"] for it in _outputs(child)]


def _place(node: Node) -> Place:
    return node.get("query_location"), node.get("query_location_length")


def _is_written(cast: Node, written: Collection[Place]) -> bool:
    """A cast that DuckDB adds has the place in the SQL of what it casts, though a column then loses its own."""
    (child,) = cast["children"]
    return _place(cast) in written if child["type"] == "BOUND_REF" else _place(cast) != _place(child)


def _may_take_unheld(parent: Node, written: Collection[Place]) -> bool:
    match parent:
        case {"type": "LOGICAL_PROJECTION" | "OPERATOR_IS_NULL" | "OPERATOR_IS_NOT_NULL"}:
            return True
        case {"type": "OPERATOR_CAST", "return_type": {"id": "VARCHAR"}}:
            return _is_written(parent, written)
        case {"aggregate_type": "NON_DISTINCT", "qname": {"path": [*_, "count"]}}:
            return True
    return False


def _check_interpolation(node: Node, written: Collection[Place]) -> None:
    match node:
        case {
            "qname": {"path": [*_, "median" | "quantile_cont" | "mad" as name]},
            "children": [first, *_],
        } if _type(first)["id"] == "DECIMAL" and not (first["type"] == "OPERATOR_CAST" and _is_written(first, written)):
            raise ValueDoesNotFit(
                f"DuckDB would cut the {name} of {_named(first, 'a decimal')} to {_places(_type(first))} places.",
                hint="Cast what is in its brackets to double, or to a decimal with the places that you want.",
            )


def _refuse_unheld(types: str, tables: Sequence[Table]) -> None:
    for table in tables:
        for name, why in table.unheld.items():
            if table.mark(name) in types:
                as_text = f"cast({values.quoted(table.scan.columns[name])} as varchar)"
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
    places, value = _places(_type(node)), node.get("value", {})
    if value.get("is_null"):
        return
    if _type(node)["id"] == "VARCHAR":
        if "value" not in value:
            raise SqlError(
                f"The query compares {_named(node, 'text')} with a number, and DuckDB would round the text to match.",
                hint="Cast one side: the text to a number type, or the number to varchar.",
            )
        if _places_of(value["value"]) > kept:
            raise ValueDoesNotFit(f"DuckDB would round {shown(value['value'])}.", hint="Write it without quotes.")
    elif (
        places and places > kept and not (isinstance(it := value.get("value"), int) and it % 10 ** (places - kept) == 0)
    ):
        _refuse_rounding(node, to)


def _places_of(text: str) -> int:
    try:
        return len(f"{Decimal(text):f}".partition(".")[2].rstrip("0"))
    except InvalidOperation:
        return 0


def _refuse_rounding(node: Node, to: Node) -> NoReturn:
    raise ValueDoesNotFit(
        f"DuckDB would round {_named(node, 'a number')} from {_spelled(_type(node))} to {_spelled(to)}, "
        f"because with the numbers beside it that might take more than {values.MOST_DIGITS} digits.",
        hint=f"Cast them all to one type, such as decimal({values.MOST_DIGITS}, {_places(_type(node))}).",
    )


def _named(node: Node, otherwise: str) -> str:
    return next((f"'{it['alias']}'" for it in nodes(node) if it.get("alias")), otherwise)


def _sources(node: Node, tables: Sequence[Table]) -> list[tuple[Table, str]]:
    """The columns that an exact number may come from: those it names or, under another name, all of its type."""
    if _places(_type(node)) is None:
        return []
    columns = [(it, name) for it in tables for name in it.held]
    said = " ".join(it.get("alias", "") for it in nodes(node) if it.get("type") == "BOUND_REF")
    named = [(it, name) for it, name in columns if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", said, re.IGNORECASE)]
    if named or node["type"] != "BOUND_REF" or "(" in said:
        return named
    return [(it, name) for it, name in columns if it.held[name].offered_type == _spelled(_type(node))]


def _check_floats(connection: "DuckDBPyConnection", table: Table, name: str, to: str) -> None:
    if table.held[name].sql_type in FLOAT_DIGITS:
        return
    column = values.quoted(table.scan.columns[name])
    is_kept, most = survives(column, to), 10 ** FLOAT_DIGITS[to]
    if not table.held[name].sql_type.startswith("DECIMAL"):
        is_kept = f"if({column} between -{most} and {most}, true, {is_kept})"
    asked = f"select cast({column} as varchar) from {table.scan.name} where not ({is_kept}) limit 1"
    for (value,) in connection.execute(asked).fetchall():
        raise ValueDoesNotFit(
            f"{table.describe(name)} holds {shown(value)}, which DuckDB would round to set it beside a {to}.",
            hint=f"Cast the {to} to an exact type, or write cast({column} as double) if that is near enough.",
        )
