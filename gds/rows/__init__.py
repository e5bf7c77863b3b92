"""Rows as they flow between activities: Arrow batches in which every value is its database's text.

Text holds what no Arrow type can (an infinite date, a 200-digit number), so nothing is lost before a format
asks for a type. It is spelled as PostgreSQL spells it: `t` and `f`, `\\x00ff`, ISO dates, instants in UTC.

In SQLite any value may differ in kind from its column. Such a variant column is called *loose*, and a value
whose kind is not its column's is a *stray*. Plug-ins and stored files know both words, so they stay.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from gds.errors import LimitExceeded
from gds.soap.columns import DATED as DATED
from gds.soap.columns import FLOATS as FLOATS
from gds.soap.columns import INTEGERS as INTEGERS
from gds.soap.columns import NUMBERS as NUMBERS
from gds.soap.columns import TEMPORAL as TEMPORAL
from gds.soap.columns import Column as Column
from gds.soap.columns import Kind as Kind
from gds.soap.columns import bytes_of as bytes_of
from gds.soap.columns import loose_type

BATCH_BYTES = 1 << 20
# Markup can be fifty times the size of a short value, so a batch is bounded in values as well as in bytes.
BATCH_VALUES = 100_000
# Escaped for any format, a row of this size still fits Arrow's 32-bit offsets.
LARGEST_ROW_BYTES = 256 << 20

# The first column of rows that are changes: `insert`, `update` or `delete`. A delete has only its key, and NULLs.
CHANGE = "gds_change"

LOOSE = loose_type()

Row = TypeVar("Row")

CHANGE_COLUMN = Column(CHANGE, Kind.TEXT, "text")


@dataclass(frozen=True)
class Rows:
    """A stream of batches with their columns. It can be read once."""

    columns: Sequence[Column]
    batches: Iterator[pa.RecordBatch]
    # What a message calls the row of an index that has been read. A file can add the line that its owner sees.
    place: Callable[[int], str] = lambda index: f"Row {index + 1}"
    # The table that they say they are from.
    table: str | None = None
    # What their reader has decided about a file, for its owner. It is complete once the batches have ended.
    notes: Sequence[str] = ()


class RowWriter(Protocol):
    """A destination for rows: `begin` is called once, and then `write` for each batch."""

    def begin(self, columns: Sequence[Column]) -> None: ...

    def write(self, batch: pa.RecordBatch) -> None: ...


@dataclass
class RowCounter:
    """The rows that a database has given so far, with those that do not fill a batch yet."""

    rows: int = 0


def counter_of(to: RowWriter) -> RowCounter | None:
    """A writer has a `counter` only if somebody watches it, because counting takes a step in Python for each row."""
    return getattr(to, "counter", None)


def counting(rows: Iterable[Row], to: RowWriter) -> Iterable[Row]:
    """A driver's rows, on their way into batches for that writer."""

    def counted(counter: RowCounter) -> Iterator[Row]:
        for row in rows:
            counter.rows += 1
            yield row

    return counted(counter) if (counter := counter_of(to)) else rows


def copy(rows: Rows, to: RowWriter, check: Callable[[], None]) -> None:
    """Write all the rows. `check` can raise, to stop between batches."""
    to.begin(rows.columns)
    for batch in rows.batches:
        check()
        to.write(batch)


class Unbatched(Protocol):
    """Rows in a form that is cheaper than a batch. They become batches only for a reader that needs those."""

    @property
    def num_rows(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def batches(self) -> list[pa.RecordBatch]: ...


def write_unbatched(to: RowWriter, rows: Unbatched) -> int:
    """Write the rows, and count them. A writer that can take them unconverted has a method of this name."""
    write_directly = getattr(to, "write_unbatched", None)
    return write_directly(rows) if write_directly else write_batches(to, rows)


def write_batches(to: RowWriter, rows: Unbatched) -> int:
    for batch in (batches := rows.batches()):
        to.write(batch)
    return sum(map(len, batches))


def batched(items: Iterable[Any], but_for: tuple[type[Unbatched], ...] = ()) -> Iterator[Any]:
    for item in items:
        yield from [item] if isinstance(item, (pa.RecordBatch, *but_for)) else item.batches()


def schema_of(columns: Sequence[Column]) -> pa.Schema:
    return pa.schema([column.field() for column in columns])


def text_and_strays(values: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """Split one column of a batch into its text and the kinds of its strays, or None if it has no stray.

    A stray is a value whose kind is not its column's. The other values have NULL among the kinds.
    """
    if values.type != LOOSE:
        return values, None
    strays = values.field("stray")
    return values.field("text"), strays if strays.null_count < len(strays) else None


def loose(text: pa.Array, strays: pa.Array | None = None) -> pa.Array:
    """Build the array of a loose (variant) column from its text and per-value kinds. It undoes `text_and_strays`."""
    strays = pa.nulls(len(text), pa.string()) if strays is None else strays
    return pa.StructArray.from_arrays([text, strays], fields=list(LOOSE))


def each_value(column: Column, values: pa.Array) -> Iterator[tuple[str | None, Kind]]:
    """One column of a batch as the text and the kind of each value."""
    text, strays = text_and_strays(values)
    if strays is None:
        return ((value, column.kind) for value in text.to_pylist())
    kinds = (Kind(stray) if stray else column.kind for stray in strays.to_pylist())
    return zip(text.to_pylist(), kinds, strict=True)


def utf8(text: pa.Array) -> bytes:
    """All the values of a string array, end to end."""
    _, offsets, data = text.buffers()
    ends = memoryview(offsets).cast("B").cast("i")
    return bytes(memoryview(data or b"")[ends[text.offset] : ends[text.offset + len(text)]])


def too_large(most_bytes: int = LARGEST_ROW_BYTES) -> LimitExceeded:
    return LimitExceeded(f"A row is larger than the limit of {most_bytes >> 20} MB.")


def split_large(batch: pa.RecordBatch, size_of: Callable[[pa.RecordBatch], int]) -> Iterator[pa.RecordBatch]:
    """Halve a batch until each part has about the usual size. A single row that is too large is refused."""
    if (size := size_of(batch)) > 2 * BATCH_BYTES and len(batch) > 1:
        yield from split_large(batch[: len(batch) // 2], size_of)
        yield from split_large(batch[len(batch) // 2 :], size_of)
    elif size > LARGEST_ROW_BYTES:
        raise too_large()
    else:
        yield batch


def folded(name: str) -> str:
    """What names have in common if they differ only in case or in the blanks around them."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def distinct_names(columns: Sequence[Column]) -> list[str]:
    """For whatever finds a value by name: a second `id` becomes `id_2`."""
    if len(taken := set(given := [column.name for column in columns])) == len(given):
        return given
    counts: dict[str, int] = {}
    names = []
    for column in columns:
        name = column.name
        count = counts.get(name, 0) + 1
        if count > 1:
            while (name := f"{column.name}_{count}") in taken:
                count += 1
            taken.add(name)
        counts[column.name] = count
        names.append(name)
    return names
