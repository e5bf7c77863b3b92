"""A DuckDB database in which a caller's SQL reaches only the tables that it is offered."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import duckdb
from duckdb import Error as Error

from gds.errors import SqlError, nearest
from gds.resources.duckdb import values
from gds.resources.sql.names import quote_name

# Any other node of a statement writes, as a DELETE or a COPY inside a WITH does.
_READING_NODES = ("SELECT_NODE", "SET_OPERATION_NODE", "CTE_NODE", "RECURSIVE_CTE_NODE")
_TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "unnest")
# They read settings or the catalogue, write the log, or bind SQL that comes as a value.
_DENIED_FUNCTIONS = {
    "current_setting",
    "format_type",
    "get_block_size",
    "getvariable",
    "json_serialize_plan",
    "pg_get_constraintdef",
    "pg_get_viewdef",
    "write_log",
}


def connect(scratch: Path, *, memory_megabytes: int, scratch_megabytes: int, threads: int) -> duckdb.DuckDBPyConnection:
    """An empty database, already restricted."""
    connection = open_database()
    restrict(
        connection, scratch, memory_megabytes=memory_megabytes, scratch_megabytes=scratch_megabytes, threads=threads
    )
    return connection


def open_database() -> duckdb.DuckDBPyConnection:
    """An empty database that has no thread and no file yet, so that its process can fork."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "allow_persistent_secrets": False,
            "python_enable_replacements": False,
            # Otherwise count(*) over a correlated subquery reads every column, also one that was never fetched.
            "delim_join_as_cte": False,
            "temp_directory": "",
            "threads": 1,
            "async_threads": 0,
        }
    )
    connection.execute("set TimeZone = 'UTC'; set Calendar = 'gregorian'; set enable_progress_bar = false")
    return connection


def restrict(
    connection: duckdb.DuckDBPyConnection, scratch: Path, *, memory_megabytes: int, scratch_megabytes: int, threads: int
) -> None:
    """DuckDB leaves `scratch` open to SQL, so no other database may share it."""
    connection.execute(
        f"""set temp_directory = {values.literal(str(scratch))}; set max_temp_directory_size = '{scratch_megabytes}MiB';
            set memory_limit = '{memory_megabytes}MiB'; set threads = {threads}; set enable_external_access = false;
            set allowed_configs = ['max_temp_directory_size', 'disabled_optimizers'];
            set lock_configuration = true"""
    )


def check(connection: duckdb.DuckDBPyConnection, sql: str, tables: Collection[str]) -> None:
    """Refuse all but one query of those tables, by DuckDB's own parser. Their names are as SQL writes them."""
    ((serialised,),) = connection.execute("select json_serialize_sql(?)", [sql]).fetchall()
    try:
        tree = json.loads(serialised)
    except RecursionError:
        raise SqlError("The SQL is nested too deeply.") from None
    if tree["error"] and tree["error_type"] == "parser":
        raise SqlError(f"DuckDB says: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise SqlError("The SQL is not one query.", hint="Send one SELECT. A PIVOT must list its values with IN.")
    own = {entry["key"].lower() for node in nodes(tree) if "cte_map" in node for entry in node["cte_map"]["map"]}
    # Outside the scope of its WITH, such a name would find the system's view.
    views = connection.execute("select view_name from duckdb_views() where schema_name <> 'information_schema'")
    known = set(map(quote_name, own.difference(name.lower() for (name,) in views.fetchall())))
    known.update((name if name.startswith('"') else quote_name(name)).lower() for name in tables)
    for node in nodes(tree):
        match node:
            case {"type": "BASE_TABLE", "qualified_name": {"path": path}} if quote_name(*path).lower() not in known:
                raise SqlError(f"There is no table '{'.'.join(path)}'.", hint=nearest(path[-1], tables))
            case {"type": "TABLE_FUNCTION", "function": call} if call["function_name"].lower() not in _TABLE_FUNCTIONS:
                raise SqlError(
                    f"A query may not read from {call['function_name']}().",
                    hint=f"The table functions are {', '.join(_TABLE_FUNCTIONS)}.",
                )
            case {"function_name": name} if name.lower() in _DENIED_FUNCTIONS:
                raise SqlError(f"A query may not call {name}().")
            case {"type": str(kind)} if kind.endswith("_NODE") and kind not in _READING_NODES:
                raise SqlError("A query may only read.")
            case {"type": "SHOW_REF"}:
                raise SqlError("A query may not use SHOW, DESCRIBE or SUMMARIZE.", hint="`gds schema` lists columns.")


def nodes(tree: object) -> Iterator[dict[str, Any]]:
    """Every object in a statement or a plan that DuckDB has written as JSON."""
    waiting = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
