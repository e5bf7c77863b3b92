"""`explain` before a query: the query is run, and the answer lists what was fetched, in place of its rows."""

from dataclasses import replace

import pyarrow as pa

from gds.resources.duckdb.sql import SYNTAX
from gds.resources.sql.statement import Purpose, Statement
from gds.rows import Column, Kind, RowWriter, schema_of
from gds.services.federation.query_state import Evaluation, FetchState

_WORD = "explain"
_TEXTS = ("step", "table", "fragment", "source", "sql", "parameters", "state")
_COLUMNS = (
    *(Column(name, Kind.TEXT, "VARCHAR") for name in _TEXTS),
    *(Column(name, Kind.BIGINT, "BIGINT") for name in ("rows", "bytes", "age")),
)


def parse(sql: str, purpose: Purpose) -> Statement:
    """The statement's text is the query alone, and its words begin with `explain` if that was asked."""
    start, expected = 0, [_WORD, "analyze"] if purpose is Purpose.QUERY else []
    position = 0
    for token, is_blank in SYNTAX.tokens(sql):
        position += len(token)
        if not is_blank:
            if not expected or token.lower() != expected.pop(0):
                break
            start = position
    statement = SYNTAX.parse(sql[start:], purpose)
    return replace(statement, words=(_WORD, *statement.words)) if start else statement


def is_requested(statement: Statement) -> bool:
    return statement.words[:1] == (_WORD,)


def write(evaluation: Evaluation, to: RowWriter) -> None:
    steps = [vars(fetch) | {"step": "count" if fetch.counted else "fetch"} for fetch in evaluation.fetches]
    totals = [("calls", function.name, evaluation.calls[function.name]) for function in evaluation.plan.functions]
    for step, source, rows in [*totals, ("result", evaluation.engine, evaluation.rows)]:
        steps.append({"step": step, "source": source, "state": FetchState.COMPLETED, "rows": rows})
    texts = [{name: str(value) for name, value in step.items() if value not in (None, "")} for step in steps]
    to.begin(_COLUMNS)
    to.write(pa.RecordBatch.from_pylist(texts, schema_of(_COLUMNS)))
