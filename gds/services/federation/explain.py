"""`explain` before a query: it is run, and the answer is what moved for it, in place of its rows."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from gds.resources.duckdb.sql import SYNTAX
from gds.resources.sql.statement import Purpose, Statement
from gds.rows import Column, Kind, RowWriter, schema_of
from gds.services.federation.evaluation import Evaluation, FetchState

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


def is_asked(statement: Statement) -> bool:
    return statement.words[:1] == (_WORD,)


def write(evaluation: Evaluation, to: RowWriter) -> None:
    columns = zip(*_steps(evaluation), strict=True)
    arrays = [pa.array([None if it in (None, "") else str(it) for it in values], pa.string()) for values in columns]
    to.begin(_COLUMNS)
    to.write(pa.RecordBatch.from_arrays(arrays, schema=schema_of(_COLUMNS)))


def _steps(evaluation: Evaluation) -> Iterator[tuple[object, ...]]:
    for it in evaluation.fetches:
        step = "count" if it.counted else "fetch"
        yield step, it.table, it.fragment, it.source, it.sql, it.parameters, it.state, it.rows, it.bytes, it.age
    for function in evaluation.plan.functions:
        calls = evaluation.calls[function.name]
        yield "calls", None, None, function.name, None, None, FetchState.COMPLETED, calls, None, None
    yield "result", None, None, evaluation.engine, None, None, FetchState.COMPLETED, evaluation.rows, None, None
