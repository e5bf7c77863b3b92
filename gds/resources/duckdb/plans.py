"""DuckDB's bound plan of a query, before the optimiser, and ways to read it."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from duckdb import DuckDBPyConnection

from gds.errors import SqlError
from gds.resources.duckdb.names import folded
from gds.resources.duckdb.restricted import nodes
from gds.resources.sql.names import quote_name

Node = dict[str, Any]
Location = tuple[Any, Any]


@contextmanager
def placeholder_views(
    connection: DuckDBPyConnection, views: Collection[str], types: Mapping[tuple[str, str], str] | None = None
) -> Iterator[None]:
    """DuckDB cannot write down a plan that reads from Arrow, so views of NULLs hide those views meanwhile.

    `types` has another type for some columns, by view and name.
    """
    for view in views:
        rows, nulls = connection.sql(f"from {view}"), []
        for name, sql_type in zip(rows.columns, rows.types, strict=True):
            null = f"cast(null as {(types or {}).get((view, name), sql_type)})"
            nulls.append(f"{'null' if sql_type.id == 'null' else null} as {quote_name(name)}")
        connection.execute(f"create temp view {view} as select {', '.join(nulls)}")
    try:
        yield
    finally:
        for view in views:
            connection.execute(f"drop view temp.{view}")


@dataclass(frozen=True)
class BoundPlan:
    """A query's bound plan and parse tree, as DuckDB writes them in JSON."""

    tree: Node
    # The statement as DuckDB's parser read it.
    parsed: Node

    @classmethod
    def of(cls, connection: DuckDBPyConnection, sql: str) -> "BoundPlan":
        (written,) = connection.execute("select json_serialize_plan($1), json_serialize_sql($1)", [sql]).fetchall()
        try:
            return cls(*map(json.loads, written))
        except RecursionError:
            raise SqlError("The SQL is nested too deeply.") from None

    @property
    def error(self) -> str | None:
        return str(self.tree["error_message"]) if self.tree["error"] else None

    def is_written(self, cast: Node) -> bool:
        """A cast that DuckDB adds has the location in the SQL of what it casts, though a column then loses its own."""
        (child,) = cast["children"]
        return location(cast) in self._casts if child["type"] == "BOUND_REF" else location(cast) != location(child)

    def uncast(self, node: Node) -> Node:
        """An expression without the casts that DuckDB has added to it."""
        while node["type"] == "OPERATOR_CAST" and not self.is_written(node):
            node = node["children"][0]
        return node

    @cached_property
    def aliases(self) -> set[str]:
        """The new names that the query gives to columns and expressions, folded."""
        names: list[str] = []
        for node in nodes(self.parsed):
            names += [*node.get("column_name_alias", ()), *node.get("aliases", ())]
            if "class" in node and node.get("column_names", [None])[-1] != node.get("alias"):
                names.append(node.get("alias", ""))
        return set(map(folded, names))

    @cached_property
    def _casts(self) -> set[Location]:
        return {location(node) for node in nodes(self.parsed) if node.get("class") == "CAST"}


def operands(parent: Node) -> Iterator[Node]:
    return (operand for _, operand in keyed_operands(parent))


def keyed_operands(parent: Node) -> Iterator[tuple[str, Node]]:
    """The expressions straight below a node, each with the key that it is under."""
    for key, value in parent.items():
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, dict) and "expression_class" in child:
                yield key, child


def type_of(node: Node) -> Node:
    """A constant has only its value's."""
    sql_type: Node = node.get("return_type") or node.get("value", {}).get("type", {"id": ""})
    return sql_type


def value_type_of(node: Node) -> Node:
    """Of a list, the type of its elements."""
    sql_type = type_of(node)
    while sql_type["id"] in ("LIST", "ARRAY") and sql_type.get("type_info"):
        sql_type = sql_type["type_info"]["child_type"]
    return sql_type


def outputs(operator: Node) -> list[Node]:
    if operator["type"] == "LOGICAL_PROJECTION":
        return list(operands(operator))
    return [output for child in operator["children"] for output in outputs(child)]


def compared_outputs(operator: Node) -> list[Node]:
    """The columns whose values an EXCEPT or an INTERSECT compares. Any other node has none."""
    return outputs(operator) if operator.get("type") in ("LOGICAL_EXCEPT", "LOGICAL_INTERSECT") else []


def location(node: Node) -> Location:
    return node.get("query_location"), node.get("query_location_length")


def function_name(node: Node) -> str:
    return str(node.get("qname", {}).get("path", [""])[-1])


def text_constant(node: Node) -> str | None:
    is_text = node["type"] == "VALUE_CONSTANT" and type_of(node)["id"] == "VARCHAR"
    return node["value"].get("value") if is_text else None
