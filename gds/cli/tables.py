"""Draws tables for a terminal. The work goes column by column, so that most of it happens inside string methods."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING

from gds.cli.terminal import printable
from gds.soap.columns import NUMBERS
from gds.soap.raw_results import SmallResult

if TYPE_CHECKING:
    from gds.client.result import Result

# Some rows, as the cells of each column.
_Block = Sequence[Sequence[str]]

_ROWS_MEASURED = 999
_WIDEST_PADDING = 80
_PRINTABLE_ASCII = bytes(range(32, 127))
# These join or widen their neighbours, as in an emoji.
_JOINERS = frozenset("\u200d\ufe0f")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], right_aligned: Collection[int] = ()) -> Iterator[str]:
    """The lines of a table, as its rows arrive. The first rows set the widths, and no value is ever cut."""
    rest = iter(rows)
    blocks = iter(lambda: list(zip(*islice(rest, _ROWS_MEASURED), strict=True)), [])
    return chain.from_iterable(_lines(headings, blocks, right_aligned))


def result_table(result: "Result") -> Iterator[str]:
    """Its lines, many at a time, with no line end after the last of each."""
    count = 0

    def blocks() -> Iterator[_Block]:
        nonlocal count
        for size, columns in _texts(result):
            count += size
            yield list(map(_cells, columns))

    numeric = {index for index, column in enumerate(result.columns) if column.kind in NUMBERS}
    yield from map("\n".join, filter(None, _lines([column.name for column in result.columns], blocks(), numeric)))
    yield f"({count} row{'' if count == 1 else 's'})"


def _texts(result: "Result") -> Iterator[tuple[int, Iterable[list[str | None]]]]:
    """The count of rows in each batch, and the text of each of its columns."""
    if isinstance(rows := result.as_sent(), SmallResult):
        columns = ([row[index] for row in rows.rows] for index in range(len(rows.columns)))
        yield len(rows.rows), ([cell[0] if isinstance(cell, list) else cell for cell in cells] for cells in columns)
        return
    from gds.rows import text_and_strays

    for batch in rows.batches:
        yield batch.num_rows, (text_and_strays(column)[0].to_pylist() for column in batch.columns)


def _cells(texts: list[str | None]) -> list[str]:
    """Quotes tell a text from NULL, and show blanks at its ends."""
    if all(texts):
        cells: list[str] = texts  # type: ignore[assignment]
        joined = "\n".join(["", *cells, ""])
        if "NULL" not in joined and (" " not in joined or not (" \n" in joined or "\n " in joined)):
            return cells
    return [
        "NULL" if text is None else f"'{text}'" if not text or text == "NULL" or text != text.strip(" ") else text
        for text in texts
    ]


def _lines(headings: Sequence[str], blocks: Iterator[_Block], right_aligned: Collection[int]) -> Iterator[list[str]]:
    first = [[heading] for heading in headings]
    for block in blocks:
        for cells, more in zip(first, block, strict=True):
            cells += more
        if first and len(first[0]) > _ROWS_MEASURED:
            break
    widths = [min(max(_Column(cells[: _ROWS_MEASURED + 1]).widths()), _WIDEST_PADDING) for cells in first]
    for cells, width in zip(first, widths, strict=True):
        cells.insert(1, "-" * width)
    for block in chain([first], blocks):
        padded = [_Column(cells).padded(widths[index], index in right_aligned) for index, cells in enumerate(block)]
        yield list(map(str.rstrip, map("  ".join, zip(*padded, strict=True))))


class _Column:
    """Some cells of a column, with their control characters spelled out."""

    def __init__(self, cells: Sequence[str]) -> None:
        data = "".join(cells).encode(errors="surrogatepass")
        self._unusual = set(data.translate(None, _PRINTABLE_ASCII).decode(errors="surrogatepass"))
        for character in list(self._unusual):
            if (spelled := printable(character)) != character:
                cells = [cell.replace(character, spelled) for cell in cells]
                self._unusual.remove(character)
        self._cells = cells

    def widths(self) -> Iterable[int]:
        return map(int.__add__, map(len, self._cells), self._extra_widths() or repeat(0))

    def padded(self, width: int, is_right_aligned: bool) -> Iterable[str]:
        extra = self._extra_widths()
        lengths = map(width.__sub__, extra) if extra else repeat(width)
        return map(str.rjust if is_right_aligned else str.ljust, self._cells, lengths)

    def _extra_widths(self) -> list[int] | None:
        """By how much each cell is wider on the screen than its count of characters. None if no cell differs."""
        if not self._unusual:
            return None
        from rich.cells import cell_len

        sizes = {character: cell_len(character) for character in self._unusual}
        extra = None
        for size in set(sizes.values()) - {1}:
            without = re.compile(f"[{''.join(character for character in sizes if sizes[character] == size)}]+").sub
            more = [0 if cell.isascii() else (size - 1) * (len(cell) - len(without("", cell))) for cell in self._cells]
            extra = list(map(int.__add__, extra, more)) if extra else more
        if _JOINERS.isdisjoint(sizes):
            return extra
        pairs = zip(self._cells, extra or repeat(0), strict=False)
        return [usual if _JOINERS.isdisjoint(cell) else cell_len(cell) - len(cell) for cell, usual in pairs]
