"""What DuckDB's child process does for a query on Spark: it parses and types the query, and sees no rows."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gds.errors import SqlError
from gds.resources.duckdb import values, worker
from gds.resources.duckdb.names import folded
from gds.resources.duckdb.query import DuckDbQuery
from gds.resources.duckdb.text_types import ViewColumn
from gds.resources.sql.names import quote_name
from gds.rows import Column, Kind
from gds.services.federation.engines.spark.sql import allowed, types
from gds.services.federation.engines.spark.sql.allowed import Node
from gds.services.federation.engines.spark.sql.expressions import WebSignature
from gds.services.federation.engines.spark.sql.operations import Operations
from gds.services.federation.engines.spark.sql.scopes import SparkField, SparkScope, SparkTable
from gds.services.federation.engines.spark.sql.types import SparkValue

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class SparkCheckJob:
    """A job that refuses unsupported SQL before any source is asked."""

    query: DuckDbQuery
    scans: Collection[str]
    functions: Collection[str]

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        from gds.resources.duckdb import restricted

        restricted.check(connection, sql := self.query.statement.filled(self.query.literals), self.scans)
        _checked_tree(connection, sql, self.functions)
        return [Column("nothing", Kind.TEXT, "")], iter(())


@dataclass(frozen=True)
class TranslationJob:
    """A job whose answer is one value, in JSON: Spark's SQL, and the columns of the result."""

    query: DuckDbQuery
    # By the name of each scan's view in Spark, its columns' names and their values there.
    scans: Mapping[str, Sequence[tuple[str, SparkValue]]]
    functions: Mapping[str, WebSignature]
    # The indexes of the result's columns that shadows replace, and which must not be computed.
    shown: Collection[int] = ()
    computed: Sequence[ViewColumn] = ()

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        from gds.resources.duckdb import checks
        from gds.services.federation.engines.spark.sql.queries import QueryTranslator

        tables = {folded(name): _create_view(connection, name, columns) for name, columns in self.scans.items()}
        for name, signature in self.functions.items():
            parameters = [f"p{index}" for index in range(signature.parameter_count)]
            body = f"cast(concat('', {', '.join([*parameters, 'random()'])}) as {signature.result})"
            connection.execute(f"create macro {quote_name(name)}({', '.join(parameters)}) as {body}")
        sql = self.query.checked_sql(connection, self.scans)
        tree, bound = _checked_tree(connection, sql, self.functions), connection.sql(sql)
        queries = QueryTranslator(Operations(connection), self.functions)
        try:
            table = queries.query(tree, SparkScope(tables))
        except RecursionError:
            raise SqlError("The SQL is nested too deeply for Spark.") from None
        for field, name, sql_type in zip(table.fields, bound.columns, map(str, bound.types), strict=True):
            if field.value.type not in (sql_type, types.NULL) or field.value.family == "v":
                raise types.unsupported(f"the column {name}, whose type is {sql_type}")
        columns = [
            vars(column) for column in checks.check_comparisons(connection, sql, self.scans, self.computed)[1].columns
        ]
        kept = ("true" if at in self.shown else field.value.sql for at, field in enumerate(table.fields))
        text = f"select {', '.join(f'{sql} as r{at}' for at, sql in enumerate(kept))} from ({table.sql})"
        return worker.as_text(connection.sql(f"select {values.literal(json.dumps([text, columns]))}"), 1)


def _create_view(connection: "DuckDBPyConnection", name: str, columns: Sequence[tuple[str, SparkValue]]) -> SparkTable:
    nulls = ", ".join(f"cast(null as {value.type}) as {quote_name(column)}" for column, value in columns)
    connection.execute(f"create view {name} as select {nulls}")
    return SparkTable(name, [SparkField(name, column, value) for column, value in columns])


def _checked_tree(connection: "DuckDBPyConnection", sql: str, functions: Collection[str]) -> Node:
    from gds.resources.duckdb.restricted import nodes

    ((serialised,),) = connection.execute("select json_serialize_sql(?)", [sql]).fetchall()
    tree: Node = json.loads(serialised)["statements"][0]["node"]
    for node in nodes(tree):
        allowed.check(node, functions)
    return tree
