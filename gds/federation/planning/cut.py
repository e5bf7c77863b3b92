"""Finds each occurrence of a table, and puts a scan in its place.

The engine runs the caller's own text with these edits, so nothing is translated, and every predicate that a source was
sent is checked again. sqlglot's tree only tells what the sources need not send.
"""

import secrets
from collections.abc import Callable, Sequence

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope

from gds.errors import SqlError
from gds.federation.functions.base import Function
from gds.federation.functions.fencing import fenced
from gds.federation.plan import Plan, Scan
from gds.federation.schema import Relation
from gds.resources.relational import Parameter, quoted
from gds.resources.statement import Statement


def cut(
    statement: Statement,
    parameters: Sequence[Parameter],
    find: Callable[[Sequence[str]], Relation],
    functions: Sequence[Function] = (),
    *,
    push_down: bool = True,
) -> Plan:
    """Without `push_down`, every row of each table is fetched."""
    mark = f"$p{secrets.token_hex(4)}_"
    sql = statement.filled(f" {mark}{index} " for index in range(len(parameters)))
    sql, called = fenced(sql, functions)
    try:
        tree = sqlglot.parse_one(sql, dialect="duckdb")
    except sqlglot.ParseError as error:
        raise SqlError(f"The SQL cannot be read: {error.errors[0]['description']}.") from None
    scans: list[Scan] = []
    edits = []
    for scope in traverse_scope(tree):
        for table in scope.tables:
            if isinstance(table.this, exp.Identifier) and (table.db or table.name not in scope.cte_sources):
                relation = find([part.name for part in table.parts])
                scan = Scan(f"gds_scan_{len(scans)}", relation, frozenset(it.name for it in relation.table.columns))
                text = scan.name + ("" if table.alias else f" as {quoted(table.name)}")
                scans.append(scan)
                edits.append((table.parts[0].meta["start"], table.parts[-1].meta["end"] + 1, text))
    for start, end, text in sorted(edits, reverse=True):
        sql = sql[:start] + text + sql[end:]
    return Plan(sql, mark, parameters, scans, functions=called)
