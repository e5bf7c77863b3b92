"""Cuts a query into a scan for each occurrence of a table, and the SQL that an engine runs over them.

The engine runs the caller's own text with small edits, so nothing is translated, and every predicate that a source was
sent is checked again. sqlglot's tree only tells what the sources need not send.
"""

import secrets
from collections.abc import Callable, Mapping, Sequence

from sqlglot import exp

from gds.core.settings import Limits
from gds.resources.relational import Parameter
from gds.resources.sql.statement import Statement
from gds.services.federation.functions.base import Function
from gds.services.federation.functions.deferred_calls import fenced
from gds.services.federation.plan import FederatedPlan, KeyLink, Scan, ShownColumn
from gds.services.federation.planning.analysis import Analysis
from gds.services.federation.planning.column_labels import labelled
from gds.services.federation.planning.parsing import ParsedQuery, edited, has_only, read, spelled_out
from gds.services.federation.planning.scan_names import ScanNames, repeated_names, scanning
from gds.services.federation.planning.scopes import CannotAnalyse, FieldOrigin, TableNeeds
from gds.services.federation.planning.selects import table_of
from gds.services.federation.planning.shadow_columns import ShadowColumns, refuse_confusable, twins_of
from gds.services.federation.predicates import ALWAYS, all_of
from gds.services.federation.schema import Relation

MOST_SCANS: int = Limits.model_fields["federated_scans"].default


def cut(
    statement: Statement,
    parameters: Sequence[Parameter],
    find: Callable[[Sequence[str]], Relation],
    functions: Sequence[Function] = (),
    *,
    push_down: bool = True,
    most_scans: int = MOST_SCANS,
) -> FederatedPlan:
    """Without `push_down`, every row of each table is fetched."""
    mark = f"$p{secrets.token_hex(4)}_"
    sql = spelled_out(statement.filled(f" {mark}{index} " for index in range(len(parameters))))
    written = read(sql)
    sql = labelled(written, {it.name for it in functions}, mark)
    sql, called = fenced(sql, functions, repeated_names(written, find, most_scans) if functions else ())
    scanned = scanning(written if sql == written.sql else read(sql), find, most_scans)
    reading = read(scanned.sql)
    needs, twins, links = _analysed(reading, scanned, {f"{mark[1:]}{n}": it for n, it in enumerate(parameters)})
    refuse_confusable(reading, needs, twins)
    # A sample of fewer rows is another sample.
    push_down = push_down and not reading.tree.find(exp.TableSample)
    scans = {
        need: Scan(
            need.name,
            need.relation,
            frozenset(need.computed),
            {it.column: name for it, name in twins.names.items() if it.need is need},
            all_of(need.predicates) if push_down else ALWAYS,
            need.limit if push_down else None,
        )
        for need in needs
    }
    places = {it: len(twins.labels) + index for index, it in enumerate(twins.names)}
    return FederatedPlan(
        edited(reading.sql, twins.edits),
        mark,
        parameters,
        list(scans.values()),
        [KeyLink(scans[keys.need], keys.column, scans[to.need], to.column) for keys, to in links if push_down],
        {index: ShownColumn(scans[it.need], it.column, places[it]) for index, it in twins.shown.items()},
        called,
        _verbatim(reading.tree, list(scans.values()), twins),
    )


def _analysed(
    reading: ParsedQuery, scanned: ScanNames, parameters: Mapping[str, Parameter]
) -> tuple[list[TableNeeds], ShadowColumns, list[tuple[FieldOrigin, FieldOrigin]]]:
    needs = {name: TableNeeds(name, relation) for name, relation in scanned.relations.items()}
    try:
        analysis = Analysis(reading, needs, parameters)
        analysis.pushing.carry()
        return list(needs.values()), twins_of(reading, analysis, scanned.prefix), list(analysis.pushing.links)
    except (CannotAnalyse, RecursionError):
        whole = [
            TableNeeds(name, it, {each.name for each in it.table.columns}) for name, it in scanned.relations.items()
        ]
        return whole, ShadowColumns(), []


def _verbatim(tree: exp.Expr, scans: Sequence[Scan], twins: ShadowColumns) -> list[tuple[str, str]] | None:
    if len(scans) != 1 or not twins.shown or len(twins.shown) < len(twins.labels):
        return None
    limit = ["limit"] if scans[0].limit is not None else []
    if not has_only(tree, "expressions", "from_", *limit) or not (table := table_of(tree)):
        return None
    columns = [it.column for it in twins.shown.values()]
    return None if table.alias_column_names else list(zip(twins.labels, columns, strict=True))
