"""A part of a SELECT for a source: some of its tables, with their conditions and any aggregates or top N."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from gds.services.federation.derived import DerivedTable
from gds.services.federation.planning.exact.blocks import Block, Condition, Member, Value
from gds.services.federation.planning.exact.queries import Clauses, QueryTranslator
from gds.services.federation.planning.exact.terms import NotExact, Term, Type
from gds.services.federation.planning.exact.whole_query import joined_path
from gds.services.federation.planning.scopes import FieldOrigin
from gds.services.federation.predicates import ALWAYS, Predicate, Test, all_of, conjuncts, map_tests
from gds.services.federation.schema import Relation, Replica
from gds.soap.catalog import Table, TableColumn

# Computes an added column, for one replica.
Formula = Callable[[QueryTranslator], Term]
_DECLARED = {Type.INTEGER: "BIGINT", Type.DECIMAL: "NUMERIC"}


@dataclass(frozen=True)
class Part:
    """What each replica is to compute. It has every column of its tables, but a grouped one gives only its keys."""

    block: Block
    members: Sequence[Member]
    # No name in the query starts with it.
    prefix: str
    conditions: Sequence[Condition] = ()
    # By their names in the result. None if the rows are not grouped.
    keys: dict[str, Value] | None = None
    totals: dict[str, Formula] = field(default_factory=dict)
    has_having: bool = False
    # The number of rows, in the block's order.
    limit: int | None = None

    @property
    def has_all_tables(self) -> bool:
        return self.block.has_only_members and len(self.members) == len(self.block.members)

    @property
    def names(self) -> dict[FieldOrigin, str]:
        """Each column of its tables keeps its name, unless another has that too."""
        origins = [
            FieldOrigin(member.needs, column.name, column.sql_type)
            for member in self.members
            for column in member.needs.relation.table.columns
        ]
        first: dict[str, FieldOrigin] = {}
        repeated = {name for origin in origins if first.setdefault(name := origin.column.lower(), origin) is not origin}
        return {
            origin: f"{self.prefix}column_{index}" if origin.column.lower() in repeated else origin.column
            for index, origin in enumerate(origins)
        }

    def translators(self) -> list[QueryTranslator]:
        """One for each replica, which knows the part's tables."""
        relation = self.members[0].needs.relation
        return [self._started(replica)[0] for fragment in relation.fragments for replica in fragment.replicas]

    def _started(self, replica: Replica) -> tuple[QueryTranslator, Clauses]:
        translator = QueryTranslator(self.block.analysis, self.members[0].needs, replica)
        return translator, translator.start(self.members)

    def relation(self, others: Sequence[Relation]) -> Relation:
        """Raises NotExact unless every replica can compute it. `others` are those that its subqueries read."""
        base, names = self.members[0].needs.relation, self.names
        # Otherwise the rows are checked against a fragment's condition when they arrive.
        is_exact = self.keys is not None or self.limit is not None
        fragments = [
            replace(
                fragment,
                replicas=[
                    replace(replica, table=self._table(replica, fragment.predicate if is_exact else ALWAYS))
                    for replica in fragment.replicas
                ],
                is_exact=is_exact,
            )
            for fragment in base.fragments
        ]
        tables = [replica.table for fragment in fragments for replica in fragment.replicas]
        if not tables:
            raise NotExact("the table has no replica")
        columns = [
            replace(column, name=names[FieldOrigin(member.needs, column.name, column.sql_type)])
            for member in self.members
            for column in member.needs.relation.table.columns
        ]
        table = replace(base.table, columns=(*columns, *tables[0].columns[len(names) :]))
        path = joined_path([*(member.needs.relation for member in self.members), *others])
        return Relation(path, replace(table, primary_key=tables[0].primary_key), fragments)

    def _table(self, replica: Replica, condition: Predicate) -> Table:
        translator, clauses = self._started(replica)
        if len(self.members) > 1 and self.has_all_tables:
            translator.join_using(clauses, self.block)
        for own in self.conditions:
            translator.filter(clauses, own)
        if condition != ALWAYS:
            clauses.where.append(translator.predicate(condition))
        inputs = {name: translator.unread(origin) for origin, name in self.names.items()}
        outputs = inputs
        if self.keys is not None:
            if self.has_having:
                translator.group(clauses, self.block)
            keys = {name: translator.key(value) for name, value in self.keys.items()}
            clauses.keys = list(keys.values())
            outputs = keys | {name: formula(translator) for name, formula in self.totals.items()}
        if self.limit is not None:
            translator.sort(clauses, self.block)
        query, _ = translator.finish(clauses, outputs.values())
        is_filter = len(self.members) == 1 and self.keys is None and self.limit is None
        return DerivedTable(
            replica.table.schema,
            replica.table.name,
            any(table.is_view for _, table, _ in translator.tables.values()),
            tuple(_described(name, term) for name, term in (inputs | outputs).items()),
            replica.table.primary_key if is_filter else (),
            query=replace(query, limit=self.limit),
            outputs=tuple((name, term.sql) for name, term in outputs.items()),
            inputs=tuple((name, term.sql) for name, term in inputs.items()),
            implied=frozenset([*conjuncts(condition), *conjuncts(self._implied())]),
        )

    def _implied(self) -> Predicate:
        found = self.block.analysis.pushdown.predicates_of
        pairs = (pair for condition in self.conditions for pair in found.get(id(condition.node), ()))
        return all_of(
            self._renamed(member, predicate)
            for needs, predicate in pairs
            for member in self.members
            if member.needs is needs
        )

    def predicate(self) -> Predicate:
        """What the analysis has found to hold of the rows that matter, under the part's names."""
        return all_of(self._renamed(member, all_of(member.needs.predicates)) for member in self.members)

    def _renamed(self, member: Member, predicate: Predicate) -> Predicate:
        # A condition that removes rows before an outer join would remove others after it.
        if member.is_optional and member is not self.members[0]:
            return ALWAYS
        names = {origin.column: name for origin, name in self.names.items() if origin.needs is member.needs}

        def rename(test: Test) -> Predicate:
            return replace(test, column=names[test.column])

        return map_tests(predicate, rename)

    def subquery_tables(self) -> list[exp.Table]:
        return [table for condition in self.conditions for table in condition.node.find_all(exp.Table)]


def _described(name: str, term: Term) -> TableColumn:
    if term.column:
        return replace(term.column, name=name, nullable=term.nullable)
    return TableColumn(name, _DECLARED.get(term.type, term.type.upper()), True)
