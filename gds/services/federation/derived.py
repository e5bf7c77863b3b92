"""A table that a source computes for one query: some of its own tables, filtered, joined, grouped or cut short."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gds.services.federation.predicates import Predicate
from gds.soap.catalog import Table

_PARAMETER = re.compile("\0([0-9]+)\0")


def parameter_mark(index: int) -> str:
    """What stands for one of `SourceQuery.values`. No name holds a NUL, and a mark may be repeated or moved."""
    return f"\0{index}\0"


@dataclass(frozen=True)
class SourceQuery:
    """The clauses of a SELECT, in a source's own dialect."""

    tables: str
    conditions: tuple[str, ...] = ()
    # None if its rows are not grouped. With no keys, they are one group.
    keys: tuple[str, ...] | None = None
    having: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    limit: int | None = None
    offset: int = 0
    # Only for SQLite: queries that must find no row, each with a WHERE at its end.
    checks: tuple[str, ...] = ()
    values: tuple[object, ...] = ()
    # Whether it reads one table, and nothing else in any subquery.
    is_one_table: bool = False
    # The source's tables that it reads, in subqueries too.
    reads: tuple[Table, ...] = ()

    def select(self, items: Sequence[str], condition: str = "") -> str:
        """Without its limit and checks."""
        clauses = [
            ("select", ", ", items),
            ("from", "", [self.tables]),
            ("where", " and ", [*filter(None, [condition]), *self.conditions]),
            ("group by", ", ", self.keys),
            ("having", " and ", self.having),
            ("order by", ", ", self.order),
        ]
        return " ".join(f"{word} {separator.join(parts)}" for word, separator, parts in clauses if parts)

    def statement(
        self, items: Sequence[str], condition: str, values: Sequence[object], limit: int | None
    ) -> tuple[str, list[object]]:
        """`condition` is a further one, whose marks number `values` from the end of the query's own."""
        most = min((rows for rows in (limit, self.limit) if rows is not None), default=None)
        count = "" if most is None else str(most)
        if self.checks:
            # SQLite works out LIMIT before it reads a row, and fails on an integer that overflows.
            narrowing = f" and {condition}" if condition and self.is_one_table else ""
            found = " or ".join(f"exists ({check}{narrowing})" for check in self.checks)
            count = f"{count or -1} + 0 * abs(-9223372036854775807 - ({found}))"
        sql = self.select(items, condition) + f" limit {count}" * bool(count)
        parts, known = _PARAMETER.split(sql + f" offset {self.offset}" * bool(self.offset)), [*self.values, *values]
        return "?".join(parts[::2]), [known[int(index)] for index in parts[1::2]]


@dataclass(frozen=True, kw_only=True)
class DerivedTable(Table):
    """The result of a `SourceQuery`, as a replica's table. A selection's predicate applies before any grouping."""

    query: SourceQuery
    # By name, the SQL of each column that can be selected, and of each that a predicate can test.
    outputs: tuple[tuple[str, str], ...]
    inputs: tuple[tuple[str, str], ...] = ()
    # The predicates that the query's own conditions make needless.
    implied: frozenset[Predicate] = field(default_factory=frozenset)
