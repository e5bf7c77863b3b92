"""Checks whether a filter or a transformation works row by row, and so can be applied to changes."""

from functools import cached_property
from typing import Any

from duckdb import DuckDBPyConnection

from gds.errors import SqlError
from gds.resources.duckdb import restricted
from gds.resources.duckdb.parse_tree import Select
from gds.rows import folded

TABLE = "delivery"

# DuckDB parses these as columns.
_CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_MAKE_ROWS = ("unnest", "unlist")
# With arguments, a function is CONSISTENT_WITHIN_QUERY only for the time zone's sake, which is fixed here.
_FUNCTIONS = """
    select macro_definition, function_type = 'aggregate' or (stability = 'VOLATILE' and function_name <> 'error')
        or (stability = 'CONSISTENT_WITHIN_QUERY' and len(parameters) = 0), function_name
    from duckdb_functions() where function_type in ('scalar', 'aggregate', 'macro')"""
_CLAUSES = {
    "modifiers": "DISTINCT, ORDER BY or LIMIT",
    "group_sets": "GROUP BY",
    "having": "HAVING",
    "qualify": "QUALIFY",
    "sample": "a sample",
}


class TransformQuery(Select):
    """A filter or a transformation, as DuckDB parses it."""

    def __init__(self, connection: DuckDBPyConnection, rule: str, sql: str, has_changes: bool) -> None:
        """It refuses a query that is not allowed, or that cannot be applied to changes."""
        restricted.check(connection, sql, [TABLE])
        super().__init__(connection, sql)
        # What keeps it from being applied row by row.
        self.obstacle = self._shape_obstacle() or self._expression_obstacle()
        if has_changes and self.obstacle:
            raise SqlError(
                f"The {rule} has {self.obstacle}, so it cannot be applied to changes, which come row by row.",
                hint="Use only the values of one row, or subscribe without changes.",
            )

    def sources(self) -> dict[str, str]:
        """For each name that the select list gives, the column that it only shows, or else nothing. All are folded."""
        named = [(item.get("alias"), item) for item in self.node.get("select_list", ())]
        named += [(entry["key"], entry["value"]) for _, item in named for entry in item.get("replace_list", ())]
        return {folded(name): folded(item.get("column_names", [""])[-1]) for name, item in named if name}

    def _shape_obstacle(self) -> str | None:
        node = self.node
        source = node.get("from_table") or {}
        if source.get("type") != "BASE_TABLE" or source.get("sample") or node["cte_map"]["map"]:
            return f"another source than the table {TABLE}"
        if source.get("column_name_alias"):
            return "other names for the table's columns"
        if node["aggregate_handling"] != "STANDARD_HANDLING":
            return "GROUP BY"
        return next((words for part, words in _CLAUSES.items() if node.get(part)), None)

    def _expression_obstacle(self) -> str | None:
        called, stars = set(), [id(item) for item in self.node["select_list"]]
        for node in restricted.nodes(self.node):
            match node:
                case {"class": "SUBQUERY" | "WINDOW" as kind}:
                    return f"a {kind.lower()}"
                case {"class": "STAR"} if id(node) not in stars:
                    return "* or COLUMNS inside an expression"
                case {"class": "POSITIONAL_REFERENCE"}:
                    return "a column given by its position"
                case {"column_names": [name]} if name.lower() in _CLOCKS:
                    return str(name)
                case {"function_name": "age", "arguments": [_]}:
                    return "age()"
                case {"function_name": name}:
                    called.add(name.lower())
        return next((f"{name}()" for name in sorted(called) if self._looks_beyond_a_row(name, set())), None)

    def _looks_beyond_a_row(self, function: str, seen: set[str]) -> bool:
        seen.add(function)
        for macro, is_beyond, _ in (row for row in self._functions if row[2] == function):
            inner = list(restricted.nodes(self.parsed(f"select {macro}"))) if macro else []
            if is_beyond or any(name.lower() in _CLOCKS for node in inner for name in node.get("column_names", ())):
                return True
            called = {node["function_name"].lower() for node in inner if "function_name" in node}
            if any(self._looks_beyond_a_row(name, seen) for name in called - seen):
                return True
        return function in _MAKE_ROWS

    @cached_property
    def _functions(self) -> list[tuple[Any, ...]]:
        return self._connection.execute(_FUNCTIONS).fetchall()
