"""Small columns of one type are converted as one array, and must come out as they would alone."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gds.errors import ValueDoesNotFit
from gds.rows import Column, Kind, Rows, schema_of
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.csv import CSV
from gds.rows.formats.to_arrow import typed
from gds.rows.formats.webrowset import WEB_ROW_SET
from tests.formats.test_random_values import SPELLINGS

FITTING = {kind: SPELLINGS[kind] for kind in (Kind.TEXT, Kind.BOOLEAN, Kind.DOUBLE, Kind.DATE, Kind.TIME)}
FITTING[Kind.BINARY] = st.sampled_from(["\\x", "\\x00ff"])


def rows_of(kinds, values):
    columns = [Column(f"c{index}", kind, "any") for index, kind in enumerate(kinds)]
    return Rows(columns, iter([pa.record_batch([pa.array(each, pa.string()) for each in values], schema_of(columns))]))


def typed_batch(kinds, values, as_text="false"):
    (batch,) = typed(rows_of(kinds, values), WriteOptions(as_text))[1]
    return pa.ipc.read_record_batch(batch.serialize(), batch.schema)


@given(data=st.data(), kinds=st.lists(st.sampled_from(list(FITTING)), min_size=2, max_size=8))
def test_columns_get_the_same_types_and_values_together_as_alone(data, kinds):
    values = [data.draw(st.tuples(*[st.none() | FITTING[kind]] * 2)) for kind in kinds]
    together = typed_batch(kinds, values, as_text="c1")
    for index, (kind, each) in enumerate(zip(kinds, values, strict=True)):
        alone = typed_batch([kind], [each], as_text=str(index == 1).lower())[0]
        assert (together[index].type, repr(together[index].to_pylist())) == (alone.type, repr(alone.to_pylist()))


def test_a_value_that_does_not_fit_is_named_by_its_own_row_and_column():
    with pytest.raises(ValueDoesNotFit, match="Row 2, column 'c1': the date value 'infinity'"):
        typed_batch([Kind.DATE] * 3, [["2020-01-01"] * 2, ["2020-01-01", "infinity"], ["-infinity"] * 2])


@pytest.mark.parametrize("row_format", [CSV, WEB_ROW_SET], ids=["csv", "webrowset"])
def test_large_columns_are_written_as_small_ones_are(row_format):
    def written(times):
        kinds = [Kind.TEXT, Kind.TEXT, Kind.TIMESTAMP, Kind.TIMESTAMP]
        values = [["a<b&\r\n", "", None], ['"東京"', "\x1b", "]]>"], ["2020-01-01 00:00:00.0005", None, "infinity"]]
        values.append(["1969-12-31 23:59:59.9995", "2020-01-01 00:00:00", None])
        return list(row_format.encode(rows_of(kinds, [each * times for each in values]), WriteOptions()))[1]

    assert written(5000) == written(1) * 5000
