"""Asks PostgreSQL's planner what a query would cost."""

from collections.abc import Iterator, Sequence
from typing import Any

from psycopg2.extensions import cursor as Cursor

from gds.resources.postgresql import statements
from gds.resources.relational import HIDDEN_ROWS, Parameter
from gds.resources.sql.statement import Statement
from gds.soap.catalog import Estimate

# The planner's numbers come from statistics of whole tables, which would show whether a hidden row has a given value.
# If the login may read only some columns, a view could show it the others of some rows.
_TABLES = """
    select c.relname::text, c.reltuples < 0 and c.relkind <> 'p', not exists (
        select from pg_catalog.unnest(array[c.oid, pg_catalog.pg_partition_root(c.oid)]) as candidate
        where pg_catalog.has_table_privilege(candidate, 'select')
           or pg_catalog.has_any_column_privilege(candidate, 'select') and not exists (
               select from pg_catalog.pg_depend where refobjid = candidate and classid = 'pg_rewrite'::regclass
           )
    ) or pg_catalog.row_security_active(c.oid)
      or coalesce(pg_catalog.row_security_active(pg_catalog.pg_partition_root(c.oid)), false)
    from pg_catalog.pg_class c join pg_catalog.pg_namespace n on n.oid = c.relnamespace
    where (n.nspname::text, c.relname::text) in (select * from rows from (
        pg_catalog.unnest(%s::text[]), pg_catalog.unnest(%s::text[])
    ))
    order by 1
"""


def estimate(cursor: Cursor, statement: Statement, parameters: Sequence[Parameter]) -> Estimate:
    sql = statements.filled(cursor, statement, parameters)
    statements.describe(cursor, sql)

    def explain(options: str) -> list[Any]:
        # After a list of options, the grammar has no place for ANALYZE.
        cursor.execute(f"explain ({options}) (\n{sql}\n)")
        lines = [line for (line,) in cursor.fetchall()]
        statements.check_how_text_is_read(cursor)
        return lines

    top = explain("format json, verbose")[0][0]["Plan"]
    scans = [node for node in _nodes(top) if "Relation Name" in node]
    cursor.execute(_TABLES, [[scan["Schema"] for scan in scans], [scan["Relation Name"] for scan in scans]])
    tables = cursor.fetchall()
    if any(is_hidden for _, _, is_hidden in tables):
        return HIDDEN_ROWS
    plan = "\n".join(explain("format text"))
    if unmeasured := [name for name, has_no_statistics, _ in tables if has_no_statistics]:
        note = f"Rows and bytes are unknown: the owner has not run ANALYZE on {', '.join(unmeasured)}."
        return Estimate(plan=plan, note=f"{note} The numbers in the plan are guesses.")
    rows = int(top["Plan Rows"])
    note = "From the planner's statistics. Large values count as stored, which may be compressed or apart from the row."
    return Estimate(rows, rows * top["Plan Width"], plan, note)


def _nodes(top: dict[str, Any]) -> Iterator[dict[str, Any]]:
    waiting = [top]
    while waiting:
        yield (node := waiting.pop())
        waiting += node.get("Plans", [])
