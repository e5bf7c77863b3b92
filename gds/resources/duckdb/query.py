"""A caller's query as it reaches DuckDB's process, where it is checked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gds.resources.duckdb import values
from gds.resources.sql.statement import Statement

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class DuckDbQuery:
    """A caller's statement, with its parameters as SQL literals."""

    statement: Statement
    literals: Sequence[str]
    # By index, each untyped parameter that looks like a fraction, as a number.
    fractions: Mapping[int, str]

    def checked_sql(self, connection: "DuckDBPyConnection", views: Collection[str]) -> str:
        """The SQL to run, if it only reads those views."""
        from gds.resources.duckdb import restricted

        restricted.check(connection, self.statement.filled(self.literals), views)
        return self.statement.filled(self._literals(connection, views) if self.fractions else self.literals)

    def _literals(self, connection: "DuckDBPyConnection", views: Collection[str]) -> Sequence[str]:
        """DuckDB would round '2.5' to compare it with an integer, so where it is cast to one it goes as a number."""
        from gds.resources.duckdb import plans
        from gds.resources.duckdb.restricted import nodes

        marks = {index: f"gds-parameter-{index}" for index in self.fractions}
        marked = (
            values.literal(marks[index]) if index in marks else literal for index, literal in enumerate(self.literals)
        )
        with plans.placeholder_views(connection, views):
            tree = plans.BoundPlan.of(connection, self.statement.filled(marked)).tree
        numbers = set(marks.values()) if tree["error"] else set()
        for node in nodes(tree):
            match node:
                case {
                    "return_type": {"id": to},
                    "type": "OPERATOR_CAST",
                    "children": [{"value": {"value": str(mark)}}],
                }:
                    numbers |= {mark} if to.endswith(("INT", "INTEGER", "DECIMAL")) else set()
        return [
            self.fractions[index] if marks.get(index) in numbers else literal
            for index, literal in enumerate(self.literals)
        ]
