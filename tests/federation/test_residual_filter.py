"""A fragment's condition picks the rows that the engine would."""

from datetime import date
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from gds.errors import SourceFailed
from gds.rows import Column, Kind, schema_of
from gds.services.federation.fetching.residual_filter import matching_rows
from gds.services.federation.predicates import And, Compare, In, IsNull, Or

BIG = 2**53
DAY = date(2020, 1, 1)
CASES = [
    (Kind.BIGINT, "bigint", [0, -1, 2, BIG, BIG + 1, BIG + 2], [0, Decimal("1.5"), BIG + 1]),
    (Kind.DECIMAL, "decimal(38, 20)", ["0.10", "0.10000000000000000001", "-0.1", "1"], [Decimal("0.1"), 1]),
    (Kind.DOUBLE, "double", ["0.1", "-0", "NaN", "Infinity", "-Infinity", "1e+300"], [Decimal("0.1"), 0]),
    (Kind.TEXT, "varchar", ["a", "A", "a ", "", "é", "\U0001f438", "\uffee"], ["a", "", "\uffee"]),
    (Kind.DATE, "date", ["2020-01-01", "2019-12-31", "infinity", "-infinity", "10000-01-01"], [DAY, "2020-01-01"]),
    (Kind.TIMESTAMP, "timestamp", ["2020-01-01 00:00:00", "2020-01-01 00:00:00.5", "2019-12-31 23:00:00"], [DAY]),
    (Kind.TIME, "time", ["10:00:00", "10:00:00.5", "09:59:59"], ["10:00", "10:00:00.50"]),
    (Kind.BOOLEAN, "boolean", ["t", "f"], [1, 0, "true", "f"]),
]


def met(predicate, kind, texts, type_name=""):
    columns = [Column("v", kind, type_name)]
    batch = pa.record_batch([pa.array(texts, pa.string())], schema=schema_of(columns))
    return batch.filter(matching_rows(predicate, columns, batch)).column(0).to_pylist()


@pytest.mark.parametrize(("kind", "sql_type", "values", "bounds"), CASES, ids=[it[1] for it in CASES])
def test_it_agrees_with_the_engine(kind, sql_type, values, bounds):
    texts, engine = [*map(str, values), None], duckdb.connect()
    for bound in bounds:
        for operator in ("<", "<=", ">", ">=", "<>", "="):
            predicate = In("v", (bound,)) if operator == "=" else Compare("v", operator, bound)
            literal = bound if isinstance(bound, int | Decimal) else f"'{bound}'"
            sql = f"select v from unnest(?) t(v) where cast(v as {sql_type}) {operator} {literal}"
            assert met(predicate, kind, texts) == [it for (it,) in engine.execute(sql, [texts]).fetchall()], predicate


def test_null_meets_only_a_test_for_it():
    low = Compare("v", "<", 2)
    assert met(Or((low, IsNull("v"))), Kind.BIGINT, ["1", None, "3"]) == ["1", None]
    assert met(And((low, IsNull("v", negated=True))), Kind.BIGINT, ["1", None, "3"]) == ["1"]


def test_numbers_in_a_column_of_dates_are_compared_as_numbers():
    assert met(Compare("v", "<", 1600000000), Kind.BIGINT, ["1500000000", "1700000000"], "DATE") == ["1500000000"]


@pytest.mark.parametrize(
    ("bound", "kind", "text", "type_name"),
    [(2, Kind.BIGINT, "n/a", ""), (DAY, Kind.BIGINT, "1500000000", "DATE"), (DAY, Kind.TEXT, "20190101", "DATE")],
)
def test_a_value_that_cannot_be_compared_is_not_dropped_in_silence(bound, kind, text, type_name):
    with pytest.raises(SourceFailed, match="column 'v'"):
        met(Compare("v", "<", bound), kind, [text], type_name)
