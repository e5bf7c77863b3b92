"""Where a query names tables, and which of those names are its own CTEs."""

from collections import ChainMap
from dataclasses import dataclass, field

from sqlglot import exp

from gds.errors import SqlError
from gds.resources.duckdb.names import folded

_REFUSED: dict[type[exp.Expr], str] = {
    exp.Insert: "INSERT",
    exp.Update: "UPDATE",
    exp.Delete: "DELETE",
    exp.Merge: "MERGE",
    exp.Copy: "COPY",
    exp.Into: "SELECT INTO",
    exp.Lock: "FOR UPDATE or FOR SHARE",
    exp.Describe: "DESCRIBE",
    exp.Summarize: "SUMMARIZE",
    exp.Show: "SHOW",
    exp.HistoricalData: "AT, which reads a table's history",
}

# The SELECTs that a node is in, innermost first.
Selects = tuple[exp.Expr, ...]
_Ctes = ChainMap[str, exp.CTE]


@dataclass
class TableReferences:
    # Those that are no CTE.
    tables: list[exp.Table] = field(default_factory=list)
    # By the id of the table that names it.
    ctes: dict[int, exp.CTE] = field(default_factory=dict)
    # What a column can be qualified with, by the id of the SELECT: each name as written, and what has it.
    names: dict[int, list[tuple[str, exp.Expr]]] = field(default_factory=dict)
    qualified: list[tuple[exp.Column, Selects]] = field(default_factory=list)


def outline(tree: exp.Expr) -> TableReferences:
    found = TableReferences()
    # The part of a recursive CTE in which its name means itself, by id.
    recursions: dict[int, exp.CTE] = {}
    waiting: list[tuple[exp.Expr, _Ctes, Selects]] = [(tree, ChainMap(), ())]
    while waiting:
        node, ctes, selects = waiting.pop()
        if construct := _REFUSED.get(type(node)):
            raise SqlError(f"A federated query may not use {construct}.", hint="Send one SELECT that only reads.")
        if own := recursions.get(id(node)):
            ctes = ctes.new_child({folded(own.alias): own})
        if clause := node.args.get("with_"):
            for cte in clause.expressions:
                waiting.append((cte.this, ctes, selects))
                if clause.args.get("recursive") and isinstance(body := cte.this.unnest(), exp.Union):
                    recursions[id(body.expression)] = cte
                ctes = ctes.new_child({folded(cte.alias): cte})
        selects = (node, *selects) if isinstance(node, exp.Select) else selects
        _note(node, ctes, selects, found)
        waiting += [(it, ctes, selects) for it in node.iter_expressions(reverse=True) if it is not clause]
    return found


def _note(node: exp.Expr, ctes: _Ctes, selects: Selects, found: TableReferences) -> None:
    name = node.alias if isinstance(node.args.get("alias"), exp.TableAlias) else ""
    if isinstance(node, exp.Table) and all(isinstance(it, exp.Identifier) for it in node.parts) and node.parts:
        *before, last = (it.name for it in node.parts)
        name = name or last
        if [folded(it) for it in before] in ([], ["recurring"]) and (cte := ctes.get(folded(last))):
            found.ctes[id(node)] = cte
        else:
            found.tables.append(node)
    if name and selects:
        found.names.setdefault(id(selects[0]), []).append((name, node))
    if isinstance(node, exp.Column) and node.table:
        found.qualified.append((node, selects))
