"""Adds twins to a plain query of one table, so that the columns that it only shows keep their text and type."""

from dataclasses import replace

from duckdb import DuckDBPyConnection

from gds.resources.duckdb import tables, values
from gds.resources.duckdb.checks import CheckedQuery
from gds.resources.duckdb.names import folded, offered
from gds.resources.duckdb.plans import Node
from gds.resources.duckdb.restricted import nodes
from gds.resources.duckdb.results import Shown
from gds.resources.duckdb.syntax import Select, without_places
from gds.resources.duckdb.tables import StagedFiles, TypedTable

_VIEW = "gds_with_twins"


def with_twins(
    connection: DuckDBPyConnection, query: CheckedQuery, table: TypedTable, source: str
) -> tuple[CheckedQuery, Shown]:
    """`source` has the table's text, as for `tables.offer`."""
    select, scan = Select(connection, query.sql), table.scan
    node, names = select.node, list(scan.columns)
    # DuckDB must write the query out as it read it.
    if not _is_plain(node, scan) or without_places(Select(connection, select.sql_with()).node) != without_places(node):
        return query, {}
    sources = select.shown(scan.name, list(scan.columns.values()))
    # An `unnest` of a struct makes several columns.
    if len(sources) != len(query.columns) or not (
        shown := list(dict.fromkeys(names[it] for it in sources if it is not None))
    ):
        return query, {}
    labels = offered([*scan.columns.values(), *(f"gds_twin_{index}" for index in range(len(shown)))])[len(names) :]
    twinned = replace(table, scan=replace(scan, name=_VIEW, twins=dict(zip(shown, labels, strict=True))))
    twinned.twins = {name: table.sources[name] for name in shown}
    tables.offer(connection, twinned, source)
    # The rows of a group have equal values, so any one's text will do.
    is_grouped = node["group_sets"] or node["aggregate_handling"] != "STANDARD_HANDLING"
    twins = select.items([f"any_value({it})" if is_grouped else it for it in map(values.quoted, labels)])
    items = [
        it | {"exclude_list": [*it["exclude_list"], *labels]} if it["class"] == "STAR" else it
        for it in node["select_list"]
    ]
    from_table = Select(connection, f"from {_VIEW}").node["from_table"]
    sql = select.sql_with(
        select_list=[*items, *twins], from_table=from_table | {"alias": node["from_table"]["alias"] or scan.name}
    )
    places = {name: len(sources) + index for index, name in enumerate(shown)}
    found = {index: (twinned, names[it], places[names[it]]) for index, it in enumerate(sources) if it is not None}
    return replace(query, sql=sql), found


def _is_plain(node: Node, scan: StagedFiles) -> bool:
    """Whether more columns, in the table and at the end of the select list, would change nothing else."""
    source = node.get("from_table") or {}
    if source.get("type") != "BASE_TABLE" or source["sample"] or source["column_name_alias"] or node["cte_map"]["map"]:
        return False
    if len(node["group_sets"]) > 1 or any(it["type"] == "DISTINCT_MODIFIER" for it in node["modifiers"]):
        return False
    listed = [id(it) for it in node["select_list"]]
    whole_row = {folded(source["alias"] or scan.name)} - set(map(folded, scan.columns.values()))
    for it in nodes(node):
        if it.get("class") == "STAR" and (id(it) not in listed or it["columns"] or it["expr"]):
            return False
        # The view with the twins cannot go by the table's schema.
        path = it.get("column_names", ())
        if it.get("class") == "POSITIONAL_REFERENCE" or len(path) > 2 or (path and folded(path[-1]) in whole_row):
            return False
    return True
