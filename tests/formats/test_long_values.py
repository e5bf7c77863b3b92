"""A long row is written in pieces, and gives the same bytes as if it were written whole."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gds.rows import BATCH_BYTES, Column, Kind, Rows, schema_of
from gds.rows.formats import long_values
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.csv import CSV
from gds.rows.formats.jsonl import JSON_LINES
from gds.rows.formats.webrowset import ROW_SET, WEB_ROW_SET

each_format = pytest.mark.parametrize("row_format", [CSV, JSON_LINES, WEB_ROW_SET, ROW_SET], ids=lambda it: it.element)
TEXT = st.text('ax.\\&<>",\r\n\t\x01\u2028\uffffé\U0001f438', max_size=20) | st.sampled_from(["\\.", "\\x00"])
CELLS = st.one_of(
    st.tuples(TEXT, st.just(Kind.TEXT)),
    st.tuples(st.binary(max_size=20).map(lambda it: f"\\x{it.hex()}"), st.just(Kind.BINARY)),
    st.tuples(TEXT.map(lambda it: f"\\x{it.encode().hex()}ff"), st.just(Kind.UNDECODABLE)),
    st.sampled_from([(None, None), ("-7", Kind.BIGINT), ("2", Kind.DOUBLE)]),
)
KINDS = st.sampled_from([Kind.TEXT, Kind.BINARY, Kind.BIGINT, Kind.DOUBLE])


def chunks(row_format, columns, arrays):
    batch = pa.RecordBatch.from_arrays(arrays, schema=schema_of(columns))
    return list(row_format.encode(Rows(columns, iter([batch])), WriteOptions()))


@each_format
@given(st.lists(st.tuples(CELLS, KINDS), min_size=1, max_size=4), st.integers(4, 9))
def test_a_row_in_pieces_has_the_same_bytes(row_format, row, piece_bytes):
    columns = [Column(f"c{index}", kind, "", loose=True) for index, (_, kind) in enumerate(row)]
    values = [(text, None if own is kind else own) for (text, own), kind in row]
    arrays = [pa.array([value], column.field().type) for value, column in zip(values, columns, strict=True)]
    whole = b"".join(chunks(row_format, columns, arrays))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_values, "LONG_ROW_BYTES", 0)
        patch.setattr(long_values, "PIECE_BYTES", piece_bytes)
        assert b"".join(chunks(row_format, columns, arrays)) == whole


@each_format
def test_a_long_row_among_short_ones_leaves_in_small_chunks(row_format, monkeypatch):
    columns, arrays = [Column("v", Kind.TEXT, "")], [pa.array(["a", None, '&"\n' * (3 << 20), "b", ""])]
    written = chunks(row_format, columns, arrays)
    assert max(map(len, written)) < 3 * BATCH_BYTES
    monkeypatch.setattr(long_values, "LONG_ROW_BYTES", 1 << 30)
    assert b"".join(written) == b"".join(chunks(row_format, columns, arrays))
