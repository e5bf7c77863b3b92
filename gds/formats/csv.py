"""CSV as PostgreSQL's COPY writes it: a header row, NULL as nothing, and the empty string as `""`."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from gds.copied import Copied
from gds.formats.base import Content, Format, Options
from gds.formats.reading.csv import decode
from gds.formats.vectors import Specials, concatenate, joined, or_else, scalar, strings, utf8
from gds.rows import Column, Kind, Rows, each_value, text_and_strays

_SPECIALS = Specials('",\r\n\\')
_NEEDS_QUOTES = r'^$|[",\r\n]'
# Alone on a line, `\.` would end a load by COPY.
_END_OF_COPY = r"|^\\\.$"
# Where text and bytes can share a column, quotes tell the text `\x00` from the byte.
_LIKE_BINARY = r"|^\\x"


def encode(rows: Rows, _: Options) -> Iterator[bytes]:
    pattern = _NEEDS_QUOTES + (_END_OF_COPY if len(rows.columns) == 1 else "")
    header = _quoted(strings(column.name for column in rows.columns), pattern)
    yield (",".join(header.to_pylist()) + "\n").encode()
    for batch in rows.batches:
        if isinstance(batch, Copied):
            yield batch.data
            continue
        columns = zip(rows.columns, batch.columns, strict=True)
        yield utf8(joined([or_else(_fields(*column, pattern), "") for column in columns], ",", "", "\n"))


def _fields(column: Column, values: pa.Array, pattern: str) -> pa.Array:
    text, strays = text_and_strays(values)
    if strays is not None:
        # In a mixed column all text is quoted, so that "7" and 7 differ.
        return strings(
            '"' + value.replace('"', '""') + '"' if value is not None and kind is Kind.TEXT else value
            for value, kind in each_value(column, values)
        )
    if column.kind is not Kind.TEXT:
        return text
    return _quoted(text, pattern + (_LIKE_BINARY if column.loose else ""))


def _quoted(text: pa.Array, pattern: str) -> pa.Array:
    if not _SPECIALS.within(utf8(text)):
        return pc.if_else(pc.equal(text, scalar("")), scalar('""'), text)
    quoted = concatenate(['"', pc.replace_substring(text, '"', '""'), '"'])
    return pc.if_else(pc.match_substring_regex(text, pattern), quoted, text)


CSV = Format("csvStream", "text/csv; charset=utf-8", Content.TEXT, encode, decode, takes_copied=True)
