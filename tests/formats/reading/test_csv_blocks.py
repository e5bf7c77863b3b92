"""CSV is cut into blocks of whole records, and a long record is scanned a chunk at a time."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gds.errors import BadInput
from gds.rows.formats.reading import csv_syntax
from tests.formats.decoding import reading


def blocks(data, batch_bytes, chunk, is_padded=False):
    chunks = (data[at : at + chunk] for at in range(0, len(data), chunk))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_syntax, "BATCH_BYTES", batch_bytes)
        return list(csv_syntax.CsvSyntax(",", is_padded=is_padded).blocks(chunks, 1, reading()))


def records(data, batch_bytes, chunk, is_padded):
    syntax = csv_syntax.CsvSyntax(",", is_padded=is_padded)
    try:
        found = blocks(data, batch_bytes, chunk, is_padded)
    except BadInput as error:
        return error.message
    return [record for block, lines in found for record, _ in syntax.records(block, lines.start)]


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from([b"a", b",", b" ", b'"', b'""', b',"x\n,""y",', b"\n", b"\r", b"\r\n"])).map(b"".join),
    st.integers(1, 8),
    st.integers(1, 4),
    st.booleans(),
)
def test_records_do_not_depend_on_where_the_chunks_end_or_on_the_fast_path(data, batch_bytes, chunk, is_padded):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_syntax.CsvSyntax, "end_of_regular_records", lambda *_: 0)
        plain = records(data, 1000, 1000, is_padded)
    assert records(data, batch_bytes, chunk, is_padded) == records(data, 1000, 1000, is_padded) == plain


def test_short_records_do_not_share_a_long_ones_block():
    first, *others = blocks(b'"%b"\n' % (b"x\n" * 600) + b"1\n" * 1000, 100, 100)
    assert first[1] == range(1, 602)
    assert max(len(block) for block, _ in others) <= 200
