"""Rearranges a block of CSV, JSON Lines or WebRowSet text by column, so that it compresses to about half the size.

The block's whole lines are cut into cells, each with the separator before it. A column of numbers or dates is padded
to one width and stored as byte planes: every cell's first byte, then every second byte, and so on. Of any other column
only the separators are a plane, and the values follow each other as texts. Nothing is parsed, so a wrong guess about
the format costs bytes, and never changes the content.
"""

import struct
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

BLOCK_BYTES = 2 << 20
# Padding may make a block this many times as large.
MOST_GROWTH = 4
_MOST_TEXTS = 1 << 18
_MOST_COLUMNS = 4096
_SHORT, _WIDEST = 6, 40
_FEWEST_ROWS = 32
_SAMPLE_ROWS = 16
_ROWS_FOR_SEPARATE_PLANES = 512
# The block's size, and its counts of rows and columns. A byte for each column follows: its width, or 0.
_HEAD = struct.Struct("<IIH")
# UTF-8 has none of these bytes.
_RESERVED = _ROW, _CELL, _TEXT, _PAD = b"\xfc", b"\xfd", b"\xfe", b"\xff"
_TAGS = {_ROW: b"</columnValue></currentRow>\n<currentRow><columnValue>", _CELL: b"</columnValue><columnValue>"}


def by_column(block: bytes) -> list[bytes] | None:
    """The parts of the rearranged block, each with statistics of its own. None if the block is no table of text."""
    # A command that only downloads never loads it.
    import numpy as np

    if any(byte in block for byte in _RESERVED):
        return None
    text = _without_tags(block) if _TAGS[_ROW] in block else block
    codes = np.frombuffer(text + _PAD * _WIDEST, np.uint8)
    if (bounds := _cell_bounds(text, codes)) is None:
        return None
    windows = np.lib.stride_tricks.sliding_window_view(codes, _WIDEST)
    sizes, rows = np.diff(bounds, axis=0), bounds.shape[1]
    widths, texts = _widths(codes, bounds, sizes), [text[: bounds[0, 0]], text[bounds[-1, -1] :]]
    most = MOST_GROWTH * len(block)
    if widths.count(0) * rows > _MOST_TEXTS or sum(widths) * rows > most:
        return None
    places = np.arange(_WIDEST, dtype=np.int32)[:, None]
    planes: list[bytes] = []
    for starts, lengths, width in zip(bounds, sizes, widths, strict=False):
        cells = windows[starts, : width or 1].T.copy()
        cells |= np.negative((places[: len(cells)] >= lengths).view(np.uint8))
        planes += map(bytes, cells) if rows >= _ROWS_FOR_SEPARATE_PLANES else [cells.tobytes()]
        if not width:
            spans = zip((starts + 1).tolist(), (starts + lengths).tolist(), strict=True)
            texts.append(_TEXT.join([text[start:end] for start, end in spans]))
    parts = [_HEAD.pack(len(block), rows, len(widths)) + widths, *planes]
    parts += (part + _TEXT for part in texts)
    return parts if sum(map(len, parts)) <= most else None


def _without_tags(block: bytes) -> bytes:
    # Three times as fast as bytes.replace, and other threads run meanwhile.
    import pyarrow as pa
    import pyarrow.compute as pc

    text = pa.scalar(block)
    for byte, tag in reversed(_TAGS.items()):
        text = pc.replace_substring(text, tag, byte)
    return bytes(text.as_buffer())


def _cell_bounds(text: bytes, codes: "NDArray[np.uint8]") -> "NDArray[np.int32] | None":
    """For each column, where its cell starts in each whole line; and last, where each line ends.

    A line with too few cells gets empty ones, and the last cell of a line with too many holds the rest.
    """
    import numpy as np

    is_rowset = _ROW in text
    row, cell = (_ROW[0], _CELL[0]) if is_rowset else (ord("\n"), max(b",\t;|", key=text[:8192].count))
    found = np.flatnonzero((codes == row) | (codes == cell)).astype(np.int32)
    if not is_rowset and b'"' in text:
        is_quoted = np.logical_xor.accumulate(codes == ord('"'))[found]
        # The block may begin inside quotes. Most line ends are outside them.
        line_ends = is_quoted[codes[found] == row]
        found = found[is_quoted == (2 * np.count_nonzero(line_ends) > len(line_ends))]
    lines = np.flatnonzero(codes[found] == row).astype(np.int32)
    if len(lines) <= _FEWEST_ROWS or not 1 < (count := int(np.median(np.diff(lines)))) <= _MOST_COLUMNS:
        return None
    cells = np.minimum(lines[:-1] + np.arange(count + 1, dtype=np.int32)[:, None], lines[1:])
    cells[-1] = lines[1:]
    bounds: NDArray[np.int32] = found[cells]
    return bounds


def _widths(codes: "NDArray[np.uint8]", bounds: "NDArray[np.int32]", sizes: "NDArray[np.int32]") -> bytes:
    """That of each column whose cells are a third digits, or too short for zstd to find again. Of any other, 0."""
    import numpy as np

    sample, widest = bounds[:, :_SAMPLE_ROWS], sizes.max(axis=1)
    digits_so_far = np.cumsum(codes[: sample[-1, -1] + 1] - np.uint8(ord("0")) < 10, dtype=np.int32)
    digits = np.diff(digits_so_far[sample], axis=0).sum(axis=1)
    is_numeric = (widest <= _WIDEST) & (3 * digits >= sizes[:, :_SAMPLE_ROWS].sum(axis=1))
    return np.where(is_numeric | (widest <= _SHORT), widest, 0).astype(np.uint8).tobytes()


def by_row(rearranged: bytes) -> bytes:
    """The block as it was. Raises ValueError if these are not the parts of one."""
    try:
        size, rows, count = _HEAD.unpack_from(rearranged)
    except struct.error:
        raise ValueError("a block has no head") from None
    at = _HEAD.size + count
    widths = rearranged[_HEAD.size : at]
    text_columns = widths.count(0)
    # A text column has one plane, and a mark where its value goes.
    stride, text_count = sum(widths) + 2 * text_columns, text_columns * rows
    is_bounded = size <= BLOCK_BYTES and count <= _MOST_COLUMNS and text_count <= _MOST_TEXTS
    if not (
        is_bounded and rows >= _FEWEST_ROWS and rows * (stride - text_columns) <= len(rearranged) <= MOST_GROWTH * size
    ):
        raise ValueError("a block's counts are out of bounds")
    lines, offset = bytearray(_TEXT) * (rows * stride), 0
    for width in widths:
        for plane in range(offset, offset + (width or 1)):
            lines[plane::stride] = rearranged[at : (at := at + rows)]
        offset += width or 2
    before, after, *texts, _ = rearranged[at:].split(_TEXT, text_count + 2)
    block = bytes(lines.translate(None, _PAD))
    if not len(texts) == block.count(_TEXT) == text_count:
        raise ValueError("a block's texts do not fit its rows")
    if texts:
        in_order = texts.copy()
        for column in range(text_columns):
            in_order[column::text_columns] = texts[column * rows : (column + 1) * rows]
        block = block.replace(b"%", b"%%").replace(_TEXT, b"%b") % tuple(in_order)
    block = b"".join([before, block, after])
    if len(block) + sum(block.count(byte) * (len(tag) - 1) for byte, tag in _TAGS.items() if byte in block) != size:
        raise ValueError("a block has the wrong size")
    for byte, tag in _TAGS.items():
        block = block.replace(byte, tag)
    return block
