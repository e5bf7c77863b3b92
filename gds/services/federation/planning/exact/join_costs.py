"""Which joins and subqueries are worth sending: those that a source runs in about linear time, and that do not grow."""

from collections.abc import Callable, Collection, Sequence

from sqlglot import exp

from gds.services.federation.planning.exact.blocks import Block, Member, is_conjunct, origin_of
from gds.services.federation.planning.exact.dialects import Dialect
from gds.services.federation.planning.exact.terms import NotExact, Term
from gds.services.federation.planning.scopes import FieldOrigin, TableNeeds
from gds.soap.catalog import Table

Equalities = Sequence[tuple[FieldOrigin, FieldOrigin]]
MOST_TABLES = 16


def equalities(block: Block) -> Equalities:
    """The pairs of columns that its conditions equate, in both orders."""
    pairs = [pair for join in block.joins for pair in block.using(join)]
    for condition in block.conditions:
        if isinstance(node := condition.node, exp.EQ):
            left, right = (origin_of(side, block.analysis) for side in (node.this, node.expression))
            pairs += [(left, right)] if left and right and left.needs is not right.needs else []
    return [*pairs, *((right, left) for left, right in pairs)]


def matched_columns(member: Member, known: Collection[TableNeeds], pairs: Equalities) -> set[str]:
    return {own.column for own, other in pairs if own.needs is member.needs and other.needs in known}


def covers_key(table: Table, columns: Collection[str]) -> bool:
    return bool(table.primary_key) and not table.has_children and set(table.primary_key) <= set(columns)


def cannot_grow(members: Sequence[Member], pairs: Equalities) -> bool:
    """Whether the join has no more rows than one of its tables, since it finds the others by their primary keys."""
    return _has_order(members, pairs, covers_key)


def is_quick(members: Sequence[Member], pairs: Equalities, dialect: Dialect) -> bool:
    def can_find(table: Table, columns: set[str]) -> bool:
        return bool(columns if dialect.has_hash_joins else columns & dialect.indexed_columns(table))

    return _has_order(members, pairs, can_find)


def _has_order(members: Sequence[Member], pairs: Equalities, can_find: Callable[[Table, set[str]], bool]) -> bool:
    roots = (member for member in members if not member.is_optional)
    return len(members) <= MOST_TABLES and any(_reaches({root.needs}, members, pairs, can_find) for root in roots)


def _reaches(
    known: set[TableNeeds], members: Sequence[Member], pairs: Equalities, can_find: Callable[[Table, set[str]], bool]
) -> bool:
    while rest := [member for member in members if member.needs not in known]:
        found = {
            member.needs
            for member in rest
            if can_find(member.needs.relation.table, matched_columns(member, known, pairs))
        }
        if not found:
            return False
        known |= found
    return True


def check_subquery(node: exp.Expr, block: Block, dialect: Dialect, tested: Term | None, *, is_correlated: bool) -> None:
    """Refuse one that the source might run again for each outer row, with no index."""
    pairs = equalities(block)
    outer = {origin.needs for origin, _ in pairs} - {member.needs for member in block.members}
    # NOT EXISTS is a join too, but NOT IN is not.
    holder = node.parent if node.parent and (tested or isinstance(node.parent, exp.Not)) else node
    is_semi_join = dialect.has_semi_joins and is_conjunct(holder)
    if dialect.is_duckdb:
        return
    if not is_correlated:
        # PostgreSQL hashes any other IN only if it fits in memory.
        is_slow = tested and dialect.has_semi_joins and not is_semi_join
        if not is_slow and is_quick(block.members, pairs, dialect):
            return
    elif (
        isinstance(node, exp.Exists) and is_semi_join and outer and is_quick(block.members, pairs, dialect)
    ) or _reaches(outer, block.members, pairs, lambda table, columns: bool(columns & dialect.indexed_columns(table))):
        return
    raise NotExact("the source might read a whole table again for each row")
