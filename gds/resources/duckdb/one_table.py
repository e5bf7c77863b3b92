"""Adds shadow columns to a plain query of one table, so that the columns that it only shows keep their text."""

from dataclasses import replace

from duckdb import DuckDBPyConnection

from gds.resources.duckdb import tables
from gds.resources.duckdb.checks import CheckedQuery
from gds.resources.duckdb.names import folded, view_column_names
from gds.resources.duckdb.parse_tree import Select, alias_of, without_locations
from gds.resources.duckdb.plans import Node
from gds.resources.duckdb.restricted import nodes
from gds.resources.duckdb.results import ShadowedColumns
from gds.resources.duckdb.tables import StagedFiles, TypedTable
from gds.resources.sql.names import quote_name

_VIEW = "gds_with_shadows"


def with_shadow_columns(
    connection: DuckDBPyConnection, query: CheckedQuery, table: TypedTable, source: str
) -> tuple[CheckedQuery, ShadowedColumns]:
    """`source` has the table's text, as for `tables.offer`."""
    select, scan = Select(connection, query.sql), table.scan
    node, names = select.node, list(scan.columns)
    if not _is_plain(node, scan):
        return query, {}
    # DuckDB must write the query out as it read it.
    if without_locations(Select(connection, select.sql_with()).node) != without_locations(node):
        return query, {}
    sources = select.selected_columns(scan.name, list(scan.columns.values()))
    # An `unnest` of a struct makes several columns.
    if len(sources) != len(query.columns) or not (
        shown := list(dict.fromkeys(names[at] for at in sources if at is not None))
    ):
        return query, {}
    wanted = (f"gds_shadow_{index}" for index in range(len(shown)))
    labels = view_column_names([*scan.columns.values(), *wanted])[len(names) :]
    shadowed = replace(table, scan=replace(scan, name=_VIEW, shadows=dict(zip(shown, labels, strict=True))))
    shadowed.shadows = {name: table.sources[name] for name in shown}
    tables.create_view(connection, shadowed, source)
    # The rows of a group have equal values, so any one's text will do.
    is_grouped = node["group_sets"] or node["aggregate_handling"] != "STANDARD_HANDLING"
    shadows = select.items([f"any_value({label})" if is_grouped else label for label in map(quote_name, labels)])
    items = [
        item | {"exclude_list": [*item["exclude_list"], *labels]} if item["class"] == "STAR" else item
        for item in node["select_list"]
    ]
    from_table = Select(connection, f"from {_VIEW}").node["from_table"]
    sql = select.sql_with(
        select_list=[*items, *shadows], from_table=from_table | {"alias": alias_of(node["from_table"])}
    )
    indexes = {name: len(sources) + index for index, name in enumerate(shown)}
    found = {index: (shadowed, names[at], indexes[names[at]]) for index, at in enumerate(sources) if at is not None}
    return replace(query, sql=sql), found


def _is_plain(node: Node, scan: StagedFiles) -> bool:
    """Whether more columns, in the table and at the end of the select list, would change nothing else."""
    source = node.get("from_table") or {}
    if source.get("type") != "BASE_TABLE" or source["sample"] or source["column_name_alias"] or node["cte_map"]["map"]:
        return False
    if len(node["group_sets"]) > 1 or any(modifier["type"] == "DISTINCT_MODIFIER" for modifier in node["modifiers"]):
        return False
    listed = [id(item) for item in node["select_list"]]
    whole_row = {folded(alias_of(source))} - set(map(folded, scan.columns.values()))
    for child in nodes(node):
        if child.get("class") == "STAR" and (id(child) not in listed or child["columns"] or child["expr"]):
            return False
        # The view with the shadow columns cannot go by the table's schema.
        path = child.get("column_names", ())
        if child.get("class") == "POSITIONAL_REFERENCE" or len(path) > 2 or (path and folded(path[-1]) in whole_row):
            return False
    return True
