"""Splits a query into a scan for each occurrence of a table, and the SQL that an engine runs over them.

The engine runs the caller's own text with small edits, so nothing is translated, and every predicate that a source was
sent is checked again. sqlglot's tree only tells what the sources need not send.
"""

import re
import secrets
from collections.abc import Callable, Collection, Sequence
from functools import cache

from sqlglot import exp

from gds.resources.duckdb.names import folded
from gds.resources.relational import Parameter
from gds.resources.sql.names import quote_name
from gds.resources.sql.statement import Statement
from gds.services.federation.plan import FederatedPlan, Function, KeyLink, Scan, ShownColumn
from gds.services.federation.planning import select_forms
from gds.services.federation.planning.analysis import Analysis
from gds.services.federation.planning.deferred_calls import defer_calls
from gds.services.federation.planning.parsing import Edit, ParsedQuery, apply_edits, has_only, parse_query
from gds.services.federation.planning.scopes import CannotAnalyse, TableNeeds
from gds.services.federation.planning.shadow_columns import ShadowColumns, plan_shadow_columns, refuse_ambiguous_case
from gds.services.federation.planning.table_names import expand_table_shorthand, repeated_names, replace_tables
from gds.services.federation.planning.token_tree import select_item_spans
from gds.services.federation.predicates import ALWAYS, all_of
from gds.services.federation.schema import Relation
from gds.services.federation.settings import FederationLimits

MOST_SCANS: int = FederationLimits.model_fields["federated_scans"].default


def plan_query(
    statement: Statement,
    parameters: Sequence[Parameter],
    find: Callable[[tuple[str, ...]], Relation],
    functions: Sequence[Function] = (),
    *,
    push_down: bool = True,
    most_scans: int = MOST_SCANS,
) -> FederatedPlan:
    """Without `push_down`, every row of each table is fetched."""
    mark = f"$p{secrets.token_hex(4)}_"
    # Every occurrence of a table sees the same fragments.
    find = cache(find)
    sql = expand_table_shorthand(statement.filled(f" {mark}{index} " for index in range(len(parameters))))
    written = parse_query(sql)
    sql = _add_labels(written, {function.name for function in functions}, mark)
    sql, called = defer_calls(sql, functions, repeated_names(written, find, most_scans) if functions else ())
    scanned = replace_tables(written if sql == written.sql else parse_query(sql), find, most_scans)
    parsed = parse_query(scanned.sql)
    tables = [TableNeeds(name, relation) for name, relation in scanned.relations.items()]
    try:
        analysis = Analysis(parsed, tables, {f"{mark[1:]}{index}": value for index, value in enumerate(parameters)})
        shadows, links = plan_shadow_columns(parsed, analysis, scanned.prefix), list(analysis.pushdown.links)
    except (CannotAnalyse, RecursionError):
        tables = [TableNeeds(needs.name, needs.relation, set(needs.relation.column_names)) for needs in tables]
        shadows, links = ShadowColumns(), []
    refuse_ambiguous_case(parsed, tables, shadows)
    # A sample of fewer rows is another sample.
    push_down = push_down and not parsed.tree.find(exp.TableSample)
    scans = {
        needs: Scan(
            needs.name,
            needs.relation,
            frozenset(needs.computed),
            {origin.column: name for origin, name in shadows.names.items() if origin.needs is needs},
            all_of(needs.predicates) if push_down else ALWAYS,
            needs.limit if push_down else None,
        )
        for needs in tables
    }
    indexes = {origin: len(shadows.labels) + index for index, origin in enumerate(shadows.names)}
    return FederatedPlan(
        apply_edits(parsed.sql, shadows.edits),
        mark,
        parameters,
        list(scans.values()),
        [KeyLink(scans[keys.needs], keys.column, scans[to.needs], to.column) for keys, to in links if push_down],
        {
            index: ShownColumn(scans[origin.needs], origin.column, indexes[origin])
            for index, origin in shadows.shown.items()
        },
        called,
        _pass_through(parsed.tree, list(scans.values()), shadows),
    )


def _pass_through(tree: exp.Expr, scans: Sequence[Scan], shadows: ShadowColumns) -> list[tuple[str, str]] | None:
    if len(scans) != 1 or not shadows.shown or len(shadows.shown) < len(shadows.labels):
        return None
    limit = ["limit"] if scans[0].limit is not None else []
    if not has_only(tree, "expressions", "from_", *limit) or not (table := select_forms.table_of(tree)):
        return None
    columns = [origin.column for origin in shadows.shown.values()]
    return None if table.alias_column_names else list(zip(shadows.labels, columns, strict=True))


def _add_labels(parsed: ParsedQuery, functions: Collection[str], mark: str) -> str:
    """Label each select item that will be edited with its original text, or the engine would name it after the edit."""

    def is_edited(node: exp.Expr) -> bool:
        return isinstance(node, exp.Table) or (isinstance(node, exp.Anonymous) and folded(node.name) in functions)

    first = parsed.tree
    while isinstance(first, exp.SetOperation) and not first.args.get("by_name"):
        first = first.this
    items = first.expressions if isinstance(first, exp.Select) else []
    wanted = [index for index, item in enumerate(items) if _needs_label(item) and any(map(is_edited, item.walk()))]
    if not wanted or len(spans := select_item_spans(parsed.sql)) != len(items):
        return parsed.sql
    parameter = re.compile(rf" ?{re.escape(mark)}\d+ ?")
    labels = [(end, parameter.sub("?", parsed.sql[start:end])) for start, end in (spans[index] for index in wanted)]
    return apply_edits(parsed.sql, [Edit(at, at, f" as {quote_name(label)} ") for at, label in labels])


def _needs_label(item: exp.Expr) -> bool:
    """Whether it has no label, and is one column."""
    parts = item.walk(prune=lambda part: isinstance(part, exp.Query))
    is_many = any(isinstance(part, exp.Columns) or select_forms.unnests(part) for part in parts)
    return not (isinstance(item, exp.Alias) or is_many or (isinstance(item, exp.Star | exp.Column) and item.is_star))
