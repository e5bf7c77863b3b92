"""The steps that an input of rows takes in every format: refusing an empty one, and dropping pandas' index."""

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace

from gds.rows import INTEGERS, Rows, schema_of
from gds.rows.formats.base import Format, ReadContext, peek
from gds.rows.formats.reading.batches import Items, empty_input

# How pandas stores an index that has no name.
_UNNAMED_INDEX = re.compile(r"__index_level_(\d+)__")


def decode_input(row_format: Format, chunks: Iterator[bytes], context: ReadContext) -> Rows:
    """The rows, with the decoder's notes."""
    assert row_format.decode
    head, chunks = peek(chunks, 1)
    if not head:
        raise empty_input()
    rows = replace(row_format.decode(chunks, context), notes=context.notes)
    if any(_UNNAMED_INDEX.fullmatch(column.name) for column in rows.columns):
        items = _without_row_numbers(rows, context)
        return replace(rows, columns=next(items), batches=items)
    return rows


def _without_row_numbers(rows: Rows, context: ReadContext) -> Items:
    """An index of integers only says where the rows once were. One of labels or dates is data."""
    in_table, kept = {column.name for column in context.expected or ()}, {}
    for index, column in enumerate(rows.columns):
        level = None if column.name in in_table else _UNNAMED_INDEX.fullmatch(column.name)
        if not level:
            kept[index] = column
        elif column.kind in INTEGERS and len(rows.columns) > 1:
            context.notes.append("Left out the data frame's index of integers, which has no name.")
        else:
            kept[index] = replace(column, name="index" if level[1] == "0" else f"level_{level[1]}")
            context.notes.append(f"The data frame's index has no name, so it is loaded as '{kept[index].name}'.")
    with ExitStack() as ending:
        if isinstance(rows.batches, Generator):
            ending.callback(rows.batches.close)
        yield (columns := list(kept.values()))
        schema = schema_of(columns)
        for batch in rows.batches:
            yield batch.from_arrays([batch.column(index) for index in kept], schema=schema)
