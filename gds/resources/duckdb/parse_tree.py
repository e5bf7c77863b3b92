"""A query as DuckDB's parser reads it, which can be changed and written out again."""

import json
from collections.abc import Sequence
from typing import Any

from duckdb import DuckDBPyConnection

from gds.resources.duckdb.names import folded
from gds.resources.duckdb.plans import Node
from gds.resources.duckdb.restricted import nodes
from gds.resources.sql.names import quote_name


class Select:
    """The parse tree of one SELECT."""

    def __init__(self, connection: DuckDBPyConnection, sql: str) -> None:
        self._connection = connection
        self._tree = self.parsed(sql)
        self.node: Node = self._tree["statements"][0]["node"]

    def parsed(self, sql: str) -> Any:
        return json.loads(self._connection.execute("select json_serialize_sql(?)", [sql]).fetchall()[0][0])

    def sql_with(self, **parts: object) -> str:
        tree = self._tree | {"statements": [self._tree["statements"][0] | {"node": self.node | parts}]}
        return str(self._connection.execute("select json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0][0])

    def item(self, sql: str) -> Node:
        """One member of a select list."""
        return self.items([sql])[0]

    def items(self, sql: Sequence[str]) -> list[Node]:
        return list(self.parsed(f"select {', '.join(sql)}")["statements"][0]["node"]["select_list"])

    def selected_columns(self, table: str, names: Sequence[str]) -> list[int | None]:
        """For each column of the result, the index in `names` of the column that it only shows.

        The query reads that one table. It is run on a row of the indexes, with NULL for all that it computes.
        """
        null, items = self.item("null"), []
        alias, known = alias_of(self.node["from_table"]), set(map(folded, names))

        def is_shown(item: Node) -> bool:
            """`site.name` and `site.*` may be the fields of a struct."""
            if item["class"] == "STAR":
                return folded(item["relation_name"]) in ("", folded(alias))
            if item["class"] != "COLUMN_REF":
                return False
            *qualifier, name = map(folded, item["column_names"])
            return not qualifier or (qualifier == [folded(alias)] and name in known)

        for item in self.node["select_list"]:
            if item["class"] == "STAR":
                item = item | {"replace_list": [entry | {"value": null} for entry in item["replace_list"]]}
            items.append(item if is_shown(item) else null | {"alias": item.get("alias", "")})
        clauses: Node = dict.fromkeys(("where_clause", "having", "qualify", "sample"))
        clauses |= {"modifiers": [], "group_expressions": [], "group_sets": []}
        sql = self.sql_with(select_list=items, aggregate_handling="STANDARD_HANDLING", **clauses)
        indexes = ", ".join(f"{index} as {quote_name(name)}" for index, name in enumerate(names))
        rows = self._connection.execute(f"with {table} as (select {indexes}) {sql}").fetchall()
        return [value if isinstance(value, int) else None for value in rows[0]] if rows else []


def alias_of(table: Node) -> str:
    """The name by which a query knows a table of its FROM."""
    return str(table.get("alias") or table.get("table_name", ""))


def without_locations(tree: Node) -> str:
    """What two spellings of one expression or query have in common."""
    copy = json.loads(json.dumps(tree))
    for node in nodes(copy):
        node.pop("query_location", None)
        node.pop("query_location_length", None)
        # LIKE ... ESCAPE is written out as a call of its function.
        node.pop("is_operator", None)
    return json.dumps(copy)
