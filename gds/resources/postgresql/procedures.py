"""Calls a PostgreSQL procedure or function, and reads its result."""

from collections.abc import Sequence

import pyarrow as pa
from psycopg2 import extensions
from psycopg2.extensions import cursor as Cursor

from gds.errors import SqlError
from gds.resources.postgresql import catalog, statements
from gds.resources.relational import Parameter
from gds.resources.sql.names import quote_name
from gds.resources.sql.statement import Statement
from gds.rows import Column, RowWriter, schema_of

_IS_A_PROCEDURE = """
    select from pg_proc p join pg_namespace n on n.oid = p.pronamespace, pg_catalog.parse_ident(%s) as name
    where p.prokind = 'p'
      and (name = array[n.nspname, p.proname]::text[]
           or name = array[p.proname::text] and pg_function_is_visible(p.oid))
"""
_ROWS_FETCHED = 1000


def call(cursor: Cursor, statement: Statement, parameters: Sequence[Parameter], to: RowWriter | None) -> None:
    """Inside our transaction, the server lets no procedure commit."""
    sql = statements.filled(cursor, statement, parameters)
    name = "".join(statement.words[: statement.words.index("(")])
    cursor.execute(_IS_A_PROCEDURE, [name])
    if cursor.rowcount:
        # The server confirms only queries, so it is shown the arguments as one.
        arguments = sql[sql.index("(") :]
        statements.confirm_one_query(cursor, f"select pg_catalog.num_nulls(row{arguments})")
        _run_as_text(cursor, f"call {name}{arguments}", to)
    else:
        query = f"select * from {sql}"
        columns = statements.describe(cursor, query)
        if not to:
            cursor.execute(f"select count(*) from (\n{query}\n) as result")
        elif _is_a_cursor(columns):
            _run_as_text(cursor, query, to)
        else:
            statements.copy(cursor, f"(\n{query}\n)", columns, to)
    statements.check_how_text_is_read(cursor)


def _is_a_cursor(columns: Sequence[Column]) -> bool:
    return [column.type_name for column in columns] == ["refcursor"]


def _run_as_text(cursor: Cursor, sql: str, to: RowWriter | None) -> None:
    """Write the OUT parameters as a row or, if they are one refcursor, its rows."""
    converted = (*extensions.string_types, *cursor.connection.string_types)
    with cursor.connection.cursor() as raw:
        extensions.register_type(extensions.new_type(converted, "AS_TEXT", lambda text, _: text), raw)
        raw.execute(sql)
        if not (to and raw.description):
            return
        rows, fetch = raw.fetchall(), None
        columns = catalog.result_columns(raw)
        if _is_a_cursor(columns):
            if len(rows) != 1 or rows[0][0] is None:
                raise SqlError("The procedure must return exactly one cursor.")
            raw.execute(fetch := f"fetch {_ROWS_FETCHED} from {quote_name(rows[0][0])}")
            rows, columns = raw.fetchall(), catalog.result_columns(raw)
        to.begin(columns)
        while rows:
            arrays = [pa.array(values, pa.string()) for values in zip(*rows, strict=True)]
            to.write(pa.RecordBatch.from_arrays(arrays, schema=schema_of(columns)))
            if not fetch:
                return
            raw.execute(fetch)
            rows = raw.fetchall()
