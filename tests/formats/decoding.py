"""Runs a decoder by itself."""

import tempfile
from pathlib import Path

from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.settings import Limits
from gds.errors import BadInput
from gds.rows import Column, Kind, each_value
from gds.rows.formats.base import ReadContext


def table(**kinds):
    """The columns of a table. None is a column that takes any kind."""
    return [Column(name, Kind(kind or "text"), kind or "") for name, kind in kinds.items()]


def reading(expected=None, *, spool_megabytes=100, limits=None, **options):
    spool = Spool(Path(tempfile.gettempdir()), spool_megabytes)
    return ReadContext(spool, limits or Limits(), Cancellation(), options, expected)


def decode(row_format, data, expected=None, *, chunk=1 << 16, **options):
    data = data.encode() if isinstance(data, str) else data
    chunks = (data[start : start + chunk] for start in range(0, len(data), chunk)) if isinstance(data, bytes) else data
    return row_format.decode(chunks, reading(expected, **options))


def cells(rows):
    """Each value as its text and its kind."""
    return [row for batch in rows.batches for row in zip(*map(each_value, rows.columns, batch.columns), strict=True)]


def texts(rows):
    return [tuple(text for text, _ in row) for row in cells(rows)]


def read(*arguments, **options):
    return texts(decode(*arguments, **options))


def outcome(*arguments, **options):
    """All that a reader shows: the columns, and each row with its place; or the refusal."""
    try:
        rows = decode(*arguments, **options)
        return rows.columns, [(row, rows.place(index)) for index, row in enumerate(cells(rows))]
    except BadInput as error:
        return error.message
