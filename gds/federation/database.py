"""A federation as a database, so that every activity, format and delivery works on it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import metadata

from gds.cancellation import Cancellation
from gds.catalog import Table
from gds.errors import NotPermitted
from gds.federation.evaluation import Evaluation, QueryEngine
from gds.federation.functions.base import Function
from gds.federation.planning.cut import cut
from gds.federation.schema import Schema
from gds.resources.base import Product, Transaction
from gds.resources.duckdb.sql import SYNTAX
from gds.resources.relational import Parameter
from gds.resources.statement import Purpose, Statement
from gds.rows import RowWriter


@dataclass
class Federation:
    schema: Schema
    engine: QueryEngine
    # Held around each evaluation, to make it visible.
    showing: Callable[[Evaluation], AbstractContextManager[object]] = nullcontext
    # Those that some SQL calls.
    functions: Callable[[str, Cancellation], Sequence[Function]] = lambda *_: ()
    push_down: bool = True

    def __post_init__(self) -> None:
        self.product = Product("Federation", metadata.version("grid-data-service"), self.engine.name)

    def tables(self, cancellation: Cancellation) -> list[Table]:
        return self.schema.tables(cancellation)

    def parse(self, sql: str, purpose: Purpose) -> Statement:
        return SYNTAX.parse(sql, purpose)

    def query(
        self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter, cancellation: Cancellation
    ) -> None:
        find = partial(self.schema.find, cancellation=cancellation)
        plan = cut(
            statement,
            parameters,
            find,
            self.functions(" null ".join(statement.parts), cancellation),
            push_down=self.push_down,
        )
        with self.showing(evaluation := Evaluation(plan, self.engine.name, cancellation)):
            self.engine.run(evaluation, to)

    def begin(self, cancellation: Cancellation) -> Transaction:
        raise NotPermitted("A federation is read-only.", hint="Write through the factory of the source itself.")

    def close(self) -> None:
        """Its sources are its session's."""
