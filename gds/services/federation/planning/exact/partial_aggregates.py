"""Splits a SELECT's aggregates into those that a source computes for its own rows, and those that finish them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sqlglot import exp

from gds.resources.duckdb.names import folded
from gds.services.federation.planning.exact import join_costs
from gds.services.federation.planning.exact.blocks import Block, Value, is_distinct, origin_of, with_filter
from gds.services.federation.planning.exact.parts import Formula, Part
from gds.services.federation.planning.exact.queries import QueryTranslator, is_key_call, mean
from gds.services.federation.planning.exact.terms import FLOATS, NotExact, Term, Type
from gds.services.federation.planning.scopes import FieldOrigin

# Calls in the query, each with the SQL that takes its place.
Replacements = list[tuple[exp.Expr, str]]


def ignores_repeats(block: Block) -> bool:
    """Whether its answer is the same if equal rows of its FROM are merged, given that its aggregates' are."""
    select = block.select
    holder = select.parent.parent if isinstance(select.parent, exp.Subquery) else select.parent
    is_tested = isinstance(select.parent, exp.Exists) or (
        isinstance(holder, exp.In) and holder.args.get("query") is select.parent
    )
    is_cut = select.args.get("limit") or select.args.get("offset")
    return block.is_grouped or bool(select.args.get("distinct")) or bool(is_tested and not is_cut)


def column_uses(part: Part, without: Sequence[exp.Expr]) -> list[tuple[exp.Column, FieldOrigin]]:
    """Where the block names the part's columns, outside those nodes. Raises NotExact if a name might be one."""
    block, names = part.block, part.names
    words = {folded(origin.column) for origin in names} | {folded(member.node.alias) for member in part.members}
    uses = []
    for node in block.nodes({id(node) for node in [*without, *(condition.node for condition in part.conditions)]}):
        if not isinstance(node, exp.Column) or isinstance(node.parent, exp.Star):
            continue
        select = node.parent_select
        if node.is_star:
            if select is not block.select and folded(node.table) in words:
                raise NotExact("a subquery takes all of the table's columns")
            continue
        own = block if select is block.select else None
        if not own and select and id(select) in block.analysis.scopes and id(node) not in block.analysis.fields:
            own = Block(select, block.analysis)
        if own and own.labelled(node) is not None:
            continue
        if origin := origin_of(node, block.analysis):
            uses += [(node, origin)] if origin in names else []
        elif id(node) not in block.analysis.fields and any(folded(name.name) in words for name in node.parts):
            raise NotExact(f"{node.name} may be a column or a label")
    return uses


def with_aggregates(part: Part, alias: str, *, is_filtered: bool) -> tuple[Part, Replacements]:
    """The part, grouped by all that the rest of the block uses. `is_filtered` is whether it has all the conditions.

    The engine groups its rows again, so they may come from several fragments, or be joined first.
    """
    is_alone = part.has_all_tables and is_filtered
    has_one_fragment = len(part.members[0].needs.relation.fragments) == 1
    if is_alone and has_one_fragment:
        with suppress(NotExact):
            grouped, replacements = _grouped(part, alias, counts_distinct=True)
            if _has_final_groups(grouped):
                return _cut(grouped), replacements
    grouped, replacements = _grouped(part, alias, counts_distinct=False)
    keys, translators = grouped.keys or {}, part.translators()
    # A function can tell 0 from -0.
    has_floats = any(translator.key(key).type in FLOATS for translator in translators for key in keys.values())
    if has_floats and not (is_alone and _has_final_groups(grouped)):
        raise NotExact("floats that are equal may still differ")
    if len(part.members) == 1 and join_costs.covers_key(part.members[0].needs.relation.table, keys):
        raise NotExact("each row would be a group of its own")
    return grouped, replacements


