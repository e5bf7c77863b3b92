"""Names a column of the result as the caller wrote it, where the engine would name it after our edits."""

import re
from collections.abc import Collection

from sqlglot import exp

from gds.resources.duckdb.names import folded
from gds.resources.relational import quoted
from gds.services.federation.functions.token_tree import select_list
from gds.services.federation.planning import selects
from gds.services.federation.planning.parsing import Edit, ParsedQuery, edited


def labelled(reading: ParsedQuery, functions: Collection[str], mark: str) -> str:
    """The SQL with a label on each entry of its select list that names a table or calls one of the functions."""

    def is_edited(node: exp.Expr) -> bool:
        return isinstance(node, exp.Table) or (isinstance(node, exp.Anonymous) and folded(node.name) in functions)

    first = reading.tree
    while isinstance(first, exp.SetOperation) and not first.args.get("by_name"):
        first = first.this
    items = first.expressions if isinstance(first, exp.Select) else []
    wanted = [index for index, it in enumerate(items) if _takes_a_label(it) and any(map(is_edited, it.walk()))]
    if not wanted or len(places := select_list(reading.sql)) != len(items):
        return reading.sql
    parameter = re.compile(rf" ?{re.escape(mark)}\d+ ?")
    labels = [(end, parameter.sub("?", reading.sql[start:end])) for start, end in (places[it] for it in wanted)]
    return edited(reading.sql, [Edit(at, at, f" as {quoted(label)} ") for at, label in labels])


def _takes_a_label(item: exp.Expr) -> bool:
    """It has none, and is one column."""
    parts = item.walk(prune=lambda it: isinstance(it, exp.Query))
    is_many = any(isinstance(it, exp.Columns) or selects.unnests(it) for it in parts)
    return not (isinstance(item, exp.Alias) or is_many or (isinstance(item, exp.Star | exp.Column) and item.is_star))
