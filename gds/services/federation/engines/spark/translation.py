"""What DuckDB's child process does for a query on Spark. It parses the query and gives its types, and sees no rows."""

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
from gds.services.federation.engines.spark import allowed, types
from gds.services.federation.engines.spark.allowed import Node
from gds.services.federation.engines.spark.expressions import Signature
from gds.services.federation.engines.spark.operations import Operations
from gds.services.federation.engines.spark.scopes import SparkField, SparkScope, SparkTable
from gds.services.federation.engines.spark.types import SparkValue

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class SparkCheckJob:
    """Refuses what it can before any source is asked."""

    query: DuckDbQuery
    scans: Collection[str]
    functions: Collection[str]

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        from gds.resources.duckdb import restricted

        restricted.check(connection, sql := self.query.statement.filled(self.query.literals), self.scans)
        _tree(connection, sql, self.functions)
        return [Column("nothing", Kind.TEXT, "")], iter(())


@dataclass(frozen=True)
class TranslationJob:
    """Its answer is one value, in JSON: Spark's SQL, and the columns of the result."""

    query: DuckDbQuery
    # By the name of each scan's view in Spark, its columns' names and their values there.
    scans: Mapping[str, Sequence[tuple[str, SparkValue]]]
    # By name, the number of parameters too.
    functions: Mapping[str, tuple[Signature, int]]
    # The indexes of the result's columns whose twins take their place, and which must not be worked out.
    shown: Collection[int] = ()
    computed: Sequence[ViewColumn] = ()

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        from gds.resources.duckdb import checks
        from gds.services.federation.engines.spark.queries import Queries

        tables = {folded(name): _offer(connection, name, columns) for name, columns in self.scans.items()}
        for name, (signature, size) in self.functions.items():
            parameters = [f"p{index}" for index in range(size)]
            body = f"cast(concat('', {', '.join([*parameters, 'random()'])}) as {signature.result})"
            connection.execute(f"create macro {quote_name(name)}({', '.join(parameters)}) as {body}")
        sql = self.query.checked(connection, self.scans)
        tree, bound = _tree(connection, sql, self.functions), connection.sql(sql)
        queries = Queries(Operations(connection), {name: it for name, (it, _) in self.functions.items()})
        try:
            table = queries.query(tree, SparkScope(tables))
        except RecursionError:
            raise SqlError("The SQL is nested too deeply for Spark.") from None
        for field, name, sql_type in zip(table.fields, bound.columns, map(str, bound.types), strict=True):
            if field.value.type not in (sql_type, types.NULL) or field.value.family == "v":
                raise types.refusal(f"the column {name}, whose type is {sql_type}")
        columns = [vars(it) for it in checks.compared(connection, sql, self.scans, self.computed)[1].columns]
        kept = ("true" if at in self.shown else it.value.sql for at, it in enumerate(table.fields))
        text = f"select {', '.join(f'{it} as r{at}' for at, it in enumerate(kept))} from ({table.sql})"
        return worker.as_text(connection.sql(f"select {values.literal(json.dumps([text, columns]))}"), 1)


def _offer(connection: "DuckDBPyConnection", name: str, columns: Sequence[tuple[str, SparkValue]]) -> SparkTable:
    nulls = ", ".join(f"cast(null as {value.type}) as {quote_name(column)}" for column, value in columns)
    connection.execute(f"create view {name} as select {nulls}")
    return SparkTable(name, [SparkField(name, column, value) for column, value in columns])


def _tree(connection: "DuckDBPyConnection", sql: str, functions: Collection[str]) -> Node:
    from gds.resources.duckdb.restricted import nodes

    ((serialised,),) = connection.execute("select json_serialize_sql(?)", [sql]).fetchall()
    tree: Node = json.loads(serialised)["statements"][0]["node"]
    for node in nodes(tree):
        allowed.check(node, functions)
    return tree