def _grouped(part: Part, alias: str, *, counts_distinct: bool) -> tuple[Part, Replacements]:
    block, names, translators = part.block, part.names, part.translators()
    totals: dict[str, Formula] = {}
    named: dict[str, str] = {}

    def add(formula: Formula, to: dict[str, Formula]) -> tuple[str, Term]:
        terms = [formula(translator) for translator in translators]
        if len({term.type for term in terms}) > 1:
            raise NotExact("the fragments have different types")
        name = named.setdefault(terms[0].sql, f"{part.prefix}value_{len(named)}")
        to[name] = formula
        is_alike = len({term.engine_type for term in terms}) == 1
        return name, terms[0] if is_alike else replace(terms[0], engine_type="", scale=None)

    def total(node: exp.Expr, name: str) -> tuple[str, Term]:
        column, term = add(partial(QueryTranslator.total, node=node, name=name), totals)
        if node.key == "sum" and term.type is Type.INTEGER and not term.engine_type:
            raise NotExact("the type of a sum is not known until the source has sent the column's values")
        return f"{alias}.{column}", term

    replacements: Replacements = []
    for node in block.aggregates:
        try:
            if is_distinct(node) and not counts_distinct:
                raise NotExact("a value may be in several groups")
            if node.key == "avg":
                (sums, term), (counts, _) = total(node, "sum"), total(node, "count")
                sql = mean(f"sum({sums})", f"sum({counts})", term, lambda sql: f"cast({sql} as double)")
            else:
                sql = _finished(node.key, *total(node, node.key))
            replacements.append((with_filter(node), sql))
        except NotExact:
            if node.key not in ("min", "max") and not is_distinct(node):
                raise
    is_tested = isinstance(block.select.parent, exp.Exists) and not block.is_grouped
    plain = [] if is_tested else [value for _, value in block.outputs if isinstance(value, FieldOrigin)]
    if len(part.members) == 1:
        plain += [origin for join in block.joins for pair in block.using(join) for origin in pair]
    calls = []
    for column, origin in column_uses(part, [node for node, _ in replacements]):
        with suppress(NotExact):
            if (call := column.parent) and is_key_call(call) and column.parent_select is block.select:
                name, term = add(partial(QueryTranslator.key, value=call), {})
                if term.engine_type:
                    calls.append((origin, call, name, term))
                    continue
        plain.append(origin)
    keys: dict[str, Value] = {names[origin]: origin for origin in plain if origin in names}
    for origin, call, name, term in calls:
        # If the query groups by the column itself, it may use only that.
        if origin not in plain:
            keys[name] = call
            replacements.append((call, f"cast({alias}.{name} as {term.engine_type})"))
    # With no keys, even no rows make a group.
    if not keys and not (totals and part.has_all_tables and not block.select.args.get("group")):
        raise NotExact("there is nothing to group by")
    return replace(part, keys=keys, totals=totals), replacements


def _finished(name: str, column: str, term: Term) -> str:
    """The aggregate of partial ones, with the type that DuckDB would have given."""
    if name == "count":
        return f"cast(coalesce(sum({column}), 0) as bigint)"
    has_own_type = term.type is Type.TEXT or (term.type is Type.DECIMAL and name != "sum")
    return (
        f"cast({name}({column}) as {term.engine_type})"
        if term.engine_type and not has_own_type
        else f"{name}({column})"
    )


def _has_final_groups(part: Part) -> bool:
    """Whether its keys are just those of the block."""
    translator = part.translators()[0]
    try:
        grouping = part.block.grouping()
        own = {translator.key(value).sql for value in (part.keys or {}).values()}
        return grouping is not None and own == {translator.key(value).sql for value in grouping}
    except NotExact:
        return False


def _cut(part: Part) -> Part:
    """With the block's HAVING and its top N, as far as the source can apply them. The engine applies both again."""
    with suppress(NotExact):
        if part.keys and part.block.select.args.get("having"):
            (tried := replace(part, has_having=True)).relation([])
            part = tried
        limit, offset = part.block.limit()
        if part.keys and limit is not None:
            (tried := replace(part, limit=limit + offset)).relation([])
            part = tried
    return part
