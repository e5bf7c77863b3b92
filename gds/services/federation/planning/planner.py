"""Splits a query into a scan for each occurrence of a table, and the SQL that an engine runs over them.

The engine runs the caller's own text with small edits, and checks every scan's predicate again. sqlglot's tree tells
what the sources need not send, and what `exact` can have them compute in the engine's place.
"""

import hashlib
import re
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from sqlglot import exp

from gds.errors import LimitExceeded, SqlError
from gds.resources.duckdb.names import folded
from gds.resources.relational import Parameter
from gds.resources.sql.names import quote_name
from gds.resources.sql.statement import Statement
from gds.services.federation.plan import FederatedPlan, Function, KeyLink, Scan, ShownColumn
from gds.services.federation.planning import select_forms
from gds.services.federation.planning.analysis import Analysis
from gds.services.federation.planning.deferred_calls import defer_calls
from gds.services.federation.planning.exact.rewriting import Rewriter
from gds.services.federation.planning.exact.terms import NotExact, TooManySteps
from gds.services.federation.planning.exact.whole_query import plan_whole_query
from gds.services.federation.planning.parsing import Edit, ParsedQuery, apply_edits, has_only, parse_query
from gds.services.federation.planning.scopes import CannotAnalyse, TableNeeds
from gds.services.federation.planning.shadow_columns import ShadowColumns, plan_shadow_columns, refuse_ambiguous_case
from gds.services.federation.planning.table_names import expand_table_shorthand, repeated_names, replace_tables
from gds.services.federation.planning.token_tree import select_item_spans
from gds.services.federation.predicates import all_of
from gds.services.federation.schema import Relation
from gds.services.federation.settings import FederationLimits

MOST_SCANS: int = FederationLimits.model_fields["federated_scans"].default
_MARK_KEY = secrets.token_bytes()
# The rewriting looks through a SELECT again for each of its tables.
_MOST_EXACT_TOKENS = 5000


def plan_query(
    statement: Statement,
    parameters: Sequence[Parameter],
    find: Callable[[tuple[str, ...]], Relation],
    functions: Sequence[Function] = (),
    *,
    push_down: bool = True,
    exact: bool = False,
    most_scans: int = MOST_SCANS,
) -> FederatedPlan:
    """Without `push_down`, every row of each table is fetched. With `exact`, sources compute all that they can."""
    # No text can hold its own mark, and equal texts have equal marks, so that they are parsed once.
    mark = f"$p{hashlib.blake2s(ascii(statement.parts).encode(), digest_size=8, key=_MARK_KEY).hexdigest()}_"
    # Every occurrence of a table sees the same fragments.
    find = cache(find)
    sql = expand_table_shorthand(statement.filled(f" {mark}{index} " for index in range(len(parameters))))
    written = parse_query(sql)
    sql = _add_labels(written, {function.name for function in functions}, mark)
    sql, called = defer_calls(sql, functions, repeated_names(written, find, most_scans) if functions else ())
    scanned = replace_tables(written if sql == written.sql else parse_query(sql), find, most_scans)
    parsed = parse_query(scanned.sql)
    # A sample of fewer rows is another sample.
    push_down = push_down and not parsed.tree.find(exp.TableSample)
    empty = FederatedPlan(parsed.sql, mark, parameters, [], functions=called)
    plan, analysis = _plan_scans(empty, parsed, scanned.relations, scanned.prefix, push_down=push_down)
    if not (exact and push_down and analysis) or plan.pass_through or len(parsed.tokens) > _MOST_EXACT_TOKENS:
        return plan
    try:
        return _plan_exactly(plan, parsed, analysis, scanned.prefix)
    except (RecursionError, TooManySteps):
        return replace(plan, reasons=["Only wider conditions were sent: the query is too complex to translate."])


def _plan_scans(
    plan: FederatedPlan, parsed: ParsedQuery, relations: Mapping[str, Relation], prefix: str, *, push_down: bool
) -> tuple[FederatedPlan, Analysis | None]:
    """The plan for that text, with a scan of each relation."""
    tables = [TableNeeds(name, relation) for name, relation in relations.items()]
    parameters = {f"{plan.mark[1:]}{index}": value for index, value in enumerate(plan.parameters)}
    analysis: Analysis | None
    try:
        analysis = Analysis(parsed, tables, parameters)
        shadows, links = plan_shadow_columns(parsed, analysis, prefix), list(analysis.pushdown.links)
    except (CannotAnalyse, RecursionError):
        tables = [TableNeeds(needs.name, needs.relation, set(needs.relation.column_names)) for needs in tables]
        analysis, shadows, links = None, ShadowColumns(), []
    refuse_ambiguous_case(parsed, tables, shadows)
    whole = {needs for needs in tables if needs.needs_every_row or not push_down}
    for needs in whole:
        needs.predicates, needs.limit = [], None
    links = [(keys, to) for keys, to in links if to.needs not in whole]
    scans = {
        needs: Scan(
            needs.name,
            needs.relation,
            frozenset(needs.computed),
            {origin.column: name for origin, name in shadows.names.items() if origin.needs is needs},
            all_of(needs.predicates),
            needs.limit,
        )
        for needs in tables
    }
    indexes = {origin: len(shadows.labels) + index for index, origin in enumerate(shadows.names)}
    return replace(
        plan,
        sql=apply_edits(parsed.sql, shadows.edits),
        scans=list(scans.values()),
        links=[KeyLink(scans[keys.needs], keys.column, scans[to.needs], to.column) for keys, to in links],
        shown={
            index: ShownColumn(scans[origin.needs], origin.column, indexes[origin])
            for index, origin in shadows.shown.items()
        },
        pass_through=_pass_through(parsed.tree, list(scans.values()), shadows),
    ), analysis


def _plan_exactly(plain: FederatedPlan, parsed: ParsedQuery, analysis: Analysis, prefix: str) -> FederatedPlan:
    """All of the query goes to its one source if it can. Otherwise parts of it become derived relations."""
    with suppress(NotExact):
        scan, shown, types = plan_whole_query(parsed, analysis)
        return replace(
            plain, scans=[scan], links=(), shown={}, pass_through=shown, result_types=types, has_derived=True
        )
    rewriting = Rewriter(parsed, analysis, prefix).rewrite()
    names = {scan.name: scan.relation.name for scan in plain.scans}
    own_words = re.compile(rf"{re.escape(plain.mark)}\d+|{prefix}scan_\d+")
    reasons = [own_words.sub(lambda word: names.get(word[0], "?"), reason) for reason in rewriting.reasons]
    plain = replace(plain, reasons=list(dict.fromkeys(reasons)))
    if not rewriting.is_changed:
        return plain
    try:
        edited = parse_query(apply_edits(parsed.sql, rewriting.edits))
    except (SqlError, LimitExceeded):
        return plain
    plan, followed = _plan_scans(plain, edited, rewriting.relations, prefix, push_down=True)
    scans = {}
    for scan in plan.scans:
        # The analysis takes any word that it has not resolved for a column, but the rewriting has seen every use.
        available = rewriting.available.get(scan.name, set(scan.relation.column_names))
        if not followed or not available.issuperset(scan.shadows):
            return plain
        predicate = all_of([rewriting.predicates[scan.name], scan.predicate])
        scans[scan] = replace(scan, computed=scan.computed & available, predicate=predicate)
    return replace(
        plan,
        scans=list(scans.values()),
        links=[replace(link, scan=scans[link.scan], to=scans[link.to]) for link in plan.links],
        shown={index: replace(column, scan=scans[column.scan]) for index, column in plan.shown.items()},
        has_derived=True,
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
