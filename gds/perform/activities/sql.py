"""SQL statements: queries, estimates, updates and calls."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, cast

import pyarrow as pa
import pyarrow.compute as pc

from gds import markup
from gds.errors import BadDocument, SqlError, TransactionError, nearest
from gds.markup import Element
from gds.perform.activities.sql_parameters import Parameters, ParameterSets, decoded, link_of, written
from gds.perform.activity import Activity, Context, Input, Output, Scope
from gds.resources.loading.load import Load
from gds.resources.relational import Database, Estimates, Queries, RowRefused, Writes
from gds.resources.sql.statement import Purpose, Statement
from gds.rows import (
    Column,
    Kind,
    RowWriter,
    Unbatched,
    copy,
    counter_of,
    loose,
    schema_of,
    write_batches,
    write_unbatched,
)
from gds.rows.batches import SmallBatch
from gds.rows.formats.webrowset import WEB_ROW_SET

_PARAMETERS = """
        <xsd:choice minOccurs="0" maxOccurs="unbounded">
          <xsd:element name="sqlParameter" type="dai:SqlParameterType" nillable="true"/>
          <xsd:element name="sqlParameterList" type="dai:SqlParameterListType"/>
          <xsd:element name="dataResource" type="xsd:token"/>
        </xsd:choice>"""
# A receipt is stored with its request's id, so it stays small.
_MAX_NOTES, _LONGEST_NOTE = 40, 250
# A planner's count for a large join outgrows 64 bits.
_ESTIMATE_COLUMNS = (
    Column("rows", Kind.DECIMAL, "numeric"),
    Column("bytes", Kind.DECIMAL, "numeric"),
    Column("plan", Kind.TEXT, "text"),
    Column("note", Kind.TEXT, "text"),
)


def update_count(count: int, notes: Sequence[str] = ()) -> bytes:
    if not notes:
        return b'<resultStream updateCount="%d"/>' % count
    shown = [markup.visible(note)[:_LONGEST_NOTE] for note in notes[:_MAX_NOTES]]
    if len(notes) > _MAX_NOTES:
        shown.append(f"{len(notes) - _MAX_NOTES} more notes are not shown.")
    # With its quotes escaped, no heading can pass for the count.
    children = "".join(f"<note>{markup.escape(note, attribute=True)}</note>" for note in shown)
    return f'<resultStream updateCount="{count}">{children}</resultStream>'.encode()


def check_resource_name(node: Element, scope: Scope) -> None:
    for name in markup.texts(node, "dataResource"):
        if name != scope.name:
            raise BadDocument(f"This session has no data resource '{name}'.", hint=nearest(name, [scope.name]))


class _SqlStatement(Activity):
    needs = Database
    purpose: ClassVar[Purpose]

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        check_resource_name(node, scope)
        self._parameters = Parameters(node)
        (text,) = (child for child in node if markup.local_name(child) in ("expression", "storedProcedure"))
        self._link = link_of(text)
        self._decode = partial(decoded, text) if self._link else None
        self._sql, self._statement = text.text, None if self._link else self._parse(written(text))
        self.inputs = (*filter(None, [self._link]), *self._parameters.inputs)

    def _read(self, context: Context) -> tuple[Statement, ParameterSets]:
        statement = self._statement
        if self._link and self._decode:
            statement = self._parse(self._decode(context.read_whole(self._link)))
        assert statement
        runs = self._parameters.read(context)
        return statement.with_lists(self._parameters.list_sizes).widened(runs.widths), runs

    def _parse(self, sql: object) -> Statement:
        statement = cast(Database, self.scope.resource).parse(str(sql).removeprefix("\ufeff"), self.purpose)
        if statement.parameter_count != self._parameters.count:
            raise BadDocument(
                f"The SQL takes {statement.parameter_count} parameter(s), and {self._parameters.count} came with it.",
                hint="Give one for each ? outside literals and comments. Write ?? for the character itself.",
            )
        return statement


class SqlQueryStatement(_SqlStatement):
    """The activity that runs a query, once for each set of parameters."""

    element = "sqlQueryStatement"
    schema = f"""{_PARAMETERS}
        <xsd:element name="expression" type="dai:TextOrInputType"/>
        <xsd:choice>
          <xsd:element ref="dai:rowOutput"/>
          <xsd:element name="resultStream" type="dai:OutputType"/>
        </xsd:choice>"""
    purpose = Purpose.QUERY
    variable_texts = ("sqlParameter", "item", "expression")

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.outputs = (Output.of(node[-1], scope.formats.get(markup.local_name(node[-1]), WEB_ROW_SET)),)

    def read_texts(self, node: Element) -> None:
        self._parameters.read_written(node)
        if (expression := node[-2]).text != self._sql:
            self._sql, self._statement = expression.text, self._parse(written(expression))

    def run(self, context: Context) -> None:
        statement, runs = self._read(context)
        result = _Concatenation(context.rows(self.outputs[0]))
        database: Queries
        with context.turn() as database:
            for parameters in runs.each:
                database.query(statement, parameters, result, context.cancellation)
            if result.columns is None:
                # No rows of parameters give no rows, but those still have columns.
                result.takes_rows = False
                database.query(statement, [None] * statement.parameter_count, result, context.cancellation)


class SqlEstimate(SqlQueryStatement):
    """The activity that estimates a query without running it. It gives a row for each set of parameters."""

    element = "sqlEstimate"
    needs = Estimates  # type: ignore[assignment]

    def run(self, context: Context) -> None:
        statement, runs = self._read(context)
        result, schema = context.rows(self.outputs[0]), schema_of(_ESTIMATE_COLUMNS)
        with context.turn() as view:
            # A snapshot need not estimate: it holds no writes that the resource would miss.
            database = view if isinstance(view, Estimates) else cast(Estimates, self.scope.resource)
            result.begin(_ESTIMATE_COLUMNS)
            for parameters in runs.each:
                found = vars(database.estimate(statement, parameters, context.cancellation))
                texts = {name: [None if value is None else str(value)] for name, value in found.items()}
                result.write(pa.RecordBatch.from_pydict(texts, schema=schema))


class SqlResultsToXml(Activity):
    """The activity by which OGSA-DAI 2 asks for a query's `resultStream` as a WebRowSet."""

    element = "sqlResultsToXML"
    schema = """
        <xsd:element name="resultSet" type="dai:InputType"/>
        <xsd:element name="webRowSet" type="dai:OutputType"/>"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.inputs, self.outputs = (Input.of(node[0], wants_rows=True),), (Output.of(node[1], WEB_ROW_SET),)

    def run(self, context: Context) -> None:
        copy(context.read_rows(self.inputs[0]), context.rows(self.outputs[0]), context.cancellation.check)


class SqlUpdateStatement(_SqlStatement):
    """The activity that runs an update, once for each set of parameters."""

    element = "sqlUpdateStatement"
    schema = f"""{_PARAMETERS}
        <xsd:element name="expression" type="dai:TextOrInputType"/>
        <xsd:element name="resultStream" type="dai:OutputType" minOccurs="0"/>"""
    purpose = Purpose.UPDATE
    writes = True

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.outputs = (Output.receipt_of(node, "resultStream"),)
        self.stands_alone = bool(self._statement and self._statement.stands_alone)

    def run(self, context: Context) -> None:
        statement, runs = self._read(context)
        if statement.stands_alone and not self.stands_alone:
            raise TransactionError("The database commits this by itself, so it must be written in the document.")
        writes: Writes
        with context.turn() as writes:
            if (insert := statement.plain_insert) and runs.rows:
                count = Load(writes, context.cancellation).by_position(insert.table, insert.columns, runs.rows)
            else:
                try:
                    count = writes.update(statement, runs.each, context.cancellation)
                except RowRefused as refused:
                    context.cancellation.check()
                    place = f"Row {refused.index + 1}: " if runs.is_streamed else ""
                    raise SqlError(place + refused.reason, subcode=refused.subcode) from None
        context.write(self.outputs[0], update_count(count))


class SqlStoredProcedure(_SqlStatement):
    """The activity that calls a procedure, once for each set of parameters."""

    element = "sqlStoredProcedure"
    schema = f"""{_PARAMETERS}
        <xsd:choice>
          <xsd:element name="storedProcedure" type="dai:TextOrInputType"/>
          <xsd:element name="expression" type="dai:TextOrInputType"/>
        </xsd:choice>
        <xsd:element ref="dai:rowOutput" minOccurs="0"/>
        <xsd:element name="resultStream" type="dai:OutputType" minOccurs="0"/>"""
    purpose = Purpose.CALL
    writes = True

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        formats = ((child, scope.formats.get(markup.local_name(child))) for child in node)
        self._rows = next((Output.of(child, row_format) for child, row_format in formats if row_format), None)
        gives_count = not self._rows or markup.child(node, "resultStream") is not None
        self._count = Output.receipt_of(node, "resultStream") if gives_count else None
        self.outputs = tuple(filter(None, [self._rows, self._count]))

    def run(self, context: Context) -> None:
        statement, runs = self._read(context)
        result = _Concatenation(context.rows(self._rows)) if self._rows else None
        writes: Writes
        with context.turn() as writes:
            counts = (writes.call(statement, parameters, result, context.cancellation) for parameters in runs.each)
            first = next(counts, None)
            count = sum(counts, first or 0)
        if result and result.columns is None:
            if self._count:
                result.begin(())
            elif first is None:
                raise SqlError("The parameters' stream is empty, so the procedure was not called, and gave no result.")
            else:
                raise SqlError("The procedure returns no rows.", hint="End the activity in a resultStream.")
        if self._count:
            context.write(self._count, update_count(count))


class _Concatenation:
    """The results of a statement's runs, as one."""

    def __init__(self, to: RowWriter) -> None:
        self.columns: Sequence[Column] | None = None
        self.takes_rows = True
        self.counter = counter_of(to)
        self._to = to
        self._latest: Sequence[Column] = ()

    def begin(self, columns: Sequence[Column]) -> None:
        self._latest = columns
        if self.columns is None:
            self.columns = columns
            self._to.begin(columns)
        elif list(map(_comparable, columns)) != list(map(_comparable, self.columns)):
            raise SqlError("The result's columns differ from one row of parameters to the next.", hint="Cast them.")

    def write(self, batch: pa.RecordBatch) -> None:
        if self.columns and self._latest != self.columns:
            arrays = list(map(_as_first_column, self.columns, self._latest, batch.columns))
            batch = pa.RecordBatch.from_arrays(arrays, schema=schema_of(self.columns))
        if self.takes_rows:
            self._to.write(batch)

    def write_unbatched(self, rows: Unbatched) -> int:
        if not self.takes_rows:
            return rows.num_rows
        if isinstance(rows, SmallBatch):
            # Each of its values has its own kind, so they can stand under the first run's columns.
            return write_unbatched(self._to, SmallBatch(self.columns or (), rows.rows))
        return write_unbatched(self._to, rows) if self._latest == self.columns else write_batches(self, rows)


def _comparable(column: Column) -> Column | None:
    """SQLite names a type for each result anew, and its values can say where they differ."""
    return None if column.loose else replace(column, name="")


def _as_first_column(first: Column, latest: Column, values: pa.Array) -> pa.Array:
    if first.kind is latest.kind:
        return values
    text, kinds = values.field("text"), values.field("stray").fill_null(latest.kind.value)
    strays = pc.if_else(pc.and_(text.is_valid(), pc.not_equal(kinds, first.kind.value)), kinds, None)
    return loose(text, strays)
