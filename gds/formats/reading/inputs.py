"""What holds for an input of rows in any format."""

from collections.abc import Iterator

from gds.formats.base import Format, Reading
from gds.rows import Rows


def decoded(row_format: Format, chunks: Iterator[bytes], reading: Reading) -> Rows:
    assert row_format.decode
    return row_format.decode(chunks, reading)
