"""Replaces the parts of a query that sources can compute exactly with derived relations, by edits of its text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from sqlglot import exp

from gds.resources.duckdb.names import folded
from gds.resources.sql.names import quote_name
from gds.services.federation.planning.analysis import Analysis
from gds.services.federation.planning.exact import join_costs
from gds.services.federation.planning.exact.blocks import Block, Condition, Member, origin_of
from gds.services.federation.planning.exact.partial_aggregates import (
    Replacements,
    column_uses,
    ignores_repeats,
    with_aggregates,
)
from gds.services.federation.planning.exact.parts import Part
from gds.services.federation.planning.exact.queries import only_replica
from gds.services.federation.planning.exact.spans import Spans
from gds.services.federation.planning.exact.terms import NotExact
from gds.services.federation.planning.parsing import Edit, ParsedQuery, replace_span, without_brackets
from gds.services.federation.planning.scopes import FieldOrigin, FilterScope
from gds.services.federation.predicates import Predicate, all_of
from gds.services.federation.predicates.type_families import TEXTS
from gds.services.federation.schema import Relation

_MOST_CONDITIONS = 100


@dataclass
class Rewriting:
    """The changes to a query. Tables go by the names of their scans."""

    edits: list[Edit] = field(default_factory=list)
    # Those that are left, derived or not, and what is known to hold of their rows that matter.
    relations: dict[str, Relation] = field(default_factory=dict)
    predicates: dict[str, Predicate] = field(default_factory=dict)
    # The only columns that each grouped one can give.
    available: dict[str, set[str]] = field(default_factory=dict)
    is_changed: bool = False
    reasons: list[str] = field(default_factory=list)


class Rewriter:
    """One pass over the SELECTs of a query, from the outside in."""

    def __init__(self, parsed: ParsedQuery, analysis: Analysis, prefix: str) -> None:
        self._parsed, self._analysis, self._prefix = parsed, analysis, prefix
        self._done = Rewriting()
        # By id: the conditions that have gone to a source, and the results that have been given a label.
        self._sent: set[int] = set()
        self._labelled: set[int] = set()

    @cached_property
    def _spans(self) -> Spans:
        return Spans(self._parsed.sql)

    def rewrite(self) -> Rewriting:
        for name, needs in self._analysis.needs.items():
            self._done.relations[name], self._done.predicates[name] = needs.relation, all_of(needs.predicates)
        for node in self._parsed.tree.dfs(prune=lambda node: id(node) in self._sent):
            if isinstance(node, exp.Select) and id(node) in self._analysis.scopes:
                self._block(Block(node, self._analysis))
        return self._done

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except NotExact as reason:
            self._done.reasons.append(f"{what}: {reason}.")

    def _block(self, block: Block) -> None:
        # An upload is here already.
        rest = [member for member in block.members if len(member.needs.relation.path) > 1]
        may_group = True
        for members in self._joinable(block, rest):
            if set(members) <= set(rest):
                names = ", ".join(member.needs.relation.name for member in members)
                with self._noting(f"The join of {names} was not sent"):
                    may_group &= not self._send(block, members, may_group)
                    rest = [member for member in rest if member not in members]
        for member in rest:
            with self._noting(f"Only wider conditions were sent for {member.needs.relation.name}"):
                may_group &= not self._send(block, [member], may_group)

    def _joinable(self, block: Block, members: Sequence[Member]) -> Iterator[list[Member]]:
        """Sets of tables at one source: all of the block's, or else those that one of them finds by primary keys."""
        sources = {member: id(replica.source) for member in members if (replica := only_replica(member.needs))}
        if len(sources) < 2 or not block.is_flat or len(members) > join_costs.MOST_TABLES:
            return
        if block.has_only_members and len(sources) == len(block.members) and len(set(sources.values())) == 1:
            yield list(sources)
        if block.has_mixed_commas or any(join.side or join.args.get("using") for join in block.joins):
            return
        pairs = join_costs.equalities(block)
        for root, source in sources.items():
            found = {root.needs}
            for member in [member for member in sources if sources[member] == source] * 2:
                matched = join_costs.matched_columns(member, found, pairs)
                if join_costs.covers_key(member.needs.relation.table, matched) and self._is_narrow(block, member):
                    found.add(member.needs)
            if 1 < len(found) < len(block.joins) + 1:
                yield [member for member in sources if member.needs in found]

    def _is_narrow(self, block: Block, member: Member) -> bool:
        """Whether it gives no text, which a join would repeat in each row that it matches."""
        origins = (origin_of(node, self._analysis) for node in block.nodes({id(own.node) for own in block.conditions}))
        has_star = any(item.is_star for item in block.select.expressions)
        return not has_star and not any(
            origin and origin.needs is member.needs and origin.family in (*TEXTS, None) for origin in origins
        )

    def _send(self, block: Block, members: Sequence[Member], may_group: bool) -> bool:
        """Replace those tables, or raise NotExact and change nothing. Returns whether aggregates were replaced."""
        first = members[0]
        part = Part(block, members, f"{self._prefix}scan_")
        if not part.translators():
            return False
        alias = quote_name(f"{first.needs.name}_joined" if len(members) > 1 else first.node.alias)
        reasons = len(self._done.reasons)
        part, edits = self._filtered(part)
        left = [own for own in block.conditions if own not in part.conditions]
        table = first.needs.relation.name
        try:
            if len(members) > 1:
                self._check_join(part, left)
            reduced = None
            if may_group and not first.is_optional and _may_reduce(block):
                with self._noting(f"No grouping or limit was sent for {table}"):
                    reduced = self._reduced(part, alias, left)
            is_small = reduced and part.has_all_tables and not left
            if len(members) > 1 and not is_small and not join_costs.cannot_grow(members, join_costs.equalities(block)):
                raise NotExact("it may have more rows than its tables")
            if not reduced and len(members) == 1 and not part.conditions:
                return False
            part, more, labelled = reduced or (part, *self._edits(part, alias, []))
            tables = [node.name for node in part.subquery_tables()]
            relation = part.relation([self._done.relations[name] for name in tables])
        except NotExact:
            del self._done.reasons[reasons:]
            raise
        done, name = self._done, first.needs.name
        done.edits += [*edits, *more]
        done.relations[name], done.predicates[name], done.is_changed = relation, part.predicate(), True
        for gone in [*tables, *(member.needs.name for member in members[1:])]:
            del done.relations[gone]
        if part.keys is not None:
            done.available[name] = {*part.keys, *part.totals}
        self._sent.update(id(own.node) for own in part.conditions)
        self._labelled.update(labelled)
        return bool(part.totals)

    def _filtered(self, part: Part) -> tuple[Part, list[Edit]]:
        """With each condition on its tables alone that has an exact translation, and the edits that remove those."""
        sent, edits = [], []
        for own in [own for own in part.block.conditions if self._belongs(own, part)][:_MOST_CONDITIONS]:
            try:
                for translator in part.translators():
                    translator.condition(own.node)
                # A constant has no name to be found by, and does no harm in the engine.
                edits += [] if isinstance(own.node, exp.Boolean) else [self._spans.replace(own.node, "true")]
                sent.append(own)
            except NotExact as reason:
                self._done.reasons.append(f"The engine checks {own.node.sql('duckdb')[:80]}: {reason}.")
        return replace(part, conditions=sent), edits

    def _belongs(self, condition: Condition, part: Part) -> bool:
        block, node = part.block, condition.node
        if id(node) in self._sent:
            return False
        if part.has_all_tables and block.is_flat:
            return True
        visible = self._analysis.scopes[id(block.select)].side.fields
        fields = [self._analysis.fields.get(id(column)) for column in node.find_all(exp.Column)]
        own = [field for field in fields if field and field in visible]
        tables = {member.needs for member in part.members}
        if not own or not all(field.is_scanned and field.origin and field.origin.needs in tables for field in own):
            return False
        if condition.left_join:
            return part.members[0].join is condition.left_join
        return all(field.filter_scope is FilterScope.ANY for field in own)

    def _check_join(self, part: Part, left: Sequence[Condition]) -> None:
        block, tables = part.block, {member.needs for member in part.members}
        block.aggregates  # noqa: B018
        for own in left:
            sides = [own.node.this, own.node.expression] if isinstance(own.node, exp.EQ) else []
            origins = [origin_of(side, self._analysis) for side in sides]
            if own.left_join or (sides and all(origin and origin.needs in tables for origin in origins)):
                raise NotExact("a condition of the join has no exact translation")
        if not join_costs.is_quick(part.members, join_costs.equalities(block), part.translators()[0].dialect):
            raise NotExact("the source has no quick way to join them")

    def _reduced(self, part: Part, alias: str, left: Sequence[Condition]) -> tuple[Part, list[Edit], list[int]] | None:
        """The part with partial aggregates or its own top N, and what `_edits` gives for it."""
        block, replacements = part.block, Replacements()
        aliases = [name for name, _ in self._analysis.scopes[id(block.select)].side.tables]
        if aliases.count(folded(part.members[0].node.alias)) > 1:
            raise NotExact("two tables have the same alias")
        if ignores_repeats(block):
            part, replacements = with_aggregates(part, alias, is_filtered=not left)
        else:
            limit, offset = block.limit()
            # Each of its rows must give at least one of the block's.
            later = [join for join in block.joins if all(member.join is not join for member in part.members)]
            if limit is None or part.members[0].join:
                return None
            if any(not own.left_join for own in left) or not all(join.side for join in later):
                raise NotExact("the engine may remove more rows")
            part = replace(part, limit=limit + offset)
        part.relation([])
        reduced = part, *self._edits(part, alias, replacements)
        if part.keys and part.has_all_tables:
            self._note_computed_keys(part)
        return reduced

    def _note_computed_keys(self, part: Part) -> None:
        """A source that is grouped by the columns of a key sends more groups than the result has."""
        with suppress(NotExact):
            for key in part.block.grouping() or ():
                if isinstance(key, exp.Expr) and not origin_of(key, self._analysis):
                    with self._noting(f"The source groups by the columns of {key.sql('duckdb')[:60]}"):
                        for translator in part.translators():
                            translator.key(key)

    def _edits(self, part: Part, alias: str, replacements: Replacements) -> tuple[list[Edit], list[int]]:
        """Those that make the block read the part, and the ids of the results that they give a label."""
        edits = [self._spans.replace(node, sql) for node, sql in replacements]
        changed = [node for node, _ in replacements]
        if len(part.members) > 1:
            uses = column_uses(part, changed)
            edits += self._join_edits(part, alias, uses)
            changed += [column for column, _ in uses]
        marked, labelled = set(map(id, changed)), []
        for item in part.block.select.expressions:
            is_named = isinstance(item, exp.Alias | exp.Star) or id(item) in self._labelled
            if not is_named and any(id(node) in marked for node in item.walk()):
                origin = origin_of(without_brackets(item), self._analysis)
                label = origin.column if origin else self._spans.default_name(item)
                edits.append(Edit(end := self._spans.replace(item, "").end, end, f" as {quote_name(label)} "))
                labelled.append(id(item))
        return edits, labelled

    def _join_edits(self, part: Part, alias: str, uses: Sequence[tuple[exp.Column, FieldOrigin]]) -> Iterator[Edit]:
        """The first table becomes the whole join, and each other one a single row, which changes nothing."""
        block, names = part.block, part.names
        for index, member in enumerate(part.members):
            name, own = member.node.this, member.node.args["alias"].this
            if "start" not in own.meta or own.meta["start"] < name.meta["start"]:
                raise NotExact("a table's alias is written before it")
            filler = f"(select 1 as {member.needs.name}_none) as {member.needs.name}_joined"
            yield replace_span(name, own, f" {filler} " if index else f" {member.needs.name} as {alias} ")
            if index and member.join and (using := member.join.args.get("using")):
                yield self._spans.replace_using(using[0], "on true")
        for column, origin in uses:
            if column.parent_select is not block.select and _is_in_a_from(column, block.select):
                raise NotExact("a subquery in a FROM uses their columns")
            yield replace_span(column.parts[0], column.parts[-1], f" {alias}.{quote_name(names[origin])} ")
        for item in self._analysis.select_items[id(block.select)]:
            if isinstance(item.node, exp.Star | exp.Column) and item.node.is_star:
                origins = [field.origin for field in item.columns.fields if field.is_scanned and field.origin]
                if (
                    not part.has_all_tables
                    or not origins
                    or len(origins) < len(item.columns.fields)
                    or not item.columns.is_complete
                ):
                    raise NotExact("a star gives other columns too")
                listed = (f"{alias}.{quote_name(names[origin])} as {quote_name(origin.column)}" for origin in origins)
                yield self._spans.replace(item.node, ", ".join(listed))


def _may_reduce(block: Block) -> bool:
    """Whether it could have a grouping or a limit at all, so that the lack of one needs a reason."""
    with suppress(NotExact):
        if ignores_repeats(block):
            return True
    clauses = (block.select.args.get(name) for name in ("group", "distinct", "limit"))
    return any(clauses) or any(item.find(exp.AggFunc) for item in block.select.expressions)


def _is_in_a_from(node: exp.Expr, select: exp.Select) -> bool:
    while node is not select and node.parent:
        if isinstance(node.parent, exp.From | exp.Join) and node.arg_key == "this":
            return True
        node = node.parent
    return False
