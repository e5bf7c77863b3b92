"""Finds what a query needs of the files, in DuckDB's own parse tree. It runs in DuckDB's process."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from duckdb import DuckDBPyConnection

from gds.errors import SqlError
from gds.resources.duckdb import restricted
from gds.resources.duckdb.names import folded
from gds.resources.duckdb.parse_tree import Select
from gds.resources.duckdb.plans import Node
from gds.resources.duckdb.restricted import nodes
from gds.resources.sql.names import quote_name
from gds.rows.formats.reading.row_groups import ANY_ROW, Condition, Constant

# The test of a column on the left, and of one on the right.
_TESTS = {
    "COMPARE_EQUAL": ("in", "in"),
    **dict.fromkeys(("COMPARE_LESSTHAN", "COMPARE_LESSTHANOREQUALTO"), ("<=", ">=")),
    **dict.fromkeys(("COMPARE_GREATERTHAN", "COMPARE_GREATERTHANOREQUALTO"), (">=", "<=")),
}
_LITERALS = {"INTEGER": "number", "NUMERIC": "number", "STRING": "text"}
_CASTS = {"double": "float", "date": "date", "timestamp": "timestamp"}
_LOCATION = ("class", "type", "query_location", "query_location_length")


def outline_of(connection: DuckDBPyConnection, sql: str) -> dict[str, Any]:
    """The fields of a `jobs.Outline`. It refuses SQL that is not one query of tables."""
    tree: Node = {}
    # The check says what is wrong with SQL that cannot be parsed.
    with suppress(KeyError, IndexError, RecursionError):
        tree = Select(connection, sql).node
    ctes = {folded(entry["key"]) for node in nodes(tree) if "cte_map" in node for entry in node["cte_map"]["map"]}
    references = [node for node in nodes(tree) if node.get("type") == "BASE_TABLE"]
    for path in (table["qualified_name"]["path"] for table in references):
        if len(path) > 1 and folded(path[0]) != "recurring":
            hint = f"Put a file's whole path in double quotes, as in {quote_name('.'.join(path))}."
            raise SqlError(f"There is no table {quote_name(*path)}.", hint=hint)
    restricted.check(connection, sql, {quote_name(table["table_name"]) for table in references})
    filtered = {id(table): condition for node in nodes(tree) for table, condition in _filtered_tables(node)}
    conditions: dict[str, list[Condition]] = {}
    for table in references:
        conditions.setdefault(table["table_name"], []).append(filtered.get(id(table), ANY_ROW))
    return {
        "conditions": {name: ("or", each) if len(each) > 1 else each[0] for name, each in conditions.items()},
        "maybe_ctes": [name for name in conditions if folded(name) in ctes],
        "columns": _columns(tree, references),
        **_plain_selection(tree),
    }


def _columns(tree: Node, tables: list[Node]) -> list[str] | None:
    """Every name that could be a column's, or None if the query can use a column without naming it."""
    names: set[str] = set()
    for node in nodes(tree):
        is_implicit = node.get("ref_type") == "NATURAL" or node.get("type") == "PIVOT"
        if is_implicit or node.get("class") in ("STAR", "POSITIONAL_REFERENCE"):
            return None
        names.update(map(folded, [*node.get("column_names", ()), *node.get("using_columns", ())]))
    whole_rows = {folded(node["column_names"][-1]) for node in nodes(tree) if node.get("class") == "COLUMN_REF"}
    if any(table["column_name_alias"] or _alias(table) in whole_rows for table in tables):
        return None
    return sorted(names)


def _alias(table: Node) -> str:
    return folded(table["alias"] or table["table_name"])


def _plain_selection(tree: Node) -> dict[str, Any]:
    """For a query that only selects columns of one table, with or without a limit."""
    parts = ("select_list", "from_table", "modifiers", "cte_map", "aggregate_handling")
    if tree["type"] != "SELECT_NODE" or not _has_only(tree, *parts) or tree["cte_map"]["map"]:
        return {}
    table, items = tree["from_table"], tree["select_list"]
    if not _is_plain_table(table) or tree["aggregate_handling"] != "STANDARD_HANDLING":
        return {}
    match tree["modifiers"]:
        case []:
            limit = None
        case [{"limit_type": "ROW_COUNT", "limit": {"literal": {"kind": "INTEGER", "text": text}}} as modifier] if (
            text.isdecimal() and _has_only(modifier, "limit", "limit_type")
        ):
            limit = int(text)
        case _:
            return {}
    if len(items) == 1 and items[0]["class"] == "STAR" and _has_only(items[0]):
        return {"is_plain": True, "limit": limit}
    if all(item["class"] == "COLUMN_REF" and len(item["column_names"]) == 1 for item in items):
        shown = [(folded(item["column_names"][0]), item.get("alias", "")) for item in items]
        return {"is_plain": True, "limit": limit, "shown": shown}
    return {}


def _has_only(node: Node, *keys: str) -> bool:
    return not any(value for key, value in node.items() if key not in (*keys, *_LOCATION))


def _is_plain_table(table: Node) -> bool:
    return table["type"] == "BASE_TABLE" and _has_only(table, "alias", "table_name", "qualified_name")


def _filtered_tables(select: Node) -> Iterator[tuple[Node, Condition]]:
    """The tables from which rows can be dropped that fail this SELECT's WHERE."""
    is_filtered = select.get("type") == "SELECT_NODE" and select["where_clause"] and not select.get("sample")
    waiting = [select["from_table"]] if is_filtered else []
    while waiting:
        match source := waiting.pop():
            case {"type": "JOIN", "join_type": "INNER", "ref_type": "REGULAR" | "CROSS"} if not (
                source.get("using_columns") or source.get("alias") or source.get("sample")
            ):
                waiting += [source["left"], source["right"]]
            case _ if _is_plain_table(source):
                yield source, _condition(select["where_clause"], _alias(source))


def _condition(node: Node, alias: str) -> Condition:
    """One that holds of every row of the table that the expression lets through."""
    match node["type"]:
        case "CONJUNCTION_AND" | "CONJUNCTION_OR" as word:
            return "and" if word == "CONJUNCTION_AND" else "or", [_condition(part, alias) for part in node["children"]]
        case "COMPARE_BETWEEN":
            ends = ((">=", node["lower"]), ("<=", node["upper"]))
            return "and", [_test(test, node["input"], [end], alias) for test, end in ends]
        case "COMPARE_IN":
            return _test("in", node["children"][0], node["children"][1:], alias)
        case comparison if comparison in _TESTS and node["class"] == "COMPARISON":
            (test, reverse), left, right = _TESTS[comparison], node["left"], node["right"]
            return "and", [_test(test, left, [right], alias), _test(reverse, right, [left], alias)]
    return ANY_ROW


def _test(test: str, column: Node, operands: list[Node], alias: str) -> Condition:
    *qualifier, name = map(folded, column["column_names"] if column["class"] == "COLUMN_REF" else [""])
    constants = list(map(_constant, operands))
    return (test, name, constants) if name and qualifier in ([], [alias]) and all(constants) else ANY_ROW


def _constant(node: Node) -> Constant | None:
    match node:
        case {"class": "CONSTANT", "literal": {"kind": kind, "text": text}} if kind in _LITERALS:
            return _LITERALS[kind], text
        case {"class": "CAST", "child": {"literal": {"kind": "STRING", "text": text}}, "type_expr": to} if (
            _has_only(to, "type_name", "qualified_name") and to.get("type_name", "").lower() in _CASTS
        ):
            return _CASTS[to["type_name"].lower()], text
    return None
