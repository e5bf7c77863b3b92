"""A federation as a database, so that every activity, format and delivery works on it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata

import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, NotPermitted, SourceFailed
from gds.resources.base import Product, Transaction
from gds.resources.relational import Parameter
from gds.resources.sql.statement import Purpose, Statement
from gds.rows import Column, RowWriter, Unbatched, write_unbatched
from gds.services.federation import explain
from gds.services.federation.engines.duckdb import DuckDb
from gds.services.federation.engines.pass_through import PassThrough
from gds.services.federation.fetching.attempt import unreadable_fragment
from gds.services.federation.plan import FederatedPlan, Function
from gds.services.federation.planning.planner import MOST_SCANS, plan_query
from gds.services.federation.query_state import Evaluation, QueryEngine
from gds.services.federation.schema import FederatedSchema, Relation, SourceUnavailable
from gds.services.federation.schema_check import SchemaChanged, SchemaCheck
from gds.soap.catalog import Table

# Each request has a federation of its own, and looking this up takes as long as a small query.
_VERSION = metadata.version("grid-data-service")


@dataclass
class Federation:
    """A read-only `Database` whose tables are those of other services, as one request's caller sees them."""

    schema: FederatedSchema
    engine: QueryEngine
    # Held around each evaluation, to make it visible.
    observe: Callable[[Evaluation], AbstractContextManager[object]] = nullcontext
    # Finds the web service functions that some SQL calls.
    functions: Callable[[str, Cancellation], Sequence[Function]] = lambda *_: ()
    push_down: bool = True
    most_scans: int = MOST_SCANS

    def __post_init__(self) -> None:
        self.product = Product("Federation", _VERSION, self.engine.name)

    def tables(self, cancellation: Cancellation) -> list[Table]:
        return self.schema.tables(cancellation)

    def parse(self, sql: str, purpose: Purpose) -> Statement:
        return explain.parse(sql, purpose)

    def query(
        self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter, cancellation: Cancellation
    ) -> None:
        try:
            self._query(statement, parameters, to, cancellation)
        except SchemaChanged:
            self._query(statement, parameters, to, cancellation)

    def _query(
        self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter, cancellation: Cancellation
    ) -> None:
        find = partial(self._find, check := SchemaCheck(self.schema, cancellation))
        functions = self.functions(" null ".join(statement.parts), cancellation)
        is_explained, runs = explain.is_requested(statement), not explain.is_plan_only(statement)
        planned = partial(
            plan_query, statement, parameters, find, functions, push_down=self.push_down, most_scans=self.most_scans
        )
        try:
            plan = planned(exact=True)
        except GdsError as error:
            check.explain(error, None)
            raise
        if plan.functions or not runs:
            check.confirm_plan()
        engine = self._engine_for(plan)
        with self.observe(evaluation := Evaluation(plan, engine.name, cancellation)):
            if runs:
                self._run(evaluation, None if is_explained else to, check, planned)
            else:
                explain.plan_fetches(evaluation, sends_keys=isinstance(engine, DuckDb))
        if is_explained:
            explain.write(evaluation, to, has_run=runs)

    def _engine_for(self, plan: FederatedPlan) -> QueryEngine:
        return PassThrough() if PassThrough.can_run(plan) else self.engine

    def _run(
        self,
        evaluation: Evaluation,
        to: RowWriter | None,
        check: SchemaCheck,
        plan_plainly: Callable[[], FederatedPlan],
    ) -> None:
        """A source fails a statement that it cannot answer exactly. The engine then gets the rows, and decides."""
        engine = self._engine_for(evaluation.plan)
        evaluation.engine = engine.name
        # Spark's workers send their statements without guards.
        confirm = partial(check.confirm_fetches, evaluation, were_guarded=isinstance(engine, DuckDb | PassThrough))
        try:
            engine.run(evaluation, writer := _CountingWriter(evaluation, to, confirm))
        except GdsError as error:
            if writer.has_begun or evaluation.cancellation.reason:
                raise
            if evaluation.calls:
                # No call of a web service is repeated.
                raise (
                    SourceFailed(error.message, hint=error.hint) if isinstance(error, SchemaChanged) else error
                ) from None
            check.explain(error, evaluation)
            is_refusal = isinstance(error, SourceFailed) and not isinstance(error, SourceUnavailable | SchemaChanged)
            if not (is_refusal and evaluation.plan.has_derived):
                raise
            reason = f"Only wider conditions were sent after an exact statement failed. {error.message}"
            evaluation.plan = replace(plan_plainly(), reasons=[reason])
            self._run(evaluation, to, check, plan_plainly)

    def _find(self, check: SchemaCheck, path: Sequence[str]) -> Relation:
        relation = check.find(path)
        if not any(fragment.replicas for fragment in relation.fragments):
            # Not even its columns are known.
            faults = [unreadable_fragment(relation.name, fragment) for fragment in relation.fragments]
            raise SourceFailed(" ".join(fault.message for fault in faults), hint=faults[0].hint)
        return relation

    def begin(self, cancellation: Cancellation) -> Transaction:
        raise NotPermitted("A federation is read-only.", hint="Write through the factory of the source itself.")

    def close(self) -> None:
        """Nothing to close: the session owns the sources."""


@dataclass
class _CountingWriter:
    evaluation: Evaluation
    # Without one, the rows are dropped.
    to: RowWriter | None
    confirm_schemas: Callable[[], None]
    has_begun: bool = False

    def begin(self, columns: Sequence[Column]) -> None:
        self.confirm_schemas()
        self.has_begun = True
        if self.to:
            self.to.begin(columns)

    def write(self, batch: pa.RecordBatch) -> None:
        self.evaluation.rows += len(batch)
        if self.to:
            self.to.write(batch)

    def write_unbatched(self, rows: Unbatched) -> int:
        self.evaluation.rows += rows.num_rows
        return write_unbatched(self.to, rows) if self.to else rows.num_rows
