"""Questions about the form of one SELECT: its clauses, its grouping and its select list."""

from collections.abc import Mapping

from sqlglot import exp

from gds.resources.duckdb.names import folded
from gds.resources.relational import Parameter
from gds.services.federation.planning.constants import constant
from gds.services.federation.planning.parsing import has_only

# The clauses that neither remove rows nor combine them.
PLAIN = ("expressions", "from_", "with_")
_LARGEST_LIMIT = 2**62


def row_count(clause: exp.Expr, parameters: Mapping[str, Parameter]) -> int | None:
    """The number in a LIMIT, FETCH or OFFSET, if it is a constant."""
    options, count = clause.args.get("limit_options"), clause.expression or clause.args.get("count")
    if not count or (options and not has_only(options, "rows")) or clause.args.get("offset"):
        return None
    value = constant(count, parameters)
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        value = int(value)
    return value if isinstance(value, int) and 0 <= value < _LARGEST_LIMIT else None


def has_plain_grouping(select: exp.Select) -> bool:
    group = select.args.get("group")
    return not group or (
        has_only(group, "expressions", "all") and not group.find(exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)
    )


def is_filter_transparent(select: exp.Select) -> bool:
    """Whether a condition on a column of its result could as well stand in its WHERE."""
    picks_rows = (distinct := select.args.get("distinct")) and distinct.args.get("on")
    has_window = any(item.find(exp.Window) for item in select.expressions)
    clauses = (*PLAIN, "joins", "where", "group", "having", "distinct", "order")
    return has_only(select, *clauses) and has_plain_grouping(select) and not has_window and not picks_rows


def is_projection(select: exp.Select, *other_clauses: str) -> bool:
    """Whether it lists only columns and literals, and has no further clause. Any function might be an aggregate."""
    return has_only(select, *PLAIN, *other_clauses) and all(
        isinstance(item.unalias(), exp.Column | exp.Star | exp.Literal | exp.Null)
        and not item.find(exp.Func, exp.Window)
        for item in select.expressions
    )


def table_of(select: exp.Expr) -> exp.Table | None:
    """What its FROM starts with, if that is just a name. Brackets there could hide a join."""
    first = select.args["from_"].this if select.args.get("from_") else None
    return first if isinstance(first, exp.Table) and has_only(first, "this", "alias") else None


def is_query(node: exp.Expr) -> bool:
    """Brackets in a FROM may hold a join instead."""
    while isinstance(node, exp.Subquery) and not node.args.get("joins") and not node.alias:
        node = node.this
    return isinstance(node, exp.Select | exp.SetOperation | exp.Values)


def is_named(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column) or (isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier))


def unnests(node: exp.Expr) -> bool:
    is_call = isinstance(node, exp.Anonymous) and folded(node.name) in ("unnest", "unlist")
    return is_call or isinstance(node, exp.Explode | exp.Unnest)
