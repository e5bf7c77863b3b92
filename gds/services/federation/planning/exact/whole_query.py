"""Sends all of a query to its only source, whose rows are then the result."""

import re
from dataclasses import replace
from functools import cache, partial

from sqlglot import exp

from gds.resources.duckdb import values
from gds.rows import Column, Kind
from gds.services.federation.derived import DerivedTable
from gds.services.federation.plan import Scan
from gds.services.federation.planning.analysis import Analysis
from gds.services.federation.planning.exact import join_costs
from gds.services.federation.planning.exact.blocks import AGGREGATES, Block, origin_of
from gds.services.federation.planning.exact.queries import QueryTranslator, is_key_call, only_replica
from gds.services.federation.planning.exact.spans import Spans
from gds.services.federation.planning.exact.terms import NotExact, Term
from gds.services.federation.planning.parsing import ParsedQuery
from gds.services.federation.schema import Fragment, Relation
from gds.soap.catalog import TableColumn

_KINDS = {name: kind for kind, name in values.TYPES.items()}


def plan_whole_query(parsed: ParsedQuery, analysis: Analysis) -> tuple[Scan, list[tuple[str, str]], dict[str, Column]]:
    """The only scan, and a plan's `pass_through` and `result_types`. Raises NotExact."""
    if not isinstance(parsed.tree, exp.Select) or not (block := Block(parsed.tree, analysis)).members:
        raise NotExact("the query reads more than the source's tables")
    first = block.members[0].needs
    if not (replica := only_replica(first)):
        raise NotExact("the table has several fragments or replicas")
    translator = QueryTranslator(analysis, first, replica)
    clauses, dialect = translator.whole(block), translator.dialect
    translator.sort(clauses, block)
    limit, offset = block.limit()
    if len(block.members) > 1:
        pairs, is_small = join_costs.equalities(block), clauses.keys is not None or limit is not None
        if not join_costs.is_quick(block.members, pairs, dialect):
            raise NotExact("the source has no quick way to join them")
        if not is_small and not join_costs.cannot_grow(block.members, pairs):
            raise NotExact("the join may have more rows than its tables")
    spans = cache(partial(Spans, parsed.sql))
    terms: list[Term] = []
    labels: list[str] = []
    types: dict[str, Column] = {}
    for label, value in block.outputs:
        is_shown = bool(origin_of(value, analysis)) and not parsed.tree.args.get("distinct")
        term = (
            translator.unread(value) if is_shown and clauses.keys is None else translator.result(clauses, block, value)
        )
        if not is_shown:
            if not (term.is_column or is_key_call(value) or isinstance(value, AGGREGATES)):
                raise NotExact("the engine computes the results")
            if term.is_column and dialect.is_duckdb:
                raise NotExact("the engine gives a distinct column its type")
            term = term.written(dialect.as_result(term))
            types |= {} if dialect.is_duckdb else {f"c{len(terms)}": _column_of(term.engine_type)}
        labels.append(label or spans().default_name(_item_of(value)))
        terms.append(term)
    if not terms:
        raise NotExact("the query has no results")
    query, _ = translator.finish(clauses, terms)
    names = [f"c{index}" for index in range(len(terms))]
    table = DerivedTable(
        None,
        replica.table.name,
        True,
        tuple(TableColumn(name, "", True) for name in names),
        query=replace(query, limit=limit, offset=offset),
        outputs=tuple((name, term.sql) for name, term in zip(names, terms, strict=True)),
    )
    fragment = Fragment([replace(replica, table=table)], first.relation.fragments[0].name)
    scan = Scan(
        first.name,
        Relation(joined_path([needs.relation for needs in analysis.needs.values()]), table, [fragment]),
        frozenset(names),
    )
    return scan, list(zip(labels, names, strict=True)), types


def joined_path(relations: list[Relation]) -> tuple[str, ...]:
    """One path that names them all, for messages and the audit record: `bio.protein, bio.assay`."""
    first, *others = {relation.name: relation for relation in relations}.values()
    return (*first.path[:-1], ", ".join([first.path[-1], *(relation.name for relation in others)]))


def _item_of(value: object) -> exp.Expr:
    """With the brackets around it."""
    assert isinstance(value, exp.Expr)
    while isinstance(value.parent, exp.Paren):
        value = value.parent
    return value


def _column_of(engine_type: str) -> Column:
    if size := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", engine_type):
        return Column("", Kind.DECIMAL, "DECIMAL", int(size[1]), int(size[2]))
    if engine_type == "HUGEINT":
        return Column("", Kind.DECIMAL, engine_type, values.MOST_DIGITS, 0)
    return Column("", _KINDS[engine_type], engine_type)
